package record

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/cli/flagvalue"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// recordName identifies a record by policy, route, key and scope.
type recordName struct {
	policy, route, key string
	scope              []string
}

func (n *recordName) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&n.policy, "policy", "", "the policy's `NAME`")
	cmd.Flags().StringVar(&n.route, "route", "", "the route's `NAME`")
	cmd.Flags().StringVar(&n.key, "key", "", "the idempotency `KEY`, as the client sent it")
	cmd.Flags().StringArrayVar(&n.scope, "scope", nil, "the caller's `VALUE`, or SOURCE=VALUE for each of several sources; shared if the route's scope is")
}

var errKeyRequired = errors.New("--key is required: decrypting a record requires its key and scope")

// candidate is the record that a recordName identifies on one route.
type candidate struct {
	store.Identity
	route *policy.Route
	scope httpmsg.Headers
	// format1Identity is that of a record from version 0.1.0, which did not clean a path in the scope.
	format1Identity store.Identity
}

// candidates returns the distinct records that n can identify: at least one, or an error.
func (n *recordName) candidates(s *session) ([]candidate, error) {
	set, err := s.loadPolicies()
	if err != nil {
		return nil, err
	}
	routes, err := n.routes(set)
	if err != nil {
		return nil, err
	}
	var found []candidate
	var scopeErr error
	for _, route := range routes {
		c, err := n.identifyOnRoute(route, s.settings.Namespace)
		if err != nil {
			scopeErr = fmt.Errorf("%s/%s: %w", route.Policy, route.Name, err)
			continue
		}
		if err = c.selectFormat1Identity(s); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(found, func(other candidate) bool { return other.ID == c.ID }) {
			found = append(found, c)
		}
	}
	if found == nil {
		return nil, scopeErr
	}
	return found, nil
}

// findUnique returns the record that n identifies, or an error if n is ambiguous.
func (n *recordName) findUnique(s *session) (candidate, error) {
	found, err := n.candidates(s)
	if err != nil {
		return candidate{}, err
	}
	if len(found) > 1 {
		a, b := found[0].route, found[1].route
		return candidate{}, fmt.Errorf("both %s/%s and %s/%s match; choose with --policy and --route", a.Policy, a.Name, b.Policy, b.Name)
	}
	return found[0], nil
}

func (n *recordName) routes(set *policy.Set) ([]*policy.Route, error) {
	var routes []*policy.Route
	var policies, routeNames []string
	for _, route := range set.Routes() {
		policies = append(policies, route.Policy)
		if n.policy == "" || n.policy == route.Policy {
			routeNames = append(routeNames, route.Name)
			if n.route == "" || n.route == route.Name {
				routes = append(routes, route)
			}
		}
	}
	switch {
	case policies == nil:
		return nil, errors.New("the policies have no routes")
	case routeNames == nil:
		return nil, fmt.Errorf("no policy is named %s; %s", strict.Quote(n.policy), strict.Hint(n.policy, slices.Compact(policies)))
	case routes == nil:
		return nil, fmt.Errorf("no route is named %s; %s", strict.Quote(n.route), strict.Hint(n.route, routeNames))
	}
	return routes, nil
}

func (n *recordName) identifyOnRoute(route *policy.Route, namespace string) (candidate, error) {
	key := n.key
	if route.HasKeySource(policy.HeaderSource) {
		var err error
		if key, err = filter.ParseKey(strings.TrimSpace(key)); err != nil {
			return candidate{}, fmt.Errorf("--key: %w", err)
		}
	}
	values, err := flagvalue.AssignScope(route, n.scope)
	if err != nil {
		return candidate{}, err
	}
	scope := flagvalue.NormalizeScope(route, values)
	format1Scope := slices.Clone(scope)
	for i, source := range route.Scope {
		if source.Kind == policy.PathSource {
			format1Scope[i].Value = canon.Form1Path(values[i])
		}
	}
	return candidate{store.Identify(namespace, route.Policy, scope, key), route, scope, store.Identify(namespace, route.Policy, format1Scope, key)}, nil
}

// selectFormat1Identity switches to format1Identity if that has a record, as the filter does for a retry.
func (c *candidate) selectFormat1Identity(s *session) error {
	if c.format1Identity.ID == c.ID {
		return nil
	}
	_, err := s.store.Find(s.ctx, c.format1Identity.ID)
	if err == nil {
		c.Identity = c.format1Identity
	} else if !errors.Is(err, store.ErrNoRecord) {
		return err
	}
	return nil
}

// notFoundError includes the parsed flags, because a wrong scope is the most common cause.
func (c candidate) notFoundError(s *session) error {
	scope := " shared"
	if len(c.scope) > 0 {
		scope = ""
	}
	for _, field := range c.scope {
		scope += " " + flagvalue.FormatSourceName(field.Name) + "=" + strict.Quote(field.Value)
	}
	return negativeResult{fmt.Errorf("no record has that key in namespace %s, policy %s, scope%s%s",
		s.settings.Namespace, c.route.Policy, scope, findNamespaceHint(s))}
}

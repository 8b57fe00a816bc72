package trace

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/cli/flagvalue"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/store"
)

// query selects the spans that have all of these attributes.
type query map[string]string

func (q query) matches(attributes map[string]string) bool {
	for name, value := range q {
		if attributes[name] != value {
			return false
		}
	}
	return true
}

// with returns a copy of q with one more attribute.
func (q query) with(name, value string) query {
	extended := query{name: value}
	maps.Copy(extended, q)
	return extended
}

// selectReferences returns the attributes that hold references.
func selectReferences(attributes map[string]string) query {
	references := query{}
	for name, value := range attributes {
		if strings.HasPrefix(name, filter.ReferenceAttributePrefix) {
			references[name] = value
		}
	}
	return references
}

// selector is what the user searches for. An attempt must match all parts that are set.
type selector struct {
	key               string
	references, scope []string
}

// buildQueries returns a query for each secret, and for each way to read the key and the scope.
func (s *selector) buildQueries(config *settings.Settings) ([]query, error) {
	if config.Store.SecretsFile == "" {
		return nil, errors.New("store.secretsFile is not set, so the filter's hashes cannot be computed outside its process")
	}
	secrets, err := store.ReadSecrets(config.Store.SecretsFile)
	if err != nil {
		return nil, err
	}
	scopes, err := s.parseScopes(config)
	if err != nil {
		return nil, err
	}
	var all []query
	for _, secret := range secrets {
		references, err := s.hashReferences(secret)
		if err != nil {
			return nil, err
		}
		queries := []query{references}
		if s.key != "" {
			queries = multiply(queries, keyHashAttribute, flagvalue.ParseKey(s.key), secret.HashKey)
		}
		if scopes != nil {
			queries = multiply(queries, scopeHashAttribute, scopes, secret.HashScope)
		}
		all = append(all, queries...)
	}
	return all, nil
}

// multiply returns each of queries with the attribute name set to the hash of each of values.
func multiply[T any](queries []query, name string, values []T, hash func(T) store.Hash) (product []query) {
	for _, q := range queries {
		for _, value := range values {
			product = append(product, q.with(name, hash(value).String()))
		}
	}
	return product
}

func (s *selector) hashReferences(secret *store.Secret) (query, error) {
	references := query{}
	for _, text := range s.references {
		name, value, _ := strings.Cut(text, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if name == "" || value == "" {
			return nil, fmt.Errorf("--ref: expected NAME=VALUE, found %s", strict.Quote(text))
		}
		attribute := filter.ReferenceAttributePrefix + name
		if references[attribute] != "" {
			return nil, fmt.Errorf("--ref: %s is repeated", strict.Quote(name))
		}
		references[attribute] = secret.HashReference(name, value).String()
	}
	return references, nil
}

// parseScopes returns the distinct scopes that --scope gives on the routes of config.
func (s *selector) parseScopes(config *settings.Settings) (scopes []httpmsg.Headers, err error) {
	if s.scope == nil {
		return nil, nil
	}
	policies, err := config.Policies.Load()
	if err != nil {
		return nil, err
	}
	err = errors.New("the policies have no routes")
	for _, route := range policies.Routes() {
		values, routeErr := flagvalue.AssignScope(route, s.scope)
		if routeErr != nil {
			err = fmt.Errorf("%s/%s: %w", route.Policy, route.Name, routeErr)
			continue
		}
		scope := flagvalue.NormalizeScope(route, values)
		if !slices.ContainsFunc(scopes, func(other httpmsg.Headers) bool { return slices.Equal(other, scope) }) {
			scopes = append(scopes, scope)
		}
	}
	if scopes == nil {
		return nil, fmt.Errorf("--scope: %w", err)
	}
	return scopes, nil
}

package record

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/internal/cli/flagvalue"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/store"
)

const unreadable = "unreadable"

var (
	stateNames   = []string{store.Running.String(), store.Finished.String(), store.Unknown.String(), unreadable}
	statusSyntax = regexp.MustCompile(`^[1-5]([0-9]{2}|xx)$`)
)

// selection selects the records that satisfy all of its predicates.
type selection struct {
	recordName
	states, statuses     []string
	holder, since, until string

	ids        []store.ID
	keyHashes  []store.Hash
	predicates []func(*store.Entry) bool
	// skippedCount is the number of unreadable records that a scan skipped.
	skippedCount int
	// namespaceHint is set after a scan that found no record in the session's namespace.
	namespaceHint string
}

func (s *selection) register(cmd *cobra.Command) {
	s.recordName.register(cmd)
	cmd.Flags().StringSliceVar(&s.states, "state", nil, "only records in a `STATE`: "+strings.Join(stateNames, ", "))
	cmd.Flags().StringSliceVar(&s.statuses, "status", nil, "only records that stored a `STATUS`, such as 500 or 5xx")
	cmd.Flags().StringVar(&s.holder, "holder", "", "only records claimed on this `HOST`")
	cmd.Flags().StringVar(&s.since, "since", "", "only records claimed at or after a `TIME`, such as 2027-01-04T15:00:00Z, or 90m (ago)")
	cmd.Flags().StringVar(&s.until, "until", "", "only records claimed before a `TIME`")
}

// compile parses the flags, and the record ids in args, into predicates.
func (s *selection) compile(args []string) error {
	if s.scope != nil && s.key == "" {
		return errors.New("--scope needs --key: records cannot be searched by caller alone")
	}
	if s.scope != nil && len(args) > 0 {
		return errors.New("give ids, or --key with --scope, not both")
	}
	var err error
	if s.ids, err = parseIDs(args); err != nil {
		return err
	}
	s.addPredicate(s.policy != "", func(e *store.Entry) bool { return e.Policy == s.policy })
	s.addPredicate(s.route != "", func(e *store.Entry) bool { return e.Route == s.route })
	s.addPredicate(s.holder != "", func(e *store.Entry) bool { return e.Holder == s.holder })

	// With --scope the record id already covers the key, even if the record's secret has been removed.
	s.addPredicate(s.key != "", func(e *store.Entry) bool { return s.scope != nil || slices.Contains(s.keyHashes, e.KeyHash) })
	return errors.Join(s.compileStates(), s.compileStatuses(), s.compileTimes(time.Now()))
}

// parseIDs returns the distinct record ids in args.
func parseIDs(args []string) (ids []store.ID, err error) {
	for _, arg := range args {
		id, err := store.ParseHash(strings.TrimSpace(arg))
		if err != nil {
			return nil, fmt.Errorf("not a record id: %w", err)
		}
		ids = append(ids, id)
	}
	slices.SortFunc(ids, func(a, b store.ID) int { return slices.Compare(a[:], b[:]) })
	return slices.Compact(ids), nil
}

// hashKey returns every hash that a record can hold for the --key value: one for each secret, and format 1's.
func hashKey(text string, secrets []*store.Secret) (hashes []store.Hash) {
	for _, key := range flagvalue.ParseKey(text) {
		hashes = append(hashes, store.Format1KeyHash(key))
		for _, secret := range secrets {
			hashes = append(hashes, secret.HashKey(key))
		}
	}
	return hashes
}

func (s *selection) addPredicate(enabled bool, predicate func(*store.Entry) bool) {
	if enabled {
		s.predicates = append(s.predicates, predicate)
	}
}

func (s *selection) compileStates() error {
	for i, state := range s.states {
		if s.states[i] = strings.ToLower(strings.TrimSpace(state)); !slices.Contains(stateNames, s.states[i]) {
			return fmt.Errorf("--state: expected one of %s, found %s", strings.Join(stateNames, ", "), strict.Quote(state))
		}
	}
	s.addPredicate(s.states != nil, func(e *store.Entry) bool { return slices.Contains(s.states, e.State.String()) })
	return nil
}

func (s *selection) compileStatuses() error {
	for i, status := range s.statuses {
		if s.statuses[i] = strings.ToLower(strings.TrimSpace(status)); !statusSyntax.MatchString(s.statuses[i]) {
			return fmt.Errorf("--status: expected a status such as 500 or 5xx, found %s", strict.Quote(status))
		}
	}
	s.addPredicate(s.statuses != nil, func(e *store.Entry) bool {
		status := strconv.Itoa(e.Status)
		return slices.Contains(s.statuses, status) || slices.Contains(s.statuses, status[:1]+"xx")
	})
	return nil
}

func (s *selection) compileTimes(now time.Time) error {
	since, sinceErr := flagvalue.ParseTime("--since", s.since, now)
	until, untilErr := flagvalue.ParseTime("--until", s.until, now)
	if err := errors.Join(sinceErr, untilErr); err != nil {
		return err
	}
	if s.since != "" && s.until != "" && !since.Before(until) {
		return errors.New("--since must be earlier than --until")
	}
	s.addPredicate(s.since != "", func(e *store.Entry) bool { return !e.ClaimedAt.Before(since) })
	s.addPredicate(s.until != "", func(e *store.Entry) bool { return e.ClaimedAt.Before(until) })
	return nil
}

func (s *selection) matches(e *store.Entry) bool {
	return !slices.ContainsFunc(s.predicates, func(predicate func(*store.Entry) bool) bool { return !predicate(e) })
}

// forEach calls visit for each selected record. If a named record is missing, it visits the others and returns a negativeResult.
func (s *selection) forEach(in *session, scanned func(), visit func(store.Entry) error) error {
	s.keyHashes = hashKey(s.key, in.store.Secrets())
	switch {
	case s.scope != nil:
		return s.forEachByKey(in, visit)
	case s.ids != nil:
		return s.forEachByID(in, visit)
	}
	counts := namespaceCounts{}
	err := in.store.List(in.ctx, func(e store.Entry) error {
		scanned()
		counts.add(&e)
		// An unreadable record has no known namespace.
		if e.Unreadable != nil && !slices.Contains(s.states, unreadable) {
			s.skippedCount++
		} else if (e.Unreadable != nil || e.Namespace == in.settings.Namespace) && s.matches(&e) {
			return visit(e)
		}
		return nil
	})
	if err == nil {
		s.namespaceHint = counts.formatHint(in.settings.Namespace)
	}
	return err
}

func (s *selection) forEachByID(in *session, visit func(store.Entry) error) error {
	var missingErrors []error
	for _, id := range s.ids {
		e, err := in.findInNamespace(id)
		if errors.Is(err, store.ErrNoRecord) {
			missingErrors = append(missingErrors, err)
			continue
		}
		if err == nil && s.matches(&e) {
			err = visit(e)
		}
		if err != nil {
			return err
		}
	}
	if missingErrors != nil {
		return negativeResult{errors.Join(missingErrors...)}
	}
	return nil
}

func (s *selection) forEachByKey(in *session, visit func(store.Entry) error) error {
	candidates, err := s.candidates(in)
	if err != nil {
		return err
	}
	isFound := false
	for _, c := range candidates {
		e, err := in.store.Find(in.ctx, c.ID)
		if errors.Is(err, store.ErrNoRecord) {
			continue
		}
		if isFound = true; err == nil && (s.matches(&e) || (e.Unreadable != nil && s.selectsByIDOnly())) {
			err = visit(e)
		}
		if err != nil {
			return err
		}
	}
	if !isFound {
		return candidates[0].notFoundError(in)
	}
	return nil
}

// selectsByIDOnly reports whether the selection depends only on the record id, so that it applies to an unreadable record too.
func (s *selection) selectsByIDOnly() bool {
	return s.states == nil && s.statuses == nil && s.holder+s.since+s.until == ""
}

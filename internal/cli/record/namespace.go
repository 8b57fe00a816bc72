package record

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/internal/cli/output"
	"github.com/idemgate/idemgate/store"
)

const (
	// maxHintScanCount bounds a scan whose only purpose is the hint.
	maxHintScanCount  = 10_000
	maxHintNamespaces = 20
)

// namespaceCounts holds the number of records in each namespace.
type namespaceCounts map[string]int

func (c namespaceCounts) add(e *store.Entry) {
	if e.Unreadable == nil {
		c[e.Namespace]++
	}
}

// formatHint names the namespaces that have records, if own has none. A wrong --config is the usual cause.
func (c namespaceCounts) formatHint(own string) string {
	if c[own] > 0 || len(c) == 0 {
		return ""
	}
	names := slices.Sorted(maps.Keys(c))
	for i, name := range names {
		names[i] = fmt.Sprintf("%s (%d)", output.EscapeText(name), c[name])
	}
	if len(names) > maxHintNamespaces {
		names = append(names[:maxHintNamespaces], "...")
	}
	return fmt.Sprintf("Namespace %s has no records. These have some: %s. The namespace comes from --config.", own, strings.Join(names, ", "))
}

// findNamespaceHint returns a line break and the hint, or "" if there is none or the store is too large to scan for it.
func findNamespaceHint(s *session) string {
	counts, scannedCount := namespaceCounts{}, 0
	err := s.store.List(s.ctx, func(e store.Entry) error {
		counts.add(&e)
		if scannedCount++; scannedCount > maxHintScanCount || e.Namespace == s.settings.Namespace {
			return errors.New("scan stopped")
		}
		return nil
	})
	if hint := counts.formatHint(s.settings.Namespace); err == nil && hint != "" {
		return "\n" + hint
	}
	return ""
}

// notFoundByIDError is store.ErrNoRecord with a message that names the namespace.
type notFoundByIDError struct {
	id        store.ID
	namespace string
	// actualNamespace is set if the record exists in another namespace.
	actualNamespace string
}

func (e notFoundByIDError) Error() string {
	message := fmt.Sprintf("no record %s in namespace %s", e.id, e.namespace)
	if e.actualNamespace != "" {
		message += "; it is in namespace " + output.EscapeText(e.actualNamespace)
	}
	return message
}

func (notFoundByIDError) Unwrap() error { return store.ErrNoRecord }

// findInNamespace returns the entry with id, unless it belongs to another namespace.
func (s *session) findInNamespace(id store.ID) (store.Entry, error) {
	e, err := s.store.Find(s.ctx, id)
	if errors.Is(err, store.ErrNoRecord) || err == nil && e.Unreadable == nil && e.Namespace != s.settings.Namespace {
		return store.Entry{}, notFoundByIDError{id, s.settings.Namespace, e.Namespace}
	}
	return e, err
}

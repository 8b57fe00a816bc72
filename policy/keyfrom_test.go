package policy

import (
	"testing"

	"github.com/idemgate/idemgate/policy/internal/policytest"
)

func TestKeyFromChanges(t *testing.T) {
	for _, c := range []struct {
		previous, current string
		isBreaking        bool
	}{
		{"POST /a, keyFrom: {header: a}", "POST /a, keyFrom: [{query: b}, {header: a}]", false},
		{"POST /a, keyFrom: [{query: b}, {header: a}]", "POST /a, keyFrom: {header: a}", true},
		{"POST /{a}/{b}, keyFrom: {path: a}", "POST /{x}/{b}, keyFrom: {path: x}", false},
		{"POST /{a}/{b}, keyFrom: {path: a}", "POST /{b}/{a}, keyFrom: {path: a}", true},
		{"POST /a, keyFrom: fingerprint", "POST /a, keyFrom: fingerprint, retention: 2d", false},
		{"POST /a, keyFrom: fingerprint", "POST /a, keyFrom: [{header: a}, fingerprint]", true},
		{"POST /a, keyFrom: fingerprint", "POST /a, keyFrom: fingerprint, fingerprint: {exclude: [/a]}", true},
	} {
		changes := mustParse(t, policytest.WithRoutes(c.current)).BreakingChanges(mustParse(t, policytest.WithRoutes(c.previous)))
		if len(changes) > 0 != c.isBreaking {
			t.Errorf("%+v: got %v", c, changes)
		}
	}
}

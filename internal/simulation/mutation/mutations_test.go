package main

import (
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

// Mutations match source text, so a change to the product can make one inapplicable.
func TestEveryMutationApplies(t *testing.T) {
	for _, m := range mutations {
		if _, err := m.applyTo(testutil.Root()); err != nil {
			t.Errorf("%s: %v", m.name, err)
		}
	}
}

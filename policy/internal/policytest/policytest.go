// Package policytest builds policy documents for tests.
package policytest

import (
	"fmt"
	"strings"
)

// Header is the start of a policy named p.
const Header = "apiVersion: idemgate/v1\nname: p\n"

// WithRoutes returns a policy whose routes, named r0, r1 and so on, are on lines 5 and up.
func WithRoutes(routes ...string) string {
	var text strings.Builder
	text.WriteString(Header + "defaults: {scope: shared}\nroutes:\n")
	for i, route := range routes {
		match, settings, _ := strings.Cut(route, ", ")
		fmt.Fprintf(&text, "  r%d: {match: %q, %s}\n", i, match, settings)
	}
	return text.String()
}

// Rename changes the name of the policy in text from p to name.
func Rename(name, text string) string { return strings.Replace(text, "name: p", "name: "+name, 1) }

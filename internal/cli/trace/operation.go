package trace

import (
	"cmp"
	"fmt"
	"slices"
)

// operation is the attempts of one intent on one route, in order.
type operation struct {
	attempts []*attempt
	// runs are the attempts that reached the service.
	runs []*attempt
}

func sortAttempts(attempts []*attempt) {
	slices.SortFunc(attempts, func(a, b *attempt) int {
		return cmp.Or(a.start.Compare(b.start), cmp.Compare(a.id.span, b.id.span))
	})
	for i, a := range attempts {
		a.number = i + 1
	}
}

// groupOperations assigns each of the sorted attempts to the first operation with which it shares an identifier.
func groupOperations(attempts []*attempt, queries []query) (operations []*operation) {
	byIdentifier := map[string]*operation{}
	isAcrossSecrets := isMatchedAcrossSecrets(attempts, queries)
	for _, a := range attempts {
		identifiers := a.listIdentifiers()
		if isAcrossSecrets && findMatchingReferences(a, queries) != "" {
			// A rotation changes every other hash, so only the user's references remain comparable.
			identifiers = append(identifiers, "selected by reference")
		}
		route := a.formatRouteKey()
		for _, identifier := range slices.Concat(identifiers, a.listLinkIdentifiers()) {
			a.operation = cmp.Or(a.operation, byIdentifier[route+identifier])
		}
		if a.operation == nil {
			a.operation = &operation{}
			operations = append(operations, a.operation)
		}
		for _, identifier := range identifiers {
			byIdentifier[route+identifier] = cmp.Or(byIdentifier[route+identifier], a.operation)
		}
		a.operation.attempts = append(a.operation.attempts, a)
		if a.isRun() {
			a.operation.runs = append(a.operation.runs, a)
			a.runNumber = len(a.operation.runs)
		}
	}
	return operations
}

func (a *attempt) formatRouteKey() string {
	return fmt.Sprintf("%q %q %q ", a.namespace(), a.attributes[policyAttribute], a.attributes[patternAttribute])
}

// listIdentifiers returns the values that a shares only with attempts of the same intent.
func (a *attempt) listIdentifiers() []string {
	scope, fingerprint := a.attributes[scopeHashAttribute], a.attributes[fingerprintAttribute]
	identifiers := []string{fmt.Sprint("span ", a.id)}
	if a.recordID() != "" {
		identifiers = append(identifiers, "record "+a.recordID())
	}
	switch references := selectReferences(a.attributes); {
	case len(references) > 0 && (a.isRun() || a.isDelegated || a.recordID() == ""):
		// A rejected attempt may carry the references of another intent than its record's.
		identifiers = append(identifiers, fmt.Sprint("references ", scope, references))
	case len(references) == 0 && fingerprint != "" && a.caller != nil && a.caller.operation != nil:
		identifiers = append(identifiers, fmt.Sprint("call ", scope, fingerprint, a.caller.operation.attempts[0].number))
	}
	return identifiers
}

// listLinkIdentifiers returns the identifiers of the spans that a links to, unless references identify its intent.
func (a *attempt) listLinkIdentifiers() (identifiers []string) {
	if len(selectReferences(a.attributes)) > 0 || a.hasCallerWithReferences() {
		return nil
	}
	for _, id := range a.links {
		identifiers = append(identifiers, fmt.Sprint("span ", id))
	}
	return identifiers
}

// findMatchingReferences returns the formatted references of the query that a matches, or "".
func findMatchingReferences(a *attempt, queries []query) string {
	for _, q := range queries {
		if references := selectReferences(q); len(references) > 0 && references.matches(a.attributes) {
			return fmt.Sprint(references)
		}
	}
	return ""
}

// isMatchedAcrossSecrets reports whether the attempts have the user's references under more than one secret.
func isMatchedAcrossSecrets(attempts []*attempt, queries []query) bool {
	distinct := map[string]bool{}
	for _, a := range attempts {
		if references := findMatchingReferences(a, queries); references != "" {
			distinct[references] = true
		}
	}
	return len(distinct) > 1
}

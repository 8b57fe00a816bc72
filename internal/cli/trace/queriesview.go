package trace

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var plainAttributeName = regexp.MustCompile(`^[A-Za-z0-9_.]+$`)

// queriesView is the output without --jaeger.
type queriesView struct {
	periodView
	// Attributes has the alternatives, of which a span must match one.
	Attributes []query `json:"attributes"`
	TraceQL    string  `json:"traceql"`
	Grep       string  `json:"grep"`
}

func newQueriesView(queries []query, period timeRange) *queriesView {
	var alternatives []string
	hashesByName := map[string][]string{}
	for _, q := range queries {
		var conditions []string
		for _, name := range slices.Sorted(maps.Keys(q)) {
			if !slices.Contains(hashesByName[name], q[name]) {
				hashesByName[name] = append(hashesByName[name], q[name])
			}
			field := name
			if !plainAttributeName.MatchString(name) {
				field = strconv.Quote(name)
			}
			conditions = append(conditions, fmt.Sprintf("span.%s = %q", field, q[name]))
		}
		alternatives = append(alternatives, strings.Join(conditions, " && "))
	}
	condition := alternatives[0]
	if len(alternatives) > 1 {
		condition = "(" + strings.Join(alternatives, ") || (") + ")"
	}
	columns := []string{namespaceAttribute, outcomeAttribute, endingAttribute, keyHashAttribute, fingerprintAttribute, recordAttribute}
	var commands []string
	for _, name := range slices.Sorted(maps.Keys(hashesByName)) {
		commands = append(commands, "grep -F -e "+strings.Join(hashesByName[name], " -e "))
	}
	return &queriesView{
		periodView: newPeriodView(period), Attributes: queries,
		TraceQL: fmt.Sprintf("{ %s } | select(span.%s)", condition, strings.Join(columns, ", span.")), Grep: strings.Join(commands, " | "),
	}
}

func (v *queriesView) formatText() []byte {
	return fmt.Appendf(nil, `TraceQL, from %s to %s:

  %s

grep, on exported spans with one JSON document per line:

  %s

Envoy's access log has unsampled requests too. Search it for the idempotency.fingerprint of a span:

  grep -F request_fingerprint=FINGERPRINT
`, v.From, v.To, v.TraceQL, v.Grep)
}

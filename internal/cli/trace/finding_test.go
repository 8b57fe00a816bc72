package trace

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// parseSpans returns one trace from lines of an id, a parent's id, and attributes without their prefix.
// The attribute name is the span's name.
func parseSpans(lines []string) (spans []*span) {
	for i, line := range lines {
		words := strings.Fields(line)
		s := &span{id: spanID{"t", words[0]}, parentID: spanID{"t", words[1]}, service: "envoy", start: time.Unix(int64(i), 0), attributes: map[string]string{}}
		for _, word := range words[2:] {
			name, value, _ := strings.Cut(word, "=")
			s.attributes["idempotency."+name] = value
		}
		s.name = s.attributes["idempotency.name"]
		spans = append(spans, s)
	}
	return spans
}

// The example mesh covers each finding with real spans. These are the trace shapes that it does not produce.
func TestFindingsByTraceShape(t *testing.T) {
	const (
		order  = " namespace=orders policy=o outcome=miss ending=stored scope_hash=s fingerprint=f "
		charge = " namespace=payments policy=p outcome=miss ending=stored scope_hash=s fingerprint=g "
	)
	for name, c := range map[string]struct {
		spans             []string
		expected, warning string
	}{
		"a batch of orders in one trace": {expected: "one_run:no one_run:no", spans: []string{
			"batch -",
			"a batch" + order + "ref.order=A key_hash=1 record_id=1", "a1 a" + charge + "key_hash=2 record_id=2",
			"b batch" + order + "ref.order=B key_hash=3 record_id=3", "b1 b" + charge + "key_hash=4 record_id=4",
		}},
		"calls without references": {expected: "two_keys:yes two_keys:yes", spans: []string{
			"a -" + order + "ref.order=A key_hash=1 record_id=1", "a1 a" + charge + "key_hash=2 record_id=2",
			"b -" + order + "ref.order=A key_hash=3 record_id=3", "b1 b" + charge + "key_hash=4 record_id=4",
		}},
		"a forwarded request under ext_proc": {expected: "one_run:no repeated_call:yes", spans: []string{
			"ingress -", "stream ingress name=ExternalProcessor.Process", "a stream" + order + "ref.order=A key_hash=1 record_id=1",
			"a1 ingress" + charge + "key_hash=2 record_id=2", "a2 ingress" + charge + "key_hash=3 record_id=3",
		}},
		"one order id in two accounts": {expected: "one_run:no one_run:no", spans: []string{
			"a -" + order + "ref.order=A key_hash=1 record_id=1", "b -" + order + "ref.order=A key_hash=2 record_id=2 scope_hash=other",
		}},
		"two requests for one order": {expected: "two_keys:possibly", spans: []string{
			"a -" + order + "ref.order=A key_hash=1 record_id=1", "b -" + order + "ref.order=A key_hash=2 record_id=2 fingerprint=other",
		}},
		"a second key that was released": {expected: "two_keys:no", spans: []string{
			"a -" + order + "ref.order=A key_hash=1 record_id=1", "b -" + order + "ref.order=A key_hash=2 record_id=2 ending=released",
		}},
		"a rotated secret": {expected: "two_keys:possibly", warning: "rotated", spans: []string{
			"a -" + order + "ref.order=A key_hash=1 record_id=1", "b -" + order + "ref.order=A2 key_hash=2 record_id=2 scope_hash=s2 fingerprint=f2",
		}},
		"only Envoy's spans": {expected: "two_keys:yes", warning: "only Envoy's span", spans: []string{
			"a -" + order + "namespace= ref.order=A key_hash=1 record_id=1", "b -" + order + "namespace= ref.order=A key_hash=2 record_id=2",
		}},
		"cyclic parents": {expected: "one_run:no", spans: []string{"x y", "y x", "a x" + order + "ref.order=A key_hash=1 record_id=1"}},
	} {
		queries := []query{{"idempotency.ref.order": "A"}, {"idempotency.ref.order": "A2"}}
		s := &search{byTrace: map[string][]*attempt{"t": extractAttempts(parseSpans(c.spans))}, selected: map[*attempt]bool{}}
		s.queries = queries
		s.selectAttempts(queries)
		s.attempts = slices.Collect(maps.Keys(s.selected))
		r := analyze(&s.searchResult)
		var got []string
		for _, f := range r.findings {
			got = append(got, f.kind+":"+f.ranTwice.String())
		}
		warnings := strings.Join(r.warnings, "\n")
		if strings.Join(got, " ") != c.expected || !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
			t.Errorf("%s: got %q with the warnings %q, expected %s and %q", name, got, warnings, c.expected, c.warning)
		}
	}
}

func TestSpanTextIsEscaped(t *testing.T) {
	spans := parseSpans([]string{"a - namespace=\x1b[2J outcome=mismatch error=\u202e changed=\x07"})
	text := string(newReportView(analyze(&searchResult{attempts: extractAttempts(spans)}), timeRange{}, strings.ToUpper).formatText())
	if strings.ContainsAny(text, "\x1b\u202e\x07") || !strings.Contains(text, `\x1b[2J`) {
		t.Errorf("the output is %q", text)
	}
}

package filter_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// A fixed seed makes runs reproducible; -rapid.seed overrides it.
func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "400", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

var (
	names    = rapid.SampledFrom([]string{"a", "b", "c", "A"})
	pointers = rapid.SampledFrom([]string{"/a", "/b", "/c", "/a/a", "/a/b", "/b/*", "/*/a", "/c/*/b", "/absent"})
	scalars  = rapid.SampledFrom([]any{nil, true, 1, 2, 19.9, "19.90", "x", " X", int64(9007199254740992), int64(9007199254740993)})
)

func generateValues(depth int) *rapid.Generator[any] {
	if depth == 0 {
		return scalars
	}
	inner := generateValues(depth - 1)
	return rapid.OneOf(scalars, rapid.MapOfN(names, inner, 0, 3).AsAny(), rapid.SliceOfN(inner, 0, 2).AsAny())
}

var options = rapid.Custom(func(t *rapid.T) canon.Options {
	pointerLists := rapid.SliceOfNDistinct(pointers, 0, 2, rapid.ID)
	return canon.Options{
		Include: pointerLists.Draw(t, "include"), Exclude: pointerLists.Draw(t, "exclude"),
		Headers:   rapid.SampledFrom([][]string{nil, {"x-region"}}).Draw(t, "headers"),
		Missing:   rapid.SampledFrom([]string{"null", "distinct"}).Draw(t, "missing"),
		Numbers:   rapid.SampledFrom([]string{"exact", "double"}).Draw(t, "numbers"),
		Normalize: rapid.MapOfN(pointers, rapid.SampledFrom(canon.Steps()), 0, 1).Draw(t, "normalize"),
	}
}).Filter(func(o canon.Options) bool {
	_, err := parseRoute(formatRoute(o))
	return err == nil
})

func marshalJSON(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func formatRoute(o canon.Options) string {
	settings := map[string]any{"include": o.Include, "exclude": o.Exclude, "headers": o.Headers, "missing": o.Missing, "numbers": o.Numbers, "normalize": o.Normalize}
	maps.DeleteFunc(settings, func(_ string, value any) bool {
		return slices.Contains([]string{"null", "[]", "{}"}, marshalJSON(value))
	})
	return "fingerprint: " + marshalJSON(settings)
}

func computeFingerprint(t *rapid.T, o canon.Options, body string, region httpmsg.Field) canon.Fingerprint {
	m, _ := canon.Compile(o)
	form, err := m.Canonicalize(canon.Request{
		Method: "POST", Target: "/pay", Body: []byte(body), Headers: httpmsg.Headers{{Name: "content-type", Value: "application/json"}, region},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer form.Release()
	return form.Fingerprint()
}

func TestRetryIsComparedUsingRecordMap(t *testing.T) {
	backend, members := newBackend(t), rapid.MapOfN(names, generateValues(2), 0, 4)
	keys, disagreements := 0, map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		keys++
		key, before, after := fmt.Sprint(keys), options.Draw(t, "before"), options.Draw(t, "after")
		document := members.Draw(t, "first")
		first := marshalJSON(document)
		maps.Copy(document, rapid.MapOfN(names, generateValues(2), 0, 1).Draw(t, "edit"))
		second := marshalJSON(document) + strings.Repeat(" ", rapid.SampledFrom([]int{0, 0, 20 << 10}).Draw(t, "padding"))
		firstRegion := httpmsg.Field{Name: "x-region", Value: "eu"}
		region := httpmsg.Field{Name: "x-region", Value: rapid.SampledFrom([]string{"eu", "eu", "us"}).Draw(t, "region")}

		same := computeFingerprint(t, before, first, firstRegion) == computeFingerprint(t, before, second, region)
		if same != (computeFingerprint(t, after, first, firstRegion) == computeFingerprint(t, after, second, region)) {
			disagreements[same]++
		}
		expected := map[bool]string{true: "replay", false: "FingerprintMismatch"}[same]

		old := newFixture(t, fixtureOptions{backend: backend, route: formatRoute(before)})
		current := newFixture(t, fixtureOptions{backend: backend, route: formatRoute(after), cache: true})
		old.runExchange(key, first, firstRegion)
		// The new replica responds from the store, and then from its LRU.
		for _, fx := range []*fixture{current, current, old} {
			if got := fx.runExchange(key, second, region); got.Kind != expected || !same && len(got.Changed) == 0 {
				t.Fatalf("expected %s, got %s", expected, got.Body)
			}
			if got := fx.runExchange(key, first, firstRegion); got.Kind != "replay" {
				t.Fatalf("the first request itself got %s", got.Body)
			}
		}
	})
	if disagreements[true] == 0 || disagreements[false] == 0 {
		t.Errorf("expected disagreements in both directions, got %v", disagreements)
	}
}

func TestRetryOfBodyThatIsNoLongerValidIsReplayed(t *testing.T) {
	const body = `{"amount": 1, "amount": 2}`
	backend := newBackend(t)
	old := newFixture(t, fixtureOptions{backend: backend, route: "bodyFormat: bytes"})
	current := newFixture(t, fixtureOptions{backend: backend})
	old.expectResult("before", body, "first")
	current.expectResult("before", body, "replay")
	current.expectResult("before", `{"amount": 1, "amount": 3}`, "FingerprintMismatch")
	current.expectResult("after", body, "BodyInvalid")
	current.expectResult("after", `{"amount": 1}`, "first")
	current.expectResult("after", body, "BodyInvalid")
}

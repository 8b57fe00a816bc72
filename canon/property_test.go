package canon_test

import (
	"fmt"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"encoding/json/jsontext"

	"pgregory.net/rapid"

	"github.com/idemgate/idemgate/canon"
)

// The set of names is small, so that pointers often match. U+212A folds to k.
var (
	names   = []string{"a", "a", "A", "b", "0", "1", "k", "\u212a", "", "a/b", "long_name_1", "long_name_2", "\ufb33", "😀", "q\"\n"}
	strs    = []string{"", "x", " X ", "e\u0301", "é", "19.90", "1e2", "2026-03-01T10:00:00.50+01:00", "a\\b\t\x01", "a longer plain string"}
	numbers = rapid.StringMatching(`-?(0|[1-9][0-9]{0,2}|[1-9][0-9]{14,23})(\.0{0,7}[0-9]{1,3})?([eE][-+]?[0-9]{1,3})?`)
)

func drawTree(t *rapid.T, depth int) *node {
	switch choice := rapid.IntRange(0, 9).Draw(t, "kind"); {
	case depth > 0 && choice < 4:
		n := &node{kind: '{', members: map[string]*node{}}
		for _, name := range rapid.SliceOfN(rapid.SampledFrom(names), 0, 5).Draw(t, "names") {
			n.members[name] = drawTree(t, depth-1)
		}
		return n
	case depth > 0 && choice < 6:
		n := &node{kind: '['}
		for range rapid.IntRange(0, 3).Draw(t, "length") {
			n.elements = append(n.elements, drawTree(t, depth-1))
		}
		return n
	case choice%4 == 0:
		return &node{kind: '0', text: numbers.Draw(t, "number")}
	case choice%4 == 1:
		literal := rapid.SampledFrom([]string{"null", "true", "false"}).Draw(t, "literal")
		return &node{kind: jsontext.Kind(literal[0]), text: literal}
	}
	return &node{kind: '"', text: rapid.OneOf(rapid.SampledFrom(strs), rapid.String()).Draw(t, "string")}
}

func drawOptions(t *rapid.T) canon.Options {
	token := rapid.OneOf(rapid.SampledFrom([]string{"a", "*", "0", "b"}), rapid.SampledFrom(names))
	pointer := rapid.Map(rapid.SliceOfN(token, 1, 3), func(tokens []string) (text string) {
		for _, token := range tokens {
			text += "/" + strings.ReplaceAll(token, "/", "~1")
		}
		return text
	})
	return canon.Options{
		Include:     rapid.SliceOfN(pointer, 0, 4).Draw(t, "include"),
		Exclude:     rapid.SliceOfN(pointer, 0, 2).Draw(t, "exclude"),
		Normalize:   rapid.MapOfN(rapid.OneOf(pointer, rapid.Just("")), rapid.SampledFrom(canon.Steps()), 0, 4).Draw(t, "normalize"),
		Missing:     rapid.SampledFrom([]string{"", "null", "distinct"}).Draw(t, "missing"),
		Numbers:     rapid.SampledFrom([]string{"", "exact", "double"}).Draw(t, "numbers"),
		Keys:        strings.Fields(rapid.SampledFrom([]string{"", "", "/k", "/a/b"}).Draw(t, "key")),
		Headers:     rapid.SliceOfN(rapid.SampledFrom([]string{"X-A", "x-b"}), 0, 2).Draw(t, "headers"),
		IgnoreQuery: rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b c"}), 0, 2).Draw(t, "ignoreQuery"),
	}
}

// randomEncoder encodes a tree with random variations. One in every variationRate choices departs from the compact
// encoding.
type randomEncoder struct {
	*rand.Rand
	variationRate int
}

func drawEncoder(t *rapid.T) randomEncoder {
	return randomEncoder{rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), rapid.SampledFrom([]int{1000, 20, 2}).Draw(t, "odds")}
}

func (s randomEncoder) pad(text string) string {
	if s.IntN(s.variationRate) > 0 {
		return text
	}
	spaces := []string{"", " ", "\r\n", "\n          \t"}
	return spaces[s.IntN(4)] + text + spaces[s.IntN(4)]
}

func (s randomEncoder) quote(text string) string {
	out := `"`
	for _, r := range text {
		if s.IntN(s.variationRate) > 0 {
			quoted := quote(string(r))
			out += quoted[1 : len(quoted)-1]
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out += fmt.Sprintf([]string{`\u%04x`, `\u%04X`}[s.IntN(2)], unit)
		}
	}
	return out + `"`
}

func (s randomEncoder) encode(n *node) string {
	var items []string
	switch n.kind {
	case '{':
		for _, name := range slices.Sorted(maps.Keys(n.members)) {
			items = append(items, s.pad(s.quote(name))+":"+s.encode(n.members[name]))
		}
		s.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
		return s.pad("{" + s.pad(strings.Join(items, ",")) + "}")
	case '[':
		for _, element := range n.elements {
			items = append(items, s.encode(element))
		}
		return s.pad("[" + s.pad(strings.Join(items, ",")) + "]")
	case '"':
		return s.pad(s.quote(n.text))
	case '0':
		if !strings.ContainsAny(n.text, ".eE") && s.IntN(s.variationRate) == 0 {
			return s.pad(n.text + []string{".0", "e0", ".00E+00"}[s.IntN(3)])
		}
	}
	return s.pad(n.text)
}

func checkAgainstReference(t tester, o canon.Options, r canon.Request, prefix string, tree *node) {
	t.Helper()
	expected, expectedNothing := referencePrune(tree, o)
	form := canonicalize(t, compile(t, o), r)
	defer form.Release()
	if got := string(form.Bytes()); got != head+prefix+expected || form.MatchedNothing() != expectedNothing {
		t.Fatalf("%q under %+v\n got %s, matched nothing: %v\nexpected %s, matched nothing: %v",
			r.Body, o, got, form.MatchedNothing(), head+prefix+expected, expectedNothing)
	}
	if changed := form.Changed(form.AppendFields(nil)); changed != nil {
		t.Fatalf("%q under %+v differs from itself in %q", r.Body, o, changed)
	}
}

func TestPruningAgreesWithReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tree := drawTree(t, 4)
		checkAgainstReference(t, drawOptions(t), post(jsonType, drawEncoder(t).encode(tree)), "", tree)
	})
}

func TestWideObjectsAreSorted(t *testing.T) {
	name := rapid.StringMatching(`(prefix__|(prefix__){9})?[a\x00\x{fb33}😀]{0,5}`)
	rapid.Check(t, func(t *rapid.T) {
		tree := &node{kind: '{', members: map[string]*node{}}
		for range rapid.SampledFrom([]int{3, 3, 10, 10, 10, 150}).Draw(t, "width") {
			tree.members[name.Draw(t, "name")] = null
		}
		checkAgainstReference(t, canon.Options{}, post(jsonType, drawEncoder(t).encode(tree)), "", tree)
	})
}

func TestFormsArePrunedAsJSONIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		fields, o := drawFields(t), drawOptions(t)
		whole := canonical(t, canon.Options{}, post(formType, encodeForm(fields)))
		tree := parseTree(t, strings.TrimPrefix(whole, head+"form:"), true)
		checkAgainstReference(t, o, post(formType, encodeForm(fields)), "form:", tree)
		checkAgainstReference(t, o, encodeMultipart(t, fields), "multipart:", tree)
	})
}

// A record stores its map. Under any later map a replica accepts the retry's body, and under the stored map it
// computes the same fingerprint as the first replica.
func TestChangingTheMapNeverRejectsARetry(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		old, current := compile(t, drawOptions(t)), compile(t, drawOptions(t))
		stored, err := canon.Decode(slices.Clone(old.Encoded()))
		if err != nil || stored.ID() != old.ID() || !reflect.DeepEqual(stored.Options(), old.Options()) {
			t.Fatalf("%+v does not survive storing: %v", old.Options(), err)
		}
		method := rapid.SampledFrom([]string{"POST", "PATCH"}).Draw(t, "method")
		hashRequest := func(m *canon.Map, tree *node, target string) [2]string {
			r := post(jsonType, drawEncoder(t).encode(tree), "x-a", "1")
			r.Method, r.Target = method, target
			form := canonicalize(t, m, r)
			defer form.Release()
			return [2]string{form.Fingerprint().String(), fmt.Sprintf("%x %x", form.Checksum(), form.AppendFields(nil))}
		}
		tree, other := drawTree(t, 3), drawTree(t, 3)
		for _, pair := range [][2]*canon.Map{{old, stored}, {current, current}} {
			for _, body := range []*node{tree, other} {
				if hashRequest(pair[0], body, "/p?a=1&b+c=2") != hashRequest(pair[1], body, "/%70?b+c=2&a=1") {
					t.Fatalf("a re-encoded request differs under %+v", pair[0].Options())
				}
			}
		}
	})
}

func TestCorruptBodiesAreRejectedAlikeUnderEveryMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		body := []byte(drawEncoder(t).encode(drawTree(t, 3)))
		body[rapid.IntRange(0, len(body)-1).Draw(t, "at")] = rapid.SampledFrom([]byte("\"\\,:{}[]0e.-a \x00\xff")).Draw(t, "byte")
		checkJSON(t, body, drawOptions(t))
	})
}

func checkJSON(t tester, body []byte, o canon.Options) {
	r, text := post(jsonType, string(body)), strings.TrimPrefix(string(body), "\uFEFF")
	if referenceAccepts([]byte(text)) {
		tree := parseTree(t, text, false)
		checkAgainstReference(t, canon.Options{}, r, "", tree)
		checkAgainstReference(t, o, r, "", tree)
		return
	}
	_, whole := compile(t, canon.Options{}).Canonicalize(r)
	_, pruned := compile(t, o).Canonicalize(r)
	_, searched := compile(t, canon.Options{}).Lookup(r, nil)
	if len(body) > 0 && (whole == nil || !reflect.DeepEqual(whole, pruned) || !reflect.DeepEqual(whole, searched)) {
		t.Fatalf("invalid %q gives the errors %v, %v and %v", body, whole, pruned, searched)
	}
}

// Rounding errors occur at ties, so each number is on a tie or adjacent to one.
func TestDoublesRoundAsStrconvDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bits := rapid.Uint64Range(0, math.Float64bits(math.MaxFloat64)).Draw(t, "bits")
		low := new(big.Float).SetPrec(64).SetFloat64(math.Float64frombits(bits))
		halfStep := new(big.Float).SetMantExp(big.NewFloat(1), max(int(bits>>52), 1)-1076)
		tie := low.Add(low, halfStep).Text('e', rapid.SampledFrom([]int{1, 14, 16, 18, 24, 40, 900}).Draw(t, "digits"))
		for _, number := range []string{tie, "-" + strings.Replace(tie, "e", "1e", 1)} {
			checkJSON(t, []byte(number), doubles)
		}
	})
}

func TestNumbersKeepTheirValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := numbers.Draw(t, "number")
		got := canonicalJSON(t, canon.Options{}, number)
		if !sameValue(got, number) || canonicalJSON(t, canon.Options{}, got) != got {
			t.Fatalf("%s became %s", number, got)
		}
	})
}

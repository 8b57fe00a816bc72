// Package sample makes request bodies for canon's tests and benchmarks. Every call gives the same bytes.
package sample

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
)

// Body is a named JSON text.
type Body struct {
	Name string
	JSON []byte
}

// Order returns an order with the given number of line items, as a payment API would take it.
func Order(items int) []byte {
	random := rand.New(rand.NewPCG(1, uint64(items)))
	lines := join(items, func(i int) string {
		return fmt.Sprintf(`{"sku":"SKU-%06d","description":"Item %d from the spring range","quantity":%d,"unit_amount":%d,"tax_rate":0.19}`,
			random.IntN(1e6), i, 1+random.IntN(9), random.IntN(1e5))
	})
	return fmt.Appendf(nil, `{"amount":%d,"currency":"eur","capture":true,"customer":{"id":"cus_%x","email":"ada@example.com"},`+
		`"return_url":"https://shop.example.com/orders/return","items":[%s],"coupon":null,"created":"2026-03-01T10:00:00+01:00"}`,
		random.IntN(1e6), random.Uint64(), lines)
}

// Form encodes a JSON object as a form, as Stripe's clients do, with the brackets escaped.
func Form(object []byte) []byte {
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.UseNumber()
	next := func() json.Token {
		token, err := decoder.Token()
		if err != nil {
			panic(err)
		}
		return token
	}
	var fields []string
	var flatten func(name string)
	flatten = func(name string) {
		token := next()
		if _, nests := token.(json.Delim); !nests {
			fields = append(fields, url.QueryEscape(name)+"="+url.QueryEscape(fmt.Sprint(cmp.Or[any](token, ""))))
			return
		}
		for i := 0; decoder.More(); i++ {
			var segment any = i
			if token == json.Delim('{') {
				segment = next()
			}
			if name == "" {
				flatten(fmt.Sprint(segment))
			} else {
				flatten(fmt.Sprintf("%s[%v]", name, segment))
			}
		}
		next()
	}
	flatten("")
	return []byte(strings.Join(fields, "&"))
}

// Orders returns bodies of usual sizes.
func Orders() []Body {
	var bodies []Body
	for _, items := range []int{0, 3, 7, 14, 30, 500} {
		bodies = append(bodies, Body{fmt.Sprintf("order-%d-items", items), Order(items)})
	}
	return bodies
}

// Shapes returns bodies of roughly the given size that each stress one part of a canonicaliser.
func Shapes(size int) []Body {
	random := rand.New(rand.NewPCG(2, 2))
	list := func(item string) string {
		return "[" + join(size/(len(item)+1), func(int) string { return item }) + "]"
	}
	text := func(piece string) string { return `"` + strings.Repeat(piece, size/len(piece)) + `"` }
	object := func(count int, format string) string {
		order := random.Perm(count)
		return "{" + join(count, func(i int) string { return fmt.Sprintf(format, order[i]) }) + "}"
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, Order(size/200), "", "    "); err != nil {
		panic(err)
	}
	shapes := []struct{ name, value string }{
		{"indented", indented.String()},
		{"mostly-spaces", "[" + strings.Repeat(" ", size) + "1]"},
		{"mostly-line-breaks", "[" + strings.Repeat("\r\n\t", size/3) + "1]"},
		{"long-string", text("abcdefgh")},
		{"non-ascii", text("支払いé")},
		{"accents", list(`"café"`)},
		{"unicode-escapes", text(`\u00e9\ud83d\ude00`)},
		{"short-escapes", text(`a\n\/`)},
		{"json-in-a-string", text(`{\"id\":\"a\"},`)},
		{"zeros", list("0")},
		{"spaced-digits", list(" 7")},
		{"spaced-strings", list(` "a"`)},
		{"spaced-literals", list(" true")},
		{"respelt-numbers", list("1.0")},
		{"exponents", list("1e20")},
		{"long-floats", "[" + join(size/20, func(int) string { return fmt.Sprint(" ", random.Float64()) }) + "]"},
		{"empty-objects", list("{ }")},
		{"empty-arrays", list("[ ]")},
		{"tiny-objects", list(`{"b":0,"a":0}`)},
		{"deep-arrays", list(strings.Repeat("[", 60) + " " + strings.Repeat("]", 60))},
		{"deep-objects", list(strings.Repeat(`{"":`, 60) + "0" + strings.Repeat("}", 60))},
		{"deep-reordering", strings.Repeat(`{"b":`, 60) + text("x") + strings.Repeat(`,"a":0}`, 60)},
		{"wide", object(size/10, `"%x":0`)},
		{"wide-sorted", "{" + join(size/12, func(i int) string { return fmt.Sprintf(`"k%06d":0`, i) }) + "}"},
		{"wide-common-prefix", object(size/44, `"a_rather_long_prefix_for_all_names_%d":0`)},
		{"wide-escaped-names", object(size/16, `"\u0061%d":0`)},
		{"look-alike-names", list(object(48, `"a%02d_with_the_same_middle_and_end":0`))},
	}
	bodies := make([]Body, len(shapes))
	for i, shape := range shapes {
		bodies[i] = Body{shape.name, []byte(`{"id":"a","data":[` + shape.value + `],"amount":1,"currency":"eur"}`)}
	}
	return bodies
}

func join(count int, item func(int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, ",")
}

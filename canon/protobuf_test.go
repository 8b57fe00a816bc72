package canon_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/testutil"
)

const paymentText = `request_id: "K" total_amount {units: 100 currency_code: "EUR"} items {sku: "a" quantity: 2 note: "x"} items {sku: "b"}
	labels {key: "z" value: "1"} labels {key: "y" value: "2"} sent_at: 7`

func TestPointersAddressProtobufFields(t *testing.T) {
	payment := buildPaymentType(t, "")
	request := newGRPCRequest(marshalText(t, payment, paymentText))
	const whole = `{"1":"K","2":{"1":100,"2":"EUR"},"3":[{"1":"a","2":2,"3":"x"},{"1":"b"}],"4":{"y":"2","z":"1"},"5":7}`
	for _, c := range []struct {
		options        canon.Options
		expected       string
		matchedNothing bool
	}{
		{expected: whole},
		{options: include("/total_amount/units", "/labels/y"), expected: `{"2":{"1":100},"4":{"y":"2"}}`},
		{options: include("/totalAmount/currencyCode"), expected: `{"2":{"2":"EUR"}}`},
		{options: include("/items/*/quantity"), expected: `{"3":[{"2":2},{"2":null}]}`},
		{options: include("/items/1"), expected: `{"3":[null,{"1":"b"}]}`},
		{options: include("/items/quantity"), expected: `{"3":[{"1":"a","2":2,"3":"x"},{"1":"b"}]}`},
		{options: include("/mistyped"), expected: whole, matchedNothing: true},
		{options: include("/labels/absent"), expected: whole, matchedNothing: true},
		{options: canon.Options{Keys: []string{"/request_id"}, Exclude: []string{"/items", "/labels", "/sentAt"}}, expected: `{"2":{"1":100,"2":"EUR"}}`},
		{options: canon.Options{Exclude: []string{"/*/units", "/items/*/sku", "/labels"}}, expected: `{"1":"K","2":{"2":"EUR"},"3":[{"2":2,"3":"x"},{}],"5":7}`},
		{options: canon.Options{Exclude: []string{"/total_amount/units", "/items/*/sku", "/labels"}}, expected: `{"1":"K","2":{"2":"EUR"},"3":[{"2":2,"3":"x"},{}],"5":7}`},
		{options: canon.Options{Keys: []string{"/total_amount/units", "/total_amount/currency_code"}, KeyMayMove: true, Exclude: []string{"/items", "/labels"}}, expected: `{"1":"K","5":7}`},
		{options: canon.Options{Exclude: []string{"/*/units", "/items/*/*", "/labels/z"}}, expected: `{"1":"K","2":{"2":"EUR"},"3":[{},{}],"4":{"y":"2"},"5":7}`},
		{options: canon.Options{Include: []string{"/total_amount"}, Normalize: map[string]string{"/total_amount/currency_code": "lowercase"}}, expected: `{"2":{"1":100,"2":"eur"}}`},
	} {
		c.options.Message = payment
		compiled := compile(t, c.options)
		decoded, err := canon.Decode(compiled.Encoded())
		testutil.Must(t, err)
		for _, m := range []*canon.Map{compiled, decoded} {
			form := canonicalize(t, m, request)
			if got := string(form.Bytes()); got != head+"grpc:proto:"+c.expected || form.MatchedNothing() != c.matchedNothing {
				t.Errorf("%v %v: got %s (matched nothing: %v), expected %s", c.options.Include, c.options.Exclude, got, form.MatchedNothing(), c.expected)
			}
			form.Release()
		}
	}
}

func TestStoredMapOutlivesDescriptorChange(t *testing.T) {
	oldType, newType := buildPaymentType(t, ""), buildPaymentType(t, "; map string string tags 6")
	oldMap := compile(t, canon.Options{Message: oldType, Keys: []string{"/request_id"}})
	newMap := compile(t, canon.Options{Message: newType, Keys: []string{"/request_id"}})
	message := marshalText(t, newType, paymentText+` tags {key: "a" value: "b"}`)
	first := canonicalize(t, oldMap, newGRPCRequest(message))
	defer first.Release()
	if size := len(oldMap.Encoded()); size > 80 {
		t.Errorf("the encoded map has %d bytes", size)
	}
	stored, err := canon.Decode(oldMap.Encoded())
	testutil.Must(t, err)

	retry, underNewMap := canonicalize(t, stored, newGRPCRequest(message)), canonicalize(t, newMap, newGRPCRequest(message))
	defer retry.Release()
	defer underNewMap.Release()
	if retry.Fingerprint() != first.Fingerprint() || underNewMap.Fingerprint() == first.Fingerprint() {
		t.Errorf("first %s, stored map %s, new map %s", first.Bytes(), retry.Bytes(), underNewMap.Bytes())
	}

	changedText := strings.NewReplacer("100", "101", `"b"`, `"c"`, `"2"`, `"3"`).Replace(paymentText)
	changed := canonicalize(t, stored, newGRPCRequest(marshalText(t, newType, changedText)+"\x78\x01"))
	defer changed.Release()
	changed.UseFieldNames(newMap)
	expected := []string{"/15", "/total_amount/units", "/items/1/sku", "/labels/y", "/tags"}
	if got := changed.Changed(first.AppendFields(nil)); !slices.Equal(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}
}

func TestLookupInRPCBodies(t *testing.T) {
	payment := buildPaymentType(t, "")
	m := compile(t, canon.Options{Message: payment, Keys: []string{"/request_id"}})
	var pointers []*canon.Pointer
	for _, text := range []string{"/request_id", "/total_amount/units", "/labels/absent", "/mistyped"} {
		pointer, err := canon.ParsePointer(text)
		testutil.Must(t, err)
		pointers = append(pointers, m.Bind(pointer))
	}
	message := marshalText(t, payment, paymentText)
	for name, request := range map[string]canon.Request{
		"gRPC":         newGRPCRequest(message),
		"gzip":         post(grpcType, frameMessage(1, gzipped(message)), "grpc-encoding", "gzip"),
		"gRPC-Web":     post("application/grpc-web+proto", frameMessage(0, message)),
		"Connect":      post("application/proto", gzipped(message), "content-encoding", "gzip"),
		"JSON names":   post(jsonType, `{"requestId": "K", "totalAmount": {"units": "100"}}`),
		"proto names":  post(jsonType, `{"request_id": "K", "total_amount": {"units": 100}}`),
		"JSON in gRPC": post("application/grpc+json", frameMessage(0, `{"requestId": "K", "totalAmount": {"units": 100}}`)),
	} {
		found, err := m.Lookup(request, pointers)
		if expected := []canon.Found{{Text: "K", Count: 1, Scalar: true}, {Text: "100", Count: 1, Scalar: true}, {}, {}}; !slices.Equal(found, expected) {
			t.Errorf("%s: got %v, %v", name, found, err)
		}
		form := canonicalize(t, m, request)
		if strings.Contains(string(form.Bytes()), "K") {
			t.Errorf("%s: the key is in %s", name, form.Bytes())
		}
		form.Release()
	}
}

func TestInvalidGRPCBodies(t *testing.T) {
	nested := ""
	for range 100 {
		nested = string(protowire.AppendString([]byte{0x1a}, nested))
	}
	messageType := buildAllKindsType(t, "proto3")
	for _, c := range []struct {
		request  canon.Request
		expected string
	}{
		{post(grpcType, ""), "before a complete gRPC frame header"},
		{post(grpcType, "\x00\xff\xff\xff\xff\x08"), "declares 4294967295 bytes"},
		{post(grpcType, frameMessage(0x80, "")), "flags"},
		{post(grpcType, frameMessage(0, "")+frameMessage(0, "")), "only unary calls"},
		{post(grpcType, frameMessage(1, gzipped(""))), "grpc-encoding does not name"},
		{post(grpcType, frameMessage(1, "not gzip"), "grpc-encoding", "gzip"), "gzip stream is corrupt"},
		{post(grpcType, frameMessage(1, gzipped(strings.Repeat("\x08\x01", 1<<20))), "grpc-encoding", "gzip"), canon.ErrTooLarge.Error()},
		{newGRPCRequest(nested), "nesting is deeper than 64 levels"},
		{newGRPCRequest(strings.Repeat("\xf3\x01", 100_000)), "malformed"},
		{newGRPCRequest("\x12\x05a"), "malformed or truncated at byte 0"},
		{newGRPCRequest("\x22\x01\x80"), "malformed or truncated at byte 2"},
		{newGRPCRequest("\x10\x01"), "not of the method's request type: field 2 has wire type 0 instead of 2"},
		{newGRPCRequest("\x12\x01\xff\x12\x01a"), "string field 2 is not valid UTF-8"},
	} {
		// Fields that a map omits are validated too.
		for _, options := range []canon.Options{{}, include("/a"), {Exclude: []string{"/b", "/c", "/d"}}} {
			options.Message = messageType
			_, err := compile(t, options).Canonicalize(c.request)
			if _, isBodyError := errors.AsType[*canon.BodyError](err); !isBodyError && !errors.Is(err, canon.ErrTooLarge) || !strings.Contains(err.Error(), c.expected) {
				t.Errorf("%.40q: got %v, expected %s", c.request.Body, err, c.expected)
			}
		}
	}
}

func TestCompressedMessageIsNotCheap(t *testing.T) {
	if canon.Cheap(post(grpcType, frameMessage(1, gzipped("")), "grpc-encoding", "gzip")) || !canon.Cheap(newGRPCRequest("\x08\x01")) {
		t.Error("expected only the uncompressed message to be cheap")
	}
}

func TestWildcardsInRecursiveMessageAreLimited(t *testing.T) {
	_, err := canon.Compile(canon.Options{Message: buildAllKindsType(t, "proto3"), Exclude: []string{strings.Repeat("/*", 40) + "/a"}})
	if err == nil || !strings.Contains(err.Error(), "too many protobuf fields") {
		t.Errorf("got %v", err)
	}
}

func FuzzMessageSchema(f *testing.F) {
	for _, syntax := range []string{"proto2", "proto3"} {
		schema := compile(f, canon.Options{Message: buildAllKindsType(f, syntax), Exclude: []string{"/c/a"}}).Options().MessageSchema
		f.Add(schema, "\x1a\x02\x08\x01\x32\x05\x0a\x01a\x12\x00\x42\x00")
	}
	f.Fuzz(func(t *testing.T, schema []byte, message string) {
		m, err := canon.Compile(canon.Options{MessageSchema: schema, Exclude: []string{"/c/a"}})
		if err != nil {
			return
		}
		if form, err := m.Canonicalize(newGRPCRequest(message)); err == nil {
			defer form.Release()
			if changed := form.Changed(form.AppendFields(nil)); len(changed) > 0 {
				t.Errorf("a message differs from itself in %q", changed)
			}
		}
	})
}

package canon_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	_ "google.golang.org/protobuf/types/known/structpb" // The vectors use these types.
	_ "google.golang.org/protobuf/types/known/typepb"
	_ "google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/canon/internal/sample"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
)

const (
	jsonType      = "application/json"
	formType      = "application/x-www-form-urlencoded"
	multipartType = "multipart/form-data; boundary=x"
	// head is how the canonical form of every request from post starts.
	head = "POST|/p|"
)

// TestMain seeds the property tests. The flags of the same names override this.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// tester is what *testing.T, *testing.B and *rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// post builds a POST request. headers holds further names and values, alternating.
func post(contentType, body string, headers ...string) canon.Request {
	r := canon.Request{Method: "POST", Target: "/p", Body: []byte(body), Headers: httpmsg.Headers{{Name: "content-type", Value: contentType}}}
	for i := 0; i < len(headers); i += 2 {
		r.Headers = append(r.Headers, httpmsg.Field{Name: headers[i], Value: headers[i+1]})
	}
	return r
}

func newRequest(method, target string) canon.Request {
	return canon.Request{Method: method, Target: target}
}

func compile(t tester, o canon.Options) *canon.Map {
	t.Helper()
	m, err := canon.Compile(o)
	if err != nil {
		t.Fatalf("Compile(%+v): %v", o, err)
	}
	return m
}

func compileVersion(t tester, o canon.Options, version byte) *canon.Map {
	t.Helper()
	m, err := canon.CompileVersion(o, version)
	if err != nil {
		t.Fatalf("CompileVersion(%+v, %d): %v", o, version, err)
	}
	return m
}

func canonicalize(t tester, m *canon.Map, r canon.Request) *canon.Form {
	t.Helper()
	form, err := m.Canonicalize(r)
	if err != nil {
		t.Fatalf("Canonicalize(%.200q): %v", r.Body, err)
	}
	return form
}

func canonical(t tester, o canon.Options, r canon.Request) string {
	t.Helper()
	form := canonicalize(t, compile(t, o), r)
	defer form.Release()
	return string(form.Bytes())
}

func canonicalJSON(t tester, o canon.Options, body string) string {
	t.Helper()
	return strings.TrimPrefix(canonical(t, o, post(jsonType, body)), head)
}

func include(pointers ...string) canon.Options { return canon.Options{Include: pointers} }

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

// parts builds a body for multipartType. Each part starts with its Content-Disposition parameters.
func parts(each ...string) string {
	var out strings.Builder
	for _, part := range each {
		out.WriteString("--x\r\nContent-Disposition: form-data; " + part + "\r\n")
	}
	return out.String() + "--x--\r\n"
}

func readFile(t tester, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatalf("%v", err)
	}
	return data
}

// realisticBodies returns generated bodies, and the public ones if they are there.
func realisticBodies(t tester) []sample.Body {
	bodies := append(sample.Orders(), sample.Shapes(3000)...)
	if dir, present := testutil.PublicData("bodies"); present {
		paths, _ := filepath.Glob(filepath.Join(dir, "*.json"))
		for _, path := range paths {
			bodies = append(bodies, sample.Body{Name: filepath.Base(path), JSON: readFile(t, path)})
		}
	}
	return bodies
}

type vector struct {
	Name, Method, Target, Body string
	// Message is the full name of the message type.
	Message protoreflect.FullName
	// Form is 0 for a vector that applies to every canonical form.
	Form                    byte
	BodyBase64              []byte
	Map                     canon.Options
	Headers                 [][2]string
	Canonical, Fingerprint  string
	MatchedNothing, Refused bool
}

func (v vector) request() canon.Request {
	r := canon.Request{Method: v.Method, Target: v.Target, Body: append([]byte(v.Body), v.BodyBase64...)}
	for _, line := range v.Headers {
		r.Headers = append(r.Headers, httpmsg.Field{Name: line[0], Value: line[1]})
	}
	return r
}

func vectors(t tester) []vector {
	var file struct {
		Version int
		Vectors []vector
	}
	decoder := json.NewDecoder(bytes.NewReader(readFile(t, testutil.Root(), "docs", "fingerprint-vectors.json")))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&file); err != nil || file.Version != canon.Version || len(file.Vectors) == 0 {
		t.Fatalf("%d vectors of version %d: %v", len(file.Vectors), file.Version, err)
	}
	for i, v := range file.Vectors {
		if v.Message != "" {
			messageType, err := protoregistry.GlobalTypes.FindMessageByName(v.Message)
			if err != nil {
				t.Fatalf("%s: %v", v.Name, err)
			}
			file.Vectors[i].Map.Message = messageType.Descriptor()
		}
	}
	return file.Vectors
}

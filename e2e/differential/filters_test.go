package differential

import (
	"bytes"
	"compress/gzip"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"github.com/idemgate/idemgate/e2e/harness"
)

const filterType = "type.googleapis.com/envoy.extensions.filters.http."

func formatLuaFilter(code string) string {
	return `
- name: envoy.filters.http.lua
  typed_config:
    "@type": ` + filterType + `lua.v3.Lua
    default_source_code:
      inline_string: |
        function pause(handle) handle:httpCall("authorizer", {[":method"] = "GET", [":path"] = "/", [":authority"] = "a"}, nil, 60000) end
        ` + code
}

const authorizationFilter = `
- name: envoy.filters.http.ext_authz
  typed_config:
    "@type": ` + filterType + `ext_authz.v3.ExtAuthz
    allowed_headers: {patterns: [{exact: x-deny}]}
    http_service:
      server_uri: {uri: "http://authorizer", cluster: authorizer, timeout: 60s}
      authorization_response:
        allowed_upstream_headers: {patterns: [{exact: x-user}]}
        allowed_client_headers_on_success: {patterns: [{exact: x-quota}]}
`

const jwtKey = "a-signing-key-for-tests-0123456789"

var jwtFilter = `
- name: envoy.filters.http.jwt_authn
  typed_config:
    "@type": ` + filterType + `jwt_authn.v3.JwtAuthentication
    providers:
      test:
        local_jwks: {inline_string: '{"keys":[{"kty":"oct","alg":"HS256","k":"` + encodeBase64([]byte(jwtKey)) + `"}]}'}
        claim_to_headers: [{claim_name: sub, header_name: x-user}]
    rules: [{match: {prefix: /}, requires: {provider_name: test}}]
`

const compressorFilter = `
- name: envoy.filters.http.compressor
  typed_config:
    "@type": ` + filterType + `compressor.v3.Compressor
    compressor_library: {name: gzip, typed_config: {"@type": type.googleapis.com/envoy.extensions.compression.gzip.compressor.v3.Gzip}}
`

const decompressorFilter = `
- name: envoy.filters.http.decompressor
  typed_config:
    "@type": ` + filterType + `decompressor.v3.Decompressor
    decompressor_library: {name: gzip, typed_config: {"@type": type.googleapis.com/envoy.extensions.compression.gzip.decompressor.v3.Gzip}}
`

const bufferFilter = `
- name: envoy.filters.http.buffer
  typed_config: {"@type": ` + filterType + `buffer.v3.Buffer, max_request_bytes: 1000000}
`

func encodeBase64(data []byte) string { return base64.RawURLEncoding.EncodeToString(data) }

func signToken() string {
	text := encodeBase64([]byte(`{"alg":"HS256","typ":"JWT"}`)) + "." + encodeBase64([]byte(`{"sub":"alice"}`))
	mac := hmac.New(sha256.New, []byte(jwtKey))
	mac.Write([]byte(text))
	return "Bearer " + text + "." + encodeBase64(mac.Sum(nil))
}

func compressText(text string) string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(writer, text)
	writer.Close()
	return compressed.String()
}

// filterCase is a filter before idemgate.
type filterCase struct {
	name, filter string
	header       http.Header
	// deniedHeader, if set, replaces header in a request that the filter must reject with deniedStatus.
	deniedHeader http.Header
	deniedStatus int
	// breaksExtProc marks a filter that Envoy cannot combine with ext_proc, so that doctor rejects it there.
	breaksExtProc bool
	// encode transforms the request's body.
	encode func(string) string
	// handler replaces respondWithPayment.
	handler http.HandlerFunc
}

var filterCases = []filterCase{
	{name: "Lua pauses after reading chunks", breaksExtProc: true, filter: formatLuaFilter(`function envoy_on_request(h) for _ in h:bodyChunks() do end pause(h) end`)},
	{name: "Lua pauses between chunks", breaksExtProc: true, filter: formatLuaFilter(`function envoy_on_request(h) for _ in h:bodyChunks() do pause(h) end end`)},
	{name: "Lua pauses before the body", filter: formatLuaFilter(`function envoy_on_request(h) pause(h) h:headers():add("x-lua", "1") end`)},
	{name: "Lua rewrites the request", filter: formatLuaFilter(
		`function envoy_on_request(h) h:headers():replace(":path", "/v1/rewritten") local n = h:body():setBytes("[1,2]") h:headers():replace("content-length", n) end`)},
	{name: "Lua pauses in the response", filter: formatLuaFilter(`function envoy_on_response(h) h:headers():add("x-lua", "1") for _ in h:bodyChunks() do end pause(h) end`), breaksExtProc: true},
	{name: "Lua buffers the response", filter: formatLuaFilter(`function envoy_on_response(h) h:headers():add("x-size", h:body():length()) pause(h) end`)},
	{name: "buffer", filter: bufferFilter},
	{name: "ext_authz", filter: authorizationFilter, deniedHeader: http.Header{"X-Deny": {"1"}}, deniedStatus: 403},
	{name: "ext_authz with the body", filter: authorizationFilter + "    with_request_body: {max_request_bytes: 64, allow_partial_message: true}"},
	{name: "JWT", filter: jwtFilter, header: http.Header{"Authorization": {signToken()}}, deniedHeader: http.Header{}, deniedStatus: 401},
	{name: "compressor", filter: compressorFilter, header: http.Header{"Accept-Encoding": {"gzip"}}},
	{name: "decompressor of requests", breaksExtProc: true, filter: decompressorFilter, header: http.Header{"Content-Encoding": {"gzip"}}, encode: compressText},
	{name: "decompressor of responses", filter: decompressorFilter + "    request_direction_config: {common_config: {enabled: {default_value: false}}}", handler: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, compressText(`{"id":"pay_1"}`))
	}},
}

// largeBody takes many of Envoy's buffer slices, and is random so that it stays within the decompressor's ratio limit.
var largeBody = func() string {
	var text strings.Builder
	for text.Len() < 200<<10 {
		text.WriteString(rand.Text())
	}
	return `["` + text.String() + `"]`
}()

// newBodies returns the same kinds of request in the framings that filters treat differently.
func (c filterCase) newBodies() map[string]func() harness.Request {
	encode := func(text string) string {
		if c.encode != nil {
			return c.encode(text)
		}
		return text
	}
	small, large := encode(`{"amount":1200}`), encode(largeBody)
	return map[string]func() harness.Request{
		"small": func() harness.Request { return harness.Request{Header: c.header, Body: small} },
		"large": func() harness.Request { return harness.Request{Header: c.header, Body: large} },
		"chunked": func() harness.Request {
			return harness.Request{Header: c.header, Stream: iotest.OneByteReader(strings.NewReader(small))}
		},
	}
}

func startAuthorizer(t *testing.T) *harness.Service {
	authorizer := harness.NewService(t)
	authorizer.Otherwise(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-User", "alice")
		w.Header().Set("X-Quota", "9")
		if r.Header.Get("X-Deny") != "" {
			w.WriteHeader(http.StatusForbidden)
		}
	})
	return authorizer
}

func TestEarlierFilters(t *testing.T) {
	authorizer := startAuthorizer(t)
	runOnDeployments(t, func(t *testing.T, service *harness.Service, config harness.Config) {
		for _, c := range filterCases {
			t.Run(c.name, func(t *testing.T) {
				config.Before, config.Clusters = c.filter, harness.Cluster("authorizer", authorizer.Addr, harness.HTTP1)
				findings, mustFail := harness.Diagnose(t, config), c.breaksExtProc && config.Host == harness.ExtProc
				if (len(findings) > 0) != mustFail {
					t.Fatalf("doctor finds %v; expected a finding: %t", findings, mustFail)
				} else if mustFail {
					return
				}
				tg := target{gateway: harness.Start(t, config), services: []*harness.Service{service}, handler: c.handler}
				for _, protocol := range protocols {
					tg.client = harness.NewClient(t, protocol)
					for name, newRequest := range c.newBodies() {
						t.Run(name+"/"+string(protocol), func(t *testing.T) { c.check(t, tg, newRequest) })
					}
				}
			})
		}
	})
}

func (c filterCase) check(t *testing.T, tg target, newRequest func() harness.Request) {
	key := tg.expectNoDifference(t, newRequest, http.StatusCreated, compareDecodedBodies)
	if retry := tg.observe(t, newRequest, key); !retry.Response.Replayed() || retry.Runs[0] != 0 {
		t.Errorf("the retry ran %d times, and got %v", retry.Runs[0], retry.Response)
	}
	if c.deniedHeader == nil {
		return
	}
	newDenied := func() harness.Request {
		request := newRequest()
		request.Header = c.deniedHeader
		return request
	}
	if denied := tg.observe(t, newDenied, key); denied.Response.Status != c.deniedStatus {
		t.Errorf("a retry that the filter rejects got %v", denied.Response)
	}
	tg.expectNoDifference(t, newDenied, c.deniedStatus)
}

// compareDecodedBodies allows for a compressor whose output depends on the sizes of its input chunks.
var compareDecodedBodies = cmp.FilterPath(func(path cmp.Path) bool { return path.String() == "Response.Body" }, cmp.Comparer(func(a, b string) bool {
	return decompressText(a) == decompressText(b)
}))

func decompressText(text string) string {
	reader, err := gzip.NewReader(strings.NewReader(text))
	if err != nil {
		return text
	}
	decoded, err := io.ReadAll(reader)
	return fmt.Sprintf("gzip of %q (%v)", decoded, err)
}

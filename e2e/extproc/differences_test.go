package extproc_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
)

// hostDifference is a row of the table in docs/hosts.md: the expected result of observe on each host.
type hostDifference struct {
	module, duplex, buffered string
	observe                  func(r fixture, key string) string
}

func observeResponseHeader(name string, sent []string, body string) func(fixture, string) string {
	return func(r fixture, key string) string {
		r.upstream.On(key, func(w http.ResponseWriter, _ *http.Request) {
			w.Header()[name] = sent
			_, _ = io.WriteString(w, body)
		})
		return strings.Join(r.expectStatus(newPayment(key), 200).Header[name], "|")
	}
}

var differences = map[string]hostDifference{
	"body-with-no-type": {"", "", "text/plain", observeResponseHeader("Content-Type", nil, "x")},
	"type-with-no-body": {"a/b", "a/b", "", observeResponseHeader("Content-Type", []string{"a/b"}, "")},
	"envoy-header":      {"1", "", "", observeResponseHeader("X-Envoy-Other", []string{"1"}, "x")},
	"relayed-request-trailers": {"1", "1", "", func(r fixture, key string) string {
		r.expectStatus(harness.Request{Key: key, Account: "a", Stream: strings.NewReader("{}"), Trailer: http.Header{"Sum": {"1"}}}, 201)
		return r.upstream.Last(key).Trailer.Get("Sum")
	}},
	"many-headers": {"201", "500", "500", func(r fixture, key string) string {
		request := harness.Request{Path: "/forwarded", Key: key, Body: "{}", Header: http.Header{}}
		for i := range 90 {
			request.Header.Set(fmt.Sprint("X-", i), "1")
		}
		return fmt.Sprint(r.client.Send(r.t, r.Addr, request).Status)
	}},
	"trailers": {"1", "1", "", func(r fixture, key string) string {
		r.upstream.On(key, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Sum")
			_, _ = io.WriteString(w, "x")
			w.Header().Set("Sum", "1")
		})
		r.expectStatus(newPayment(key), 200)
		return r.expectStatus(newPayment(key), 200).Trailer.Get("Sum")
	}},
	"repeated-header":           {"a|b", "a|b", "a|b", observeResponseHeader("Link", []string{"a", "b"}, "x")},
	"repeated-header-of-stream": {"a|b", "a,b", "a|b", observeResponseHeader("Link", []string{"a", "b"}, strings.Repeat("x", 64<<10))},
	"cookies-of-stream":         {"a=1|b=2", "a=1|b=2", "a=1|b=2", observeResponseHeader("Set-Cookie", []string{"a=1", "b=2"}, strings.Repeat("x", 64<<10))},
}

func TestHostsDifferAsDocumented(t *testing.T) {
	t.Parallel()
	for column, c := range []harness.Config{
		{Host: harness.Module, Version: harness.Latest}, {Host: harness.ExtProc, Version: harness.Latest}, {Host: harness.ExtProc, Version: harness.OldestExtProc},
	} {
		c.Policy, c.Relay = allModesPolicy, harness.RelayToService
		r := startFixture(t, c.Version, c)
		r.client = harness.NewClient(t, harness.HTTP2)
		for name, row := range differences {
			if got, expected := row.observe(r, name), [...]string{row.module, row.duplex, row.buffered}[column]; got != expected {
				t.Errorf("%s on %s with %s: got %q, expected %q", name, c.Host, c.Version, got, expected)
			}
		}
	}
}

package e2e

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
)

// requestOption modifies a scenario's request.
type requestOption func(*harness.Request)

func combineOptions(options ...requestOption) requestOption {
	return func(r *harness.Request) {
		for _, requestOption := range options {
			requestOption(r)
		}
	}
}

func withBody(text string) requestOption    { return func(r *harness.Request) { r.Body = text } }
func withKey(text string) requestOption     { return func(r *harness.Request) { r.Key = text } }
func withAccount(name string) requestOption { return func(r *harness.Request) { r.Account = name } }
func withMethod(name string) requestOption  { return func(r *harness.Request) { r.Method = name } }
func withHost(name string) requestOption    { return func(r *harness.Request) { r.Host = name } }

// withTarget replaces the last segment of the path.
func withTarget(rest string) requestOption {
	return func(r *harness.Request) { r.Path = path.Dir(r.Path) + "/" + rest }
}

func withHeader(name string, values ...string) requestOption {
	return func(r *harness.Request) { r.Header[http.CanonicalHeaderKey(name)] = values }
}

func withTypedBody(mediaType, text string) requestOption {
	return combineOptions(withHeader("Content-Type", mediaType), withBody(text))
}
func withForm(text string) requestOption {
	return withTypedBody("application/x-www-form-urlencoded", text)
}

// withStream sends the body without Content-Length.
func withStream(from io.Reader) requestOption { return func(r *harness.Request) { r.Stream = from } }

// omitContentLength sends the current body without Content-Length.
func omitContentLength(r *harness.Request) { r.Stream = strings.NewReader(r.Body) }

// withTrailers sends the current body without Content-Length, followed by fields as trailers.
func withTrailers(fields http.Header) requestOption {
	return combineOptions(omitContentLength, func(r *harness.Request) { r.Trailer = fields })
}

// withPartialBody declares length and sends only prefix. The returned writer sends the remainder.
func withPartialBody(t testing.TB, prefix string, length int) (requestOption, *io.PipeWriter) {
	rest, writer := io.Pipe()
	t.Cleanup(func() { writer.Close() })
	return func(r *harness.Request) {
		r.Length = int64(length)
		r.Stream = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(strings.NewReader(prefix), rest), rest}
	}, writer
}

func withGzipBody(text string, level int) requestOption {
	var compressed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&compressed, level)
	_, _ = io.WriteString(w, text)
	w.Close()
	return combineOptions(withHeader("Content-Encoding", "gzip"), withBody(compressed.String()))
}

// spaceReader is an infinite stream of spaces.
type spaceReader struct{}

var spaceBlock = bytes.Repeat([]byte{' '}, 32<<10)

func (spaceReader) Read(p []byte) (int, error) { return copy(p, spaceBlock), nil }

// buildPaddedBody returns a JSON payment of exactly size bytes.
func buildPaddedBody(size int) string {
	const start, end = `{"amount":1200,"note":"`, `"}`
	return start + strings.Repeat("x", size-len(start)-len(end)) + end
}

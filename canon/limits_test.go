//go:build !race

// The race detector allocates, and makes sync.Pool drop items.

package canon_test

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/canon/internal/sample"
)

func TestRequestsDoNotAllocate(t *testing.T) {
	for _, c := range benchmarkCases(t, 14) {
		if c.allocates {
			continue
		}
		m, digest := compile(t, c.options), make([]byte, 0, 512)
		if count := testing.AllocsPerRun(50, func() { firstAttempt(t, m, c.request, digest) }); count > 0 {
			t.Errorf("%s: %v allocations", c.name, count)
		}
	}
}

// measureColdAllocation returns what work allocates, garbage included, when the pools are empty.
func measureColdAllocation(work func()) int {
	runtime.GC()
	runtime.GC()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestMemoryIsASmallMultipleOfTheBody(t *testing.T) {
	const size = 1 << 18
	requests := map[string]canon.Request{
		"form of bare names":  post(formType, strings.Repeat("a&", 20_000)+strings.Repeat("&", size)),
		"form of lists":       post(formType, strings.Repeat("a"+strings.Repeat("[]", 63)+"&", size/128)),
		"form of controls":    post(formType, "a="+strings.Repeat("\x01", size)),
		"parts with no names": post("multipart/mixed; boundary=x", strings.Repeat("--x\n\n", 20_000)+"--x--"+strings.Repeat(" ", size)),
		"query":               newRequest("POST", "/?"+strings.Repeat("a&", size/2)),
	}
	for _, body := range sample.Shapes(size) {
		requests[body.Name] = post(jsonType, string(body.JSON))
	}
	greedy := canon.Options{
		Include:   []string{"/data/*/*/" + strings.Repeat("n", 400), "/data/*/*/a", "/a"},
		Normalize: map[string]string{"/data/*": "set", "/data/*/*": "lowercase", "/a": "set"},
	}
	for name, r := range requests {
		for _, m := range []*canon.Map{compile(t, canon.Options{}), compile(t, greedy)} {
			var length int
			allocated := measureColdAllocation(func() {
				form := canonicalize(t, m, r)
				form.AppendFields(nil)
				length = len(form.Bytes())
			})
			input := len(r.Body) + len(r.Target)
			if length > 5*input || allocated > 20*max(input, length) {
				t.Errorf("%s: %d bytes became %d, and allocated %d", name, input, length, allocated)
			}
		}
	}
}

func TestOversizedInputsAreRejectedEarly(t *testing.T) {
	m := compile(t, canon.Options{})
	bomb := post(jsonType, strings.Repeat(gzipped(strings.Repeat(" ", 1<<20)), 1000), "content-encoding", "gzip")
	for reason, r := range map[string]canon.Request{
		"too large":        bomb,
		"20000 fields":     post(formType, strings.Repeat("a=1&", 1e6)),
		"fields or parts":  post("multipart/mixed; boundary=x", strings.Repeat("--x\n\n", 1e6)+"--x--"),
		"deeper than 64 l": post(jsonType, strings.Repeat("[", 1e6)),
	} {
		var err error
		allocated := measureColdAllocation(func() { _, err = m.Canonicalize(r) })
		if err == nil || !strings.Contains(err.Error(), reason) || allocated > 12<<20 {
			t.Errorf("expected %q, got %v after allocating %d bytes", reason, err, allocated)
		}
	}
}

func TestGzipLimitAndCorruption(t *testing.T) {
	m, body := compile(t, canon.Options{}), gzipped(`"`+strings.Repeat("a", 9998)+`"`)
	r := post(jsonType, body, "content-encoding", "gzip")
	r.Limit = 10_000
	canonicalize(t, m, r).Release()
	r.Limit--
	if _, err := m.Canonicalize(r); !errors.Is(err, canon.ErrTooLarge) {
		t.Errorf("one byte over the limit returns %v", err)
	}
	corrupt := []string{body + "x", body + "trailing text", body[:len(body)-8] + "\x00\x00\x00\x00" + body[len(body)-4:], `"not gzip at all"`}
	for length := 1; length < len(body); length++ {
		corrupt = append(corrupt, body[:length])
	}
	corrupt = append(corrupt, "\x1f\x8b\x08\x08\x00\x00\x00\x00\x00\x00name")
	for _, text := range corrupt {
		if _, err := m.Canonicalize(post(jsonType, text, "content-encoding", "gzip")); err == nil || !strings.Contains(err.Error(), "gzip") {
			t.Errorf("%q returns %v", text, err)
		}
	}
}

func TestSmallRequestsDoNotKeepLargeBuffersAlive(t *testing.T) {
	m, large := compile(t, canon.Options{}), "["+strings.Repeat(`{"a":1},`, 1<<20)+"1]"
	zipped := post(jsonType, gzipped(large), "content-encoding", "gzip")
	zipped.Limit = len(large)
	measureHeapAfterSmallRequests := func() int {
		for range 4 {
			canonicalize(t, m, post(jsonType, "1")).Release()
			runtime.GC()
		}
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for _, r := range []canon.Request{post(jsonType, large), zipped} {
		before := measureHeapAfterSmallRequests()
		canonicalize(t, m, r).Release()
		if grown := measureHeapAfterSmallRequests() - before; grown > 4<<20 {
			t.Errorf("%d bytes stay alive", grown)
		}
		runtime.KeepAlive(r)
	}
}

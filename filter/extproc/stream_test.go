package extproc

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"golang.org/x/time/rate"

	"github.com/idemgate/idemgate/internal/testutil"
)

func TestInvalidSequencesReturnError(t *testing.T) {
	p, _ := newProcessor(t)
	newOpenRequest := func() *message { return newRequestHeaders("/enforced", newKey(), false) }
	newCompleteRequest := func() *message { return newRequestHeaders("/enforced", newKey(), true) }
	ok := newResponseHeaders("200", "via_upstream", false)
	for name, test := range map[string]struct {
		messages []*message
		expected error
	}{
		"no message":           {nil, errUndecided},
		"no body":              {[]*message{newOpenRequest()}, errUndecided},
		"empty message":        {[]*message{{}}, errOutOfOrder},
		"body first":           {[]*message{newRequestBody("a", true)}, errOutOfOrder},
		"trailers first":       {[]*message{newRequestTrailers()}, errOutOfOrder},
		"headers twice":        {[]*message{newOpenRequest(), newOpenRequest()}, errOutOfOrder},
		"body after the end":   {[]*message{newCompleteRequest(), newRequestBody("a", true)}, errOutOfOrder},
		"response body early":  {[]*message{newCompleteRequest(), newResponseBody("a", true)}, errOutOfOrder},
		"two responses":        {[]*message{newCompleteRequest(), ok, ok}, errOutOfOrder},
		"no pseudo-headers":    {[]*message{{Request: &extprocv3.ProcessingRequest_RequestHeaders{}}}, errMalformed},
		"status is not a code": {[]*message{newCompleteRequest(), newResponseHeaders("OK", "via_upstream", true)}, errMalformed},
	} {
		if _, err := processMessages(p, test.messages...); !errors.Is(err, test.expected) {
			t.Errorf("%s: %v, expected %v", name, err, test.expected)
		}
	}
	expectNoLeak(t, p)
}

func TestPanicFailsOneStream(t *testing.T) {
	p, log := newProcessor(t)
	s := &fakeStream{ctx: t.Context(), messages: []*message{newRequestHeaders("/enforced", "k", false)}, onSend: func(*reply) error { panic("secret") }}
	if err := p.Process(s); !errors.Is(err, errPanic) {
		t.Errorf("got %v", err)
	}
	if log.count("recovered from a panic") != 1 || log.count("secret") != 0 || p.gate.OpenExchanges() != 0 {
		t.Errorf("%d exchanges are open; the log:\n%s", p.gate.OpenExchanges(), &log.text)
	}
	if s, err := processMessages(p, newRequestHeaders("/enforced", "k", true)); err != nil || s.immediateResponse() != nil {
		t.Errorf("the next stream got %v, %v", s.replies, err)
	}
}

// expectKeyReleased fails unless key can be claimed. It uses the waiting route, because a release is asynchronous.
func expectKeyReleased(t *testing.T, p *Processor, key string) {
	t.Helper()
	if s, err := processMessages(p, newRequestHeaders("/waiting", key, true)); err != nil || s.immediateResponse() != nil {
		t.Errorf("the key was not released: %v, %v", s.replies, err)
	}
}

func TestUndeliveredDecisionReleasesKey(t *testing.T) {
	p, _ := newProcessor(t)
	errClosed := errors.New("the stream is closed")
	s := &fakeStream{ctx: t.Context(), messages: []*message{newRequestHeaders("/waiting", "k", true)}, onSend: func(*reply) error { return errClosed }}
	if err := p.Process(s); !errors.Is(err, errClosed) {
		t.Fatalf("got %v", err)
	}
	expectKeyReleased(t, p, "k")
}

func TestTrailersWithoutBodyAreRejectedAndReleaseKey(t *testing.T) {
	p, _ := newProcessor(t)
	if s, err := processMessages(p, newRequestHeaders("/waiting", "k", false), newRequestTrailers()); err != nil || s.immediateResponse().GetStatus().GetCode() != 500 {
		t.Fatalf("got %v, %v", s.replies, err)
	}
	expectKeyReleased(t, p, "k")
}

func TestPartialBodyIsRejected(t *testing.T) {
	p, _ := newProcessor(t)
	for _, headers := range [][]string{nil, {"content-length", "9"}, {"content-length", "9", "trailer", "sum"}} {
		s, err := processMessages(p, newRequestHeaders("/enforced", newKey(), false, headers...), newRequestBody("part", false))
		if err != nil || s.immediateResponse().GetStatus().GetCode() != 413 {
			t.Errorf("with %v: %v, %v", headers, s.replies, err)
		}
	}
}

func TestResponseIsStoredBeforeLastChunkIsForwarded(t *testing.T) {
	p, _ := newProcessor(t)
	var retry *fakeStream
	first := &fakeStream{ctx: t.Context(), messages: []*message{
		newRequestHeaders("/enforced", "k", true),
		newResponseHeaders("201", "via_upstream", false, "content-length", "4"), newResponseBody("ab", false), newResponseBody("cd", false),
	}}
	first.onSend = func(r *reply) (err error) {
		if first.received == len(first.messages) && r.GetResponseBody() != nil {
			retry, err = processMessages(p, newRequestHeaders("/enforced", "k", true))
		}
		return err
	}
	if err := p.Process(first); err != nil {
		t.Fatal(err)
	}
	if immediateResponse := retry.immediateResponse(); immediateResponse.GetStatus().GetCode() != 201 || string(immediateResponse.GetBody()) != "abcd" {
		t.Errorf("the retry got %v", retry.replies)
	}
}

func TestLongWaitExtendsTimeoutAndEndsWithStream(t *testing.T) {
	p, _ := newProcessor(t)
	ctx, cancel := context.WithCancel(t.Context())
	var requested time.Duration
	duplicate := &fakeStream{ctx: ctx, messages: []*message{newRequestHeaders("/waiting", "k", true)}, onSend: func(r *reply) error {
		requested = r.GetOverrideMessageTimeout().AsDuration()
		cancel()
		return nil
	}}
	var err error
	first := &fakeStream{ctx: t.Context(), messages: duplicate.messages, onEnd: func() { err = p.Process(duplicate) }}
	if firstErr := p.Process(first); firstErr != nil || err == nil || requested <= 30*time.Second {
		t.Errorf("the first got %v; the duplicate requested a timeout of %v and got %v", firstErr, requested, err)
	}
}

func TestDefaultTimeoutIsReportedOnceAndUntilDisproved(t *testing.T) {
	p, log := newProcessor(t)
	cancelAfter := func(d time.Duration) { p.checker.observeHold(d, false) }
	cancelAfter(50 * time.Millisecond)
	cancelAfter(time.Second)
	if n := log.count("max_message_timeout"); n != 0 {
		t.Fatalf("%d reports of clients that disconnected", n)
	}
	cancelAfter(200 * time.Millisecond)
	cancelAfter(200 * time.Millisecond)
	p.checker.logLimiters[shortTimeout] = rate.Sometimes{Interval: logInterval}
	p.checker.observeHold(time.Second, true)
	cancelAfter(200 * time.Millisecond)
	if n := log.count("max_message_timeout"); n != 1 {
		t.Errorf("%d reports, expected 1", n)
	}
}

// decodeMessages builds one message per byte: three bits select its kind, one its end of stream, and four its content.
func decodeMessages(codes []byte, key string) (messages []*message) {
	for _, code := range codes {
		end, variant := code&8 != 0, int(code>>4)
		body := strings.Repeat("x", []int{0, 2, 4, 100}[variant%4])
		length := [][]string{nil, {"content-length", "4"}, {"trailer", "sum"}, {"content-length", "0"}}[variant/4]
		messages = append(messages, []*message{
			newRequestHeaders([]string{"/enforced", "/enforced", "/observed", "/other"}[variant%4], key, end, length...),
			newRequestBody(body, end), newRequestTrailers(),
			newResponseHeaders([]string{"201", "429", "417", "x"}[variant%4], "via_upstream", end, length...),
			newResponseHeaders("503", []string{"", "response_timeout", "no_healthy_upstream", "x"}[variant%4], end, length...),
			newResponseBody(body, end), newResponseTrailers(), {},
		}[code&7])
	}
	return messages
}

func checkSequence(t *testing.T, p *Processor, log *testLog, codes []byte) {
	p.checker.blockedPeers.Clear()
	s, err := processMessages(p, decodeMessages(codes, newKey())...)
	if log.count("panic") > 0 {
		t.Fatalf("%v: %s", codes, &log.text)
	}
	if pendingCount := s.received - len(s.replies); pendingCount < 0 || pendingCount > 1 {
		t.Fatalf("%v: %d messages got %d replies", codes, s.received, len(s.replies))
	}
	claimed := false
	for i, r := range s.replies {
		requested := s.messages[i].ProtoReflect().WhichOneof(s.messages[i].ProtoReflect().Descriptor().Oneofs().ByName("request"))
		returned := r.ProtoReflect().WhichOneof(r.ProtoReflect().Descriptor().Oneofs().ByName("response"))
		if requested.Name() != returned.Name() && (i < len(s.replies)-1 || s.immediateResponse() == nil) {
			t.Fatalf("%v: %s got the response %s", codes, requested.Name(), returned.Name())
		}
		claimed = claimed || strings.Contains(r.String(), "idempotency-record")
	}
	enforced := len(codes) > 0 && codes[0]&7 == 0 && (codes[0]>>4)%4 < 2
	if enforced && err == nil && !claimed && s.immediateResponse() == nil && s.messages[s.received-1].GetResponseHeaders() == nil {
		t.Fatalf("%v: the stream ended with OK and no decision", codes)
	}
}

func TestRandomSequences(t *testing.T) {
	p, log := newProcessor(t)
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		// Most messages are in protocol order; otherwise few sequences would get past the second message.
		var codes []byte
		for _, kind := range []byte{0, 1, 1, 2, 3, 5, 5, 6} {
			switch code := byte(random.Uint32()); random.IntN(10) {
			case 0:
				codes = append(codes, code)
			case 1, 2, 3:
			default:
				codes = append(codes, code&^7|kind)
			}
		}
		checkSequence(t, p, log, codes)
	}
	expectNoLeak(t, p)
}

// In full duplex, whatever Envoy is told to forward must be the body that it sent, whether the exchange kept all of it or not.
func TestDuplexForwardsBodyUnchanged(t *testing.T) {
	p, _ := newProcessor(t)
	random := rand.New(rand.NewPCG(3, 4))
	forwardedCount := 0
	for range 1000 {
		path := []string{"/enforced", "/partial", "/observed"}[random.IntN(3)]
		messages := []*message{withVersion(newRequestHeaders(path, newKey(), false, "content-type", "application/json"), 40, 2)}
		body, hasTrailers := `{"id":"`+newKey()+`","x":"`+strings.Repeat("x", random.IntN(80))+`"}`, random.IntN(2) == 0
		for rest := body; rest != ""; {
			size := random.IntN(len(rest) + 1)
			messages, rest = append(messages, newRequestBody(rest[:size], size == len(rest) && !hasTrailers)), rest[size:]
		}
		if hasTrailers {
			messages = append(messages, newRequestTrailers())
		}
		s, err := processMessages(p, messages...)
		testutil.Must(t, err)
		if s.replies[0] != duplexOverride || s.immediateResponse() != nil {
			continue
		}
		forwardedCount++
		forwarded, last := "", s.replies[len(s.replies)-1]
		for _, r := range s.replies[2:] {
			forwarded += string(r.GetRequestBody().GetResponse().GetBodyMutation().GetStreamedResponse().GetBody())
		}
		hasEnd := last.GetRequestTrailers() != nil || last.GetRequestBody().GetResponse().GetBodyMutation().GetStreamedResponse().GetEndOfStream()
		if s.replies[1].GetRequestHeaders() == nil || forwarded != body || !hasEnd {
			t.Fatalf("%s: sent %q, got %v", path, body, s.replies)
		}
	}
	if forwardedCount < 300 {
		t.Errorf("only %d requests were forwarded in full duplex", forwardedCount)
	}
	expectNoLeak(t, p)
}

func TestDuplexDependsOnVersion(t *testing.T) {
	p, _ := newProcessor(t)
	for version, expected := range map[[2]float64]bool{{37, 0}: false, {39, 9}: false, {40, 0}: false, {40, 1}: true, {41, 0}: true} {
		s, _ := processMessages(p, withVersion(newRequestHeaders("/enforced", newKey(), false), version[0], version[1]))
		if got := s.replies[0] == duplexOverride; got != expected {
			t.Errorf("Envoy 1.%v: full duplex is %t, expected %t", version, got, expected)
		}
	}
}

func TestBufferedBodyIsReservedBeforeItArrives(t *testing.T) {
	p, _ := newProcessor(t)
	measure := func(length string) (reserved int64) {
		s := &fakeStream{ctx: t.Context(), messages: []*message{newRequestHeaders("/enforced", "k", false, "content-length", length)}}
		s.onEnd = func() { reserved = p.gate.MemoryInUse() }
		_ = p.Process(s)
		expectNoLeak(t, p)
		return reserved
	}
	if difference := measure("60") - measure("10"); difference != 50 {
		t.Errorf("50 more bytes of body reserved %d more bytes", difference)
	}
}

func expectNoLeak(t *testing.T, p *Processor) {
	t.Helper()
	testutil.WaitUntil(t, "all memory and exchanges to be released", func() bool { return p.gate.MemoryInUse() == 0 && p.gate.OpenExchanges() == 0 })
}

func FuzzSequence(f *testing.F) {
	f.Add([]byte{0x00, 0x29, 0x43, 0x25, 0x0d})
	f.Add([]byte{0x20, 0x11, 0x03, 0x02, 0x15, 0x06})
	f.Add([]byte{0x80, 0x21, 0x02, 0x2c})
	p, log := newProcessor(f)
	f.Fuzz(func(t *testing.T, codes []byte) { checkSequence(t, p, log, codes) })
}

package extproc

import (
	"context"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/idemgate/idemgate/internal/app"
	"github.com/idemgate/idemgate/internal/settings"
)

// These tests send message sequences that Envoy never produces. The end-to-end tests cover those that it does.

const testSettings = `
store: {url: "memory://", timeout: 20s}
policies:
  - apiVersion: idemgate/v1
    name: test
    defaults: {scope: shared, maxRequestBytes: 64, maxResponseBytes: 64}
    routes:
      enforced: {match: POST /enforced}
      waiting: {match: POST /waiting, wait: 30s}
      partial: {match: POST /partial, enforcePercent: 50, keyFrom: {body: /id}}
      observed: {match: POST /observed, mode: observe}
`

type (
	message = extprocv3.ProcessingRequest
	reply   = extprocv3.ProcessingResponse
)

type testLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *testLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *testLog) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func newProcessor(t testing.TB) (*Processor, *testLog) {
	t.Helper()
	config, err := settings.Parse([]byte(testSettings))
	if err != nil {
		t.Fatal(err)
	}
	output := new(testLog)
	log := slog.New(slog.NewTextHandler(output, nil))
	instance, err := app.Start(config, log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { instance.Close() })
	return New(instance.Gate, log), output
}

// fakeStream is a gRPC stream that returns messages in order, and then io.EOF.
type fakeStream struct {
	grpc.ServerStream
	ctx      context.Context
	messages []*message
	// onSend may fail a reply. onEnd runs before the stream ends.
	onSend func(*reply) error
	onEnd  func()

	received int
	// replies excludes timeout overrides.
	replies []*reply
}

func (s *fakeStream) Context() context.Context { return s.ctx }

func (s *fakeStream) Recv() (*message, error) {
	if s.received == len(s.messages) {
		if s.onEnd != nil {
			s.onEnd()
		}
		return nil, io.EOF
	}
	s.received++
	return s.messages[s.received-1], nil
}

func (s *fakeStream) Send(r *reply) error {
	if s.onSend != nil {
		if err := s.onSend(r); err != nil {
			return err
		}
	}
	if r.OverrideMessageTimeout == nil {
		s.replies = append(s.replies, r)
	}
	return nil
}

// immediateResponse returns the immediate response that ended the stream, or nil.
func (s *fakeStream) immediateResponse() *extprocv3.ImmediateResponse {
	if len(s.replies) == 0 {
		return nil
	}
	return s.replies[len(s.replies)-1].GetImmediateResponse()
}

func processMessages(p *Processor, messages ...*message) (*fakeStream, error) {
	s := &fakeStream{ctx: context.Background(), messages: messages}
	return s, p.Process(s)
}

var keys atomic.Int64

func newKey() string { return strconv.FormatInt(keys.Add(1), 10) }

func newHeaderMap(pairs ...string) *corev3.HeaderMap {
	m := &corev3.HeaderMap{}
	for i := 0; i < len(pairs); i += 2 {
		m.Headers = append(m.Headers, &corev3.HeaderValue{Key: pairs[i], RawValue: []byte(pairs[i+1])})
	}
	return m
}

func newRequestHeaders(path, key string, end bool, extraHeaders ...string) *message {
	headers := newHeaderMap(append([]string{":method", "POST", ":authority", "a", ":path", path, "idempotency-key", key}, extraHeaders...)...)
	return withVersion(&message{
		Request: &extprocv3.ProcessingRequest_RequestHeaders{RequestHeaders: &extprocv3.HttpHeaders{Headers: headers, EndOfStream: end}},
		Attributes: map[string]*structpb.Struct{attributeSet: {Fields: map[string]*structpb.Value{
			"xds.cluster_name":      structpb.NewStringValue("service"),
			"has(xds.cluster_name)": structpb.NewBoolValue(true),
		}}},
	}, 39, 0)
}

// withVersion sets the version of Envoy in a request headers message.
func withVersion(m *message, minor, patch float64) *message {
	attributes := readAttributes(m)
	attributes[minorVersionAttribute], attributes[patchVersionAttribute] = structpb.NewNumberValue(minor), structpb.NewNumberValue(patch)
	return m
}

func newRequestBody(body string, end bool) *message {
	return &message{Request: &extprocv3.ProcessingRequest_RequestBody{RequestBody: &extprocv3.HttpBody{Body: []byte(body), EndOfStream: end}}}
}

func newRequestTrailers() *message {
	return &message{Request: &extprocv3.ProcessingRequest_RequestTrailers{}}
}

func newResponseHeaders(status, details string, end bool, extraHeaders ...string) *message {
	return &message{
		Request: &extprocv3.ProcessingRequest_ResponseHeaders{ResponseHeaders: &extprocv3.HttpHeaders{
			Headers: newHeaderMap(append([]string{":status", status}, extraHeaders...)...), EndOfStream: end,
		}},
		Attributes: map[string]*structpb.Struct{attributeSet: {Fields: map[string]*structpb.Value{
			"response.code_details":          structpb.NewStringValue(details),
			"upstream.request_attempt_count": structpb.NewNumberValue(1),
		}}},
	}
}

func newResponseBody(body string, end bool) *message {
	return &message{Request: &extprocv3.ProcessingRequest_ResponseBody{ResponseBody: &extprocv3.HttpBody{Body: []byte(body), EndOfStream: end}}}
}

func newResponseTrailers() *message {
	return &message{Request: &extprocv3.ProcessingRequest_ResponseTrailers{}}
}

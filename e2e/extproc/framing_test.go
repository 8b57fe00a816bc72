package extproc_test

import (
	"bytes"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// framing is one way to split a request into HTTP/2 frames.
type framing struct {
	// headers lists additional names and values, alternating.
	headers  []string
	data     []string
	trailers bool
	// relayed and forwarded are the statuses on an enforced route, if Envoy buffers the body. In full duplex, both are 201.
	relayed, forwarded int
}

var (
	contentLengthHeader = []string{"content-length", "2"}
	trailerHeader       = []string{"trailer", "sum"}

	framings = map[string]framing{
		"several DATA frames":                {nil, []string{"{", "", "}"}, false, 201, 201},
		"empty":                              {nil, []string{""}, false, 201, 201},
		"length 0":                           {[]string{"content-length", "0"}, []string{""}, false, 201, 201},
		"end after the length":               {contentLengthHeader, []string{"{}", ""}, false, 201, 201},
		"trailers after the length":          {contentLengthHeader, []string{"{}"}, true, 201, 201},
		"announced trailers":                 {trailerHeader, []string{"{", "}"}, true, 201, 201},
		"announced trailers that never come": {trailerHeader, []string{"{}"}, false, 201, 201},
		"announced trailers, empty":          {trailerHeader, []string{""}, true, 201, 201},
		"announced trailers alone":           {trailerHeader, nil, true, 201, 500},
		"unannounced trailers":               {nil, []string{"{}"}, true, 413, 413},
		"unannounced trailers alone":         {nil, nil, true, 201, 500},
	}
)

// The messages that Envoy sends depend on how much of the request it has received when the processor's header response
// arrives. No interleaving may stall a request or forward it unchecked.
func TestEveryFramingIsDecided(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{Policy: allModesPolicy, Relay: harness.RelayToService})
		for name, f := range framings {
			for path, expected := range map[string]int{"/v1/payments": f.relayed, "/forwarded": f.forwarded, "/observed": 201} {
				if supportsDuplex(version) {
					expected = 201
				}
				for initialCount := 1; initialCount <= len(f.encodeFrames("", "")); initialCount++ {
					key := strings.ReplaceAll(fmt.Sprint(name, path, initialCount), " ", "-")
					if got := r.sendFrames(f.encodeFrames(path, key), initialCount); got != expected {
						t.Errorf("%s got %d, expected %d", key, got, expected)
					}
					if received := r.upstream.Last(key); received != nil && path != "/observed" && received.Header.Get("Idempotency-Record") == "" {
						t.Errorf("%s reached the upstream unchecked", key)
					}
				}
			}
		}
	})
}

func (f framing) encodeFrames(path, key string) (frames [][]byte) {
	var wire, block bytes.Buffer
	framer, encoder := http2.NewFramer(&wire, nil), hpack.NewEncoder(&block)
	appendFrame := func(error) { // Writing to a buffer cannot fail.
		frames = append(frames, bytes.Clone(wire.Bytes()))
		wire.Reset()
	}
	writeHeaders := func(end bool, pairs ...string) {
		block.Reset()
		for i := 0; i < len(pairs); i += 2 {
			_ = encoder.WriteField(hpack.HeaderField{Name: pairs[i], Value: pairs[i+1]})
		}
		appendFrame(framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: end}))
	}
	wire.WriteString(http2.ClientPreface)
	_ = framer.WriteSettings()
	writeHeaders(false, append([]string{":method", "POST", ":scheme", "http", ":authority", "a", ":path", path, "idempotency-key", key, "x-account-id", "a"}, f.headers...)...)
	for i, data := range f.data {
		appendFrame(framer.WriteData(1, i == len(f.data)-1 && !f.trailers, []byte(data)))
	}
	if f.trailers {
		writeHeaders(true, "sum", "1")
	}
	return frames
}

// sendFrames sends the first initialCount frames in one write, and the others after the processor's response. It returns
// the status.
func (r fixture) sendFrames(frames [][]byte, initialCount int) int {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.Addr)
	testutil.Must(r.t, err)
	defer conn.Close()
	testutil.Must(r.t, conn.SetDeadline(time.Now().Add(testutil.WaitTimeout)))
	waitForMessage := r.watchProcessorMessages()
	_, err = conn.Write(bytes.Join(frames[:initialCount], nil))
	testutil.Must(r.t, err)
	if initialCount < len(frames) {
		waitForMessage()
		_, err = conn.Write(bytes.Join(frames[initialCount:], nil))
		testutil.Must(r.t, err)
	}
	framer := http2.NewFramer(nil, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	status := 0
	for {
		frame, err := framer.ReadFrame()
		testutil.Must(r.t, err)
		if headers, ok := frame.(*http2.MetaHeadersFrame); ok {
			status, _ = strconv.Atoi(headers.PseudoValue("status"))
		}
		if header := frame.Header(); header.StreamID == 1 && header.Flags.Has(http2.FlagDataEndStream) {
			return status
		}
	}
}

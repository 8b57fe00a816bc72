package simulation

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strconv"
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// upstreamResult is what happens to a request after the filter has sent it.
type upstreamResult string

const (
	responded         upstreamResult = "upstream responded"
	responseTruncated upstreamResult = "response was truncated"
	responseTooLarge  upstreamResult = "response was too large"
	releaseStatus     upstreamResult = "upstream returned a release status"
	declaredRelease   upstreamResult = "upstream returned Idempotency-Outcome: release"
	innerRejection    upstreamResult = "inner filter rejected"
	unreachable       upstreamResult = "upstream was unreachable"
	ambiguousStatus   upstreamResult = "upstream returned 503"
	reset             upstreamResult = "connection was reset"
	timedOut          upstreamResult = "upstream timed out"
	// hedged is one try that executed, and a second that could not connect.
	hedged upstreamResult = "Envoy tried twice"
)

// expectedState is what an attempt must leave in the store.
type expectedState uint8

const (
	anyState expectedState = iota
	responseStored
	recordReleased
)

// attempt is one request to the upstream, which never deduplicates.
type attempt struct {
	upstreamResult upstreamResult
	// executionCount is how many times the upstream executed the request.
	executionCount int
	latency        time.Duration
	// arrivalTime is when the resolver endpoint learns of the request.
	arrivalTime time.Duration
	response    httpmsg.Response
	// localReplyDetails is set if Envoy generated the response.
	localReplyDetails string
	attempts          int
}

func (sim *simulator) simulateUpstream(c *call, headers httpmsg.Headers, relayed bool) *attempt {
	s := &sim.scheduler
	sim.assertf(c.attempt == nil, atMostOnce, "%s was sent twice", c)
	sim.checkForwarded(c, headers)
	sim.attemptCount++
	r := &attempt{upstreamResult: responded, executionCount: 1, attempts: 1, latency: sim.drawLogUniform(100*time.Microsecond, 2*time.Second)}
	c.attempt = r
	if sim.drawBool(0.3) {
		r.latency = sim.drawUniform(sim.rules.timeout())
	}
	if relayed && !c.isFinalRetry && sim.drawBool(0.1) {
		r.latency = sim.rules.timeout() + sim.drawUniform(lease)
	}
	if !c.isFinalRetry && sim.drawBool(sim.faultRates.upstreamFaults) {
		r.upstreamResult = pickRandom(s, responseTruncated, responseTooLarge, releaseStatus, declaredRelease, innerRejection, unreachable, unreachable, ambiguousStatus, reset, reset, timedOut, hedged)
	}
	if r.upstreamResult == hedged && relayed || r.upstreamResult == innerRejection && c.forwarding != claimed {
		r.upstreamResult = reset
	}
	sim.countEvent(string(r.upstreamResult))
	r.arrivalTime = sim.now + sim.drawArrivalDelay(r)

	r.response = httpmsg.Response{Status: pickRandom(s, 201, 201, 201, 402, 409, 500), Body: fmt.Appendf(nil, "%s run %d", secret, sim.attemptCount), Headers: httpmsg.Headers{
		{Name: "location", Value: fmt.Sprintf("/%s/%d", secret, sim.attemptCount)}, {Name: "set-cookie", Value: secret},
	}}
	switch r.upstreamResult {
	case responded, responseTruncated:
		sim.varyResponse(r, c.acceptsGzip)
	case responseTooLarge:
		r.response.Body = append(r.response.Body, filler[:pickRandom(s, maxResponseBytes, maxResponseBytes, len(filler))]...)
	case releaseStatus:
		r.executionCount, r.response.Status = 0, pickRandom(s, 401, 429)
	case declaredRelease:
		r.executionCount, r.response.Headers = 0, append(r.response.Headers, httpmsg.Field{Name: httpmsg.HeaderOutcome, Value: "release"})
	case innerRejection:
		r.executionCount, r.response.Status = 0, pickRandom(s, 409, 503)
		r.response.Headers = append(r.response.Headers, httpmsg.Field{Name: httpmsg.HeaderRefused, Value: headers.Get(httpmsg.HeaderRecord)})
	case ambiguousStatus:
		r.response.Status = 503
	case unreachable:
		r.executionCount, r.response.Status = 0, 503
		r.localReplyDetails = pickRandom(s, "no_healthy_upstream", "upstream_reset_before_response_started{remote_connection_failure}")
	case reset:
		r.response.Status, r.localReplyDetails = 503, "upstream_reset_before_response_started{connection_termination}"
		if !relayed && c.forwarding == claimed && headers.Get(httpmsg.HeaderMaxRetries) != "0" || sim.injectedFault == upstreamResends {
			r.executionCount++
		}
	case timedOut:
		// 408 is on the release list, which does not apply to Envoy's local replies.
		r.response.Status, r.localReplyDetails = pickRandom(s, 504, 408), "response_timeout"
	case hedged:
		r.response.Status, r.localReplyDetails, r.attempts = 503, "upstream_reset_before_response_started{remote_connection_failure}", 2
	}
	if r.response.Trailers == nil && r.response.Status != 204 && sim.drawBool(0.6) {
		r.response.Headers = append(r.response.Headers, httpmsg.Field{Name: "content-length", Value: strconv.Itoa(len(r.response.Body))})
	}
	return r
}

func (sim *simulator) varyResponse(r *attempt, acceptsGzip bool) {
	switch response := &r.response; sim.random.IntN(10) {
	case 0:
		if r.upstreamResult == responded {
			response.Status, response.Body = 204, nil
		}
	case 1:
		response.Trailers = httpmsg.Headers{{Name: "grpc-message", Value: string(response.Body)}}
	case 2, 3:
		// The sizes are held whole, passed on in parts, and replayed in parts.
		response.Body = append(response.Body, filler[:pickRandom(&sim.scheduler, 12<<10, largeBodySize, 36<<10)]...)
	case 5:
		response.Status = pickRandom(&sim.scheduler, 429, 503)
		response.Headers = append(response.Headers, httpmsg.Field{Name: httpmsg.HeaderOutcome, Value: "store"})
	case 4:
		if acceptsGzip {
			response.Body = pickRandom(&sim.scheduler, gzipBodies...).encoded
			response.Headers = append(response.Headers, httpmsg.Field{Name: "content-encoding", Value: "gzip"})
		}
	}
}

// filler has no repeated part, so that a lost or repeated chunk changes a body.
var filler = func() (text []byte) {
	for i := 0; len(text) < 2*relayWindow; i++ {
		text = fmt.Appendf(text, "%d ", i)
	}
	return text
}()

type gzipBody struct{ decoded, encoded []byte }

// gzipBodies decode to one part and to several.
var gzipBodies = []gzipBody{compressBody(filler[:100]), compressBody(bytes.Repeat(filler[:1000], 70))}

func compressBody(decoded []byte) gzipBody {
	var encoded bytes.Buffer
	writer := gzip.NewWriter(&encoded)
	if _, err := writer.Write(decoded); err != nil || writer.Close() != nil {
		panic("gzip failed on a buffer")
	}
	return gzipBody{decoded, encoded.Bytes()}
}

// expectedState returns the record state required once the filter has seen the attempt's whole result.
func (r *attempt) expectedState() expectedState {
	switch {
	case r.upstreamResult == responded:
		return responseStored
	case r.executionCount == 0:
		return recordReleased
	}
	return anyState
}

package module

// #include "abi.h"
import "C"

import (
	"net/http"
	"strconv"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// maxBytesPerEvent bounds how long one streamed response occupies a worker.
const maxBytesPerEvent = 256 << 10

// deferResponse sends a replay after the event loop has read its other requests. Envoy then encodes
// their responses together, which is faster than alternating between its code and Go's for each request.
func (s *stream) deferResponse(response *filter.LocalResponse) {
	s.disableCallbacks(true)
	s.deferredResponse, s.context.streaming = response, true
	s.waker.arm(s.envoy)
	s.waker.Wake()
}

// continueResponse sends what is due of a deferred or streamed response.
func (s *stream) continueResponse() {
	if response := s.deferredResponse; response != nil {
		s.deferredResponse, s.context.streaming = nil, false
		s.sendResponse(response)
		return
	}
	s.streamBody()
}

// sendResponse sends an error as a local reply, which local_reply_config may rewrite, and an upstream's response as it is.
func (s *stream) sendResponse(response *filter.LocalResponse) {
	s.disableCallbacks(true)
	if !response.Verbatim {
		C.idemgate_send_error(s.envoy, C.uint32_t(response.Status), packFields(response.Headers), bytesToText(response.Body), toText(response.Details))
		return
	}
	length := len(response.Body)
	if response.Streamed {
		length, s.context.streaming = response.Length, true
		s.waker.arm(s.envoy)
	}
	framing := httpmsg.Headers{{Name: ":status", Value: strconv.Itoa(response.Status)}, {Name: "content-length", Value: strconv.Itoa(length)}}
	if length < 0 || len(response.Trailers) > 0 || response.Status == http.StatusNoContent || response.Status == http.StatusNotModified {
		framing = framing[:1]
	}
	end := !response.Streamed && len(response.Body) == 0 && len(response.Trailers) == 0
	C.idemgate_send_headers(s.envoy, packFields(framing, response.Headers), C.bool(end))
	if response.Streamed {
		s.streamBody()
	} else if !end {
		s.sendPart(filter.BodyPart{Data: response.Body, End: true, Trailers: response.Trailers})
	}
}

// streamBody sends parts until none is available or Envoy's buffers are full.
func (s *stream) streamBody() {
	for sentBytes := 0; s.context != nil && bool(s.context.streaming) && s.context.high_watermarks == 0; {
		if sentBytes >= maxBytesPerEvent {
			s.waker.Wake()
			return
		}
		switch part := s.exchange.ReadResponseBody(); {
		case part.Reset:
			s.resetStream()
		case len(part.Data) == 0 && !part.End:
			return
		default:
			s.context.streaming = C.bool(!part.End)
			sentBytes += len(part.Data)
			s.sendPart(part)
		}
	}
}

func (s *stream) sendPart(part filter.BodyPart) {
	hasTrailers := len(part.Trailers) > 0
	if s.context != nil && (len(part.Data) > 0 || !hasTrailers) {
		C.envoy_dynamic_module_callback_http_send_response_data(s.envoy, bytesToText(part.Data), C.bool(part.End && !hasTrailers))
	}
	if s.context != nil && hasTrailers {
		C.idemgate_send_trailers(s.envoy, packFields(part.Trailers))
	}
}

func (s *stream) resetStream() {
	s.context.streaming = false
	C.envoy_dynamic_module_callback_http_filter_reset_stream(s.envoy, C.LOCAL_RESET, toText("idemgate_ResponseCut"))
}

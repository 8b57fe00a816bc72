package extproc

import (
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// maxLocalResponseBytes is the largest body of a replay or a relayed response. Envoy applies no
// backpressure to a processor, so it may have to buffer all of it for a slow client.
const maxLocalResponseBytes = 16 << 20

// Envoy resets a streamed response when the processor's stream fails.
var (
	errResponseTruncated = status.Error(codes.DataLoss, "the upstream's response was truncated")
	errResponseTooLarge  = status.Error(codes.ResourceExhausted, "the upstream's response is over the 16 MiB that ext_proc can deliver")
)

// sendLocalResponse sends the client a response that Envoy did not get from the upstream, and ends the stream.
func (s *stream) sendLocalResponse(response *filter.LocalResponse) (err error) {
	s.finished = true
	switch {
	case response.Streamed && response.Length > maxLocalResponseBytes:
		response = filter.IncompleteResponse(s.protocol, response.Status, false, maxLocalResponseBytes)
	case response.Verbatim && s.isDuplex() && !s.needsSeparateHeaderLines(response):
		return s.streamResponse(response)
	case response.Streamed:
		if response, err = s.collectBody(response); err != nil {
			return err
		}
	}
	return s.send(immediateResponse(response))
}

// needsSeparateHeaderLines reports whether response is better sent as an immediate response, the
// only kind that can repeat a header. Unlike other headers, Set-Cookie lines cannot be joined.
func (s *stream) needsSeparateHeaderLines(response *filter.LocalResponse) bool {
	if s.protocol == filter.GRPC {
		return false
	}
	if _, cookieCount := response.Headers.Find("set-cookie"); cookieCount > 1 {
		return true
	}
	if response.Streamed || len(response.Trailers) > 0 {
		return false
	}
	seen := map[string]bool{}
	for _, field := range response.Headers {
		if seen[field.Name] {
			return true
		}
		seen[field.Name] = true
	}
	return false
}

// streamResponse sends response part by part, in place of the reply to the request headers.
func (s *stream) streamResponse(response *filter.LocalResponse) error {
	length := len(response.Body)
	if response.Streamed {
		length = response.Length
	}
	headers := append(make(httpmsg.Headers, 0, len(response.Headers)+2), httpmsg.Field{Name: ":status", Value: strconv.Itoa(response.Status)})
	if length >= 0 && len(response.Trailers) == 0 && response.Status != http.StatusNoContent && response.Status != http.StatusNotModified {
		headers = append(headers, httpmsg.Field{Name: "content-length", Value: strconv.Itoa(length)})
	}
	end := !response.Streamed && length == 0 && len(response.Trailers) == 0
	if err := s.send(streamedHeadersReply(append(headers, response.Headers...), end)); err != nil || end {
		return err
	}
	if !response.Streamed {
		return s.sendPart(filter.BodyPart{Data: response.Body, End: true, Trailers: response.Trailers})
	}
	for size := 0; ; {
		part, err := s.waitForPart()
		switch size += len(part.Data); {
		case err != nil:
			return err
		case part.Reset:
			return errResponseTruncated
		case size > maxLocalResponseBytes:
			return errResponseTooLarge
		}
		if err := s.sendPart(part); err != nil || part.End {
			return err
		}
	}
}

func (s *stream) sendPart(part filter.BodyPart) error {
	hasTrailers := len(part.Trailers) > 0
	if len(part.Data) > 0 || !hasTrailers {
		if err := s.send(streamedBodyReply(part.Data, part.End && !hasTrailers)); err != nil || !hasTrailers {
			return err
		}
	}
	return s.send(streamedTrailersReply(part.Trailers))
}

// collectBody reads a streamed response to its end, since an immediate response is one message.
func (s *stream) collectBody(head *filter.LocalResponse) (*filter.LocalResponse, error) {
	response := *head
	response.Body = make([]byte, 0, max(head.Length, 0))
	for {
		part, err := s.waitForPart()
		if err != nil {
			return nil, err
		}
		if part.Reset || len(response.Body)+len(part.Data) > maxLocalResponseBytes {
			return filter.IncompleteResponse(s.protocol, head.Status, part.Reset, maxLocalResponseBytes), nil
		}
		if response.Body = append(response.Body, part.Data...); part.End {
			return &response, nil
		}
	}
}

func (s *stream) waitForPart() (filter.BodyPart, error) {
	for {
		if part := s.exchange.ReadResponseBody(); len(part.Data) > 0 || part.End || part.Reset {
			return part, nil
		}
		if err := s.sleepUntilWake(maxExtension); err != nil {
			return filter.BodyPart{}, err
		}
	}
}

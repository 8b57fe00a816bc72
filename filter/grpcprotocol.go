package filter

import (
	"strings"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// Protocol is the application protocol of a request. It determines the format of the filter's errors.
type Protocol uint8

// The protocols. HTTP is any request that is none of the others.
const (
	HTTP Protocol = iota
	GRPC
	GRPCWeb
	// GRPCWebText is gRPC-Web with bodies in base64.
	GRPCWebText
	ConnectUnary
	ConnectStreaming
)

// DetectProtocol returns the protocol of a request with the given headers.
func DetectProtocol(headers httpmsg.Headers) Protocol {
	switch contentType := headers.Get("content-type"); {
	case hasMediaType(contentType, "application/grpc"):
		return GRPC
	case hasMediaType(contentType, "application/grpc-web"):
		return GRPCWeb
	case hasMediaType(contentType, "application/grpc-web-text"):
		return GRPCWebText
	case hasMediaType(contentType, "application/connect"):
		return ConnectStreaming
	case headers.Get("connect-protocol-version") != "":
		return ConnectUnary
	}
	return HTTP
}

// hasMediaType reports whether contentType is mediaType, with any suffix and parameters.
func hasMediaType(contentType, mediaType string) bool {
	size := len(mediaType)
	return len(contentType) >= size && strings.EqualFold(contentType[:size], mediaType) &&
		(len(contentType) == size || strings.IndexByte("+; \t", contentType[size]) >= 0)
}

// isDeadlineHeader reports whether name carries the client's deadline, which must not end a relayed attempt.
func isDeadlineHeader(name string) bool {
	return name == "grpc-timeout" || name == "connect-timeout-ms"
}

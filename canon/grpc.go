package canon

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// A gRPC frame starts with a flags byte and a 32-bit length.
const (
	frameHeaderSize = 5
	compressedFlag  = 1
)

// The protocols whose body is a gRPC frame.
const (
	grpcProtocol    = "grpc"
	grpcWebProtocol = "grpc-web"
)

// readProtobufType refines m for the media types of gRPC and protobuf.
func (m *mediaType) readProtobufType(hasSchema bool) {
	if m.name == "application/json" {
		return
	}
	base, codec, _ := strings.Cut(m.name, "+")
	switch {
	case strings.EqualFold(base, "application/grpc"):
		m.protocol = grpcProtocol
	case strings.EqualFold(base, "application/grpc-web"):
		m.protocol = grpcWebProtocol
	case !m.is("application/proto") && !m.is("application/protobuf") && !m.is("application/x-protobuf"):
		return
	}
	if codec != "" && !strings.EqualFold(codec, "proto") {
		return
	}
	if hasSchema {
		m.kind = protoKind
	} else if m.protocol != "" {
		m.name, m.parameters, m.charset = "application/proto", "", ""
	}
}

// isCompressedFrame reports whether the body of r may be a compressed gRPC message.
func isCompressedFrame(r *Request) bool {
	return len(r.Body) > 0 && r.Body[0] == compressedFlag && r.Headers.Get("grpc-encoding") != ""
}

// readFrame replaces b.content by the message of its only frame.
func (b *body) readFrame(headers httpmsg.Headers, limit int) error {
	frame := b.content
	if len(frame) < frameHeaderSize {
		return &BodyError{Offset: len(frame), Reason: "the body ends before a complete gRPC frame header"}
	}
	b.content = frame[frameHeaderSize:]
	switch length := int64(binary.BigEndian.Uint32(frame[1:])); {
	case frame[0] > compressedFlag:
		return &BodyError{Reason: "the gRPC frame's flags are neither 0 nor 1"}
	case length > int64(len(b.content)):
		return &BodyError{Offset: len(frame), Reason: fmt.Sprintf("the gRPC frame declares %d bytes, but is truncated", length)}
	case length < int64(len(b.content)):
		return &BodyError{Offset: frameHeaderSize + int(length), Reason: "only unary calls can be guarded, and more data follows the first gRPC message"}
	case frame[0] != compressedFlag:
		return nil
	}
	switch encoding, count := headers.Find("grpc-encoding"); {
	case count != 1 || encoding == "" || strings.EqualFold(encoding, "identity"):
		return &BodyError{Reason: "the gRPC message is compressed, but grpc-encoding does not name one algorithm"}
	case !strings.EqualFold(encoding, "gzip"):
		b.coding = unknownCoding
		return nil
	}
	var err error
	b.message, err = appendGunzipped(b.message[:0], b.content, limit)
	b.content = b.message
	return err
}

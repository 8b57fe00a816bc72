package cli

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// encodeGRPCBody converts a message in protobuf's JSON mapping to the body of a unary call. Empty text is the empty message.
func encodeGRPCBody(messageType protoreflect.MessageDescriptor, text []byte) ([]byte, error) {
	message := dynamicpb.NewMessage(messageType)
	if len(text) > 0 {
		if err := protojson.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), message); err != nil {
			return nil, fmt.Errorf("is not the JSON form of %s: %w; for a binary frame, pass -H 'Content-Type: application/grpc'", messageType.FullName(), err)
		}
	}
	encoded, err := proto.Marshal(message)
	// The frame's first byte says that it is not compressed.
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(encoded))), encoded...), err
}

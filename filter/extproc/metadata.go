package extproc

import (
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idemgate/idemgate/filter"
)

// Field numbers: of ProcessingResponse, of Struct and its entries, and of Value.
const (
	dynamicMetadataField = 8

	entriesField, nameField, valueField = 1, 1, 2

	stringField, structField = 3, 5
)

// setMetadata encodes the labels by hand. As a structpb.Struct, whose maps are marshalled by
// reflection, they cost more than fingerprinting a small body.
func setMetadata(reply *extprocv3.ProcessingResponse, labels *filter.Labels) {
	var inner, outer [scratchBytes]byte
	values := inner[:0]
	if labels.Fingerprint != "" {
		values = appendEntry(values, filter.MetadataFingerprint, stringField, labels.Fingerprint)
	}
	if labels.Outcome != "" {
		values = appendEntry(values, filter.MetadataOutcome, stringField, labels.Outcome)
	}
	namespaces := appendEntry(outer[:0], filter.MetadataNamespace, structField, values)
	reply.ProtoReflect().SetUnknown(appendField(make([]byte, 0, len(namespaces)+4), dynamicMetadataField, namespaces))
}

// scratchBytes is enough to keep the parts on the stack.
const scratchBytes = 160

// appendEntry appends one member of a Struct.
func appendEntry[T string | []byte](b []byte, name string, kind protowire.Number, content T) []byte {
	var value, entry [scratchBytes]byte
	return appendField(b, entriesField, appendField(appendField(entry[:0], nameField, name), valueField, appendField(value[:0], kind, content)))
}

func appendField[T string | []byte](b []byte, number protowire.Number, content T) []byte {
	b = protowire.AppendTag(b, number, protowire.BytesType)
	return append(protowire.AppendVarint(b, uint64(len(content))), content...)
}

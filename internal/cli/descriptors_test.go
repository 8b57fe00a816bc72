package cli

import (
	"encoding/hex"
	"os"

	"github.com/rogpeppe/go-internal/testscript"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// compileDescriptorSet is the script command "descriptors TEXT_FILE OUTPUT_FILE". It converts a
// FileDescriptorSet from the text format, and adds timestamp.proto.
func compileDescriptorSet(ts *testscript.TestScript, _ bool, args []string) {
	var set descriptorpb.FileDescriptorSet
	ts.Check(prototext.Unmarshal([]byte(ts.ReadFile(args[0])), &set))
	set.File = append(set.File, protodesc.ToFileDescriptorProto(timestamppb.File_google_protobuf_timestamp_proto))
	data, err := proto.Marshal(&set)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), data, 0o600))
}

// writeHexFile is the script command "unhex HEX OUTPUT_FILE".
func writeHexFile(ts *testscript.TestScript, _ bool, args []string) {
	data, err := hex.DecodeString(args[0])
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), data, 0o600))
}

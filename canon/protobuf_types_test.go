package canon_test

import (
	"encoding/binary"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/idemgate/idemgate/canon"
)

const grpcType = "application/grpc"

// buildMessageType returns the first of the given messages. Each is its name and then its fields, separated by
// semicolons. A field is "[repeated|optional|oneof|group|map KEY] TYPE NAME NUMBER".
func buildMessageType(t tester, syntax string, messages ...string) protoreflect.MessageDescriptor {
	t.Helper()
	file := &descriptorpb.FileDescriptorProto{Name: new("test.proto"), Syntax: &syntax}
	for _, text := range messages {
		declarations := strings.Split(text, ";")
		message := &descriptorpb.DescriptorProto{Name: &declarations[0]}
		for _, declaration := range declarations[1:] {
			addField(message, strings.Fields(declaration), syntax)
		}
		file.MessageType = append(file.MessageType, message)
	}
	descriptor, err := protodesc.NewFile(file, nil)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return descriptor.Messages().Get(0)
}

func newField(typeName, name string, number int) *descriptorpb.FieldDescriptorProto {
	field := &descriptorpb.FieldDescriptorProto{Name: &name, Number: new(int32(number)), Label: descriptorpb.FieldDescriptorProto_LABEL_OPTIONAL.Enum()}
	if kind, isScalar := descriptorpb.FieldDescriptorProto_Type_value["TYPE_"+strings.ToUpper(typeName)]; isScalar {
		field.Type = new(descriptorpb.FieldDescriptorProto_Type(kind))
	} else {
		field.Type, field.TypeName = descriptorpb.FieldDescriptorProto_TYPE_MESSAGE.Enum(), new("."+typeName)
	}
	return field
}

func addField(message *descriptorpb.DescriptorProto, words []string, syntax string) {
	typeName, name := words[len(words)-3], words[len(words)-2]
	number, _ := strconv.Atoi(words[len(words)-1])
	field, title := newField(typeName, name, number), strings.ToUpper(name[:1])+name[1:]
	addNestedType := func(nested *descriptorpb.DescriptorProto) {
		message.NestedType, field.TypeName = append(message.NestedType, nested), new("."+message.GetName()+"."+nested.GetName())
	}
	switch words[0] {
	case "repeated":
		field.Label = descriptorpb.FieldDescriptorProto_LABEL_REPEATED.Enum()
	case "map":
		field.Label, field.Type = descriptorpb.FieldDescriptorProto_LABEL_REPEATED.Enum(), descriptorpb.FieldDescriptorProto_TYPE_MESSAGE.Enum()
		addNestedType(&descriptorpb.DescriptorProto{
			Name: new(title + "Entry"), Options: &descriptorpb.MessageOptions{MapEntry: new(true)},
			Field: []*descriptorpb.FieldDescriptorProto{newField(words[1], "key", 1), newField(typeName, "value", 2)},
		})
	case "group":
		field.Type = descriptorpb.FieldDescriptorProto_TYPE_GROUP.Enum()
		addNestedType(&descriptorpb.DescriptorProto{Name: &title, Field: []*descriptorpb.FieldDescriptorProto{newField(typeName, "value", 1)}})
	case "oneof":
		message.OneofDecl, field.OneofIndex = []*descriptorpb.OneofDescriptorProto{{Name: new("choice")}}, new(int32(0))
	case "optional":
		if syntax == "proto3" {
			field.Proto3Optional, field.OneofIndex = new(true), new(int32(len(message.OneofDecl)))
			message.OneofDecl = append(message.OneofDecl, &descriptorpb.OneofDescriptorProto{Name: new("_" + name)})
		}
	}
	message.Field = append(message.Field, field)
}

// buildAllKindsType returns a recursive message with every kind of field.
func buildAllKindsType(t tester, syntax string) protoreflect.MessageDescriptor {
	text := "All; int32 a 1; string b 2; All c 3; repeated sint32 d 4; repeated All e 5; map string All f 6; map sint32 double g 7;" +
		"oneof All h 8; oneof string i 9; oneof bool j 10; optional uint32 k 11; bytes l 12; repeated fixed32 m 13; float n 14; double o 15;" +
		"int64 p 16; uint64 q 17; sint64 r 18; sfixed32 s 19; sfixed64 t 20; fixed64 u 21; bool v 22; repeated string w 23; map bool string x 200"
	if syntax == "proto2" {
		text += "; group All y 24"
	}
	return buildMessageType(t, syntax, text)
}

func buildPaymentType(t tester, extraFields string) protoreflect.MessageDescriptor {
	return buildMessageType(t, "proto3",
		"Payment; string request_id 1; Money total_amount 2; repeated Item items 3; map string string labels 4; int64 sent_at 5"+extraFields,
		"Money; int64 units 1; string currency_code 2",
		"Item; string sku 1; int32 quantity 2; string note 3")
}

// marshalText converts a message from the protobuf text format to the wire format.
func marshalText(t tester, messageType protoreflect.MessageDescriptor, text string) string {
	t.Helper()
	message := dynamicpb.NewMessage(messageType)
	if err := prototext.Unmarshal([]byte(text), message); err != nil {
		t.Fatalf("%v", err)
	}
	data, err := proto.Marshal(message)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return string(data)
}

func frameMessage(flags byte, message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message)))) + message
}

func newGRPCRequest(message string) canon.Request { return post(grpcType, frameMessage(0, message)) }

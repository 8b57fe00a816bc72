package policytest

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
)

// DescriptorSet returns a FileDescriptorSet of the service shop.Payments, with the unary method Create and the
// streaming method Watch. Their message has one string field, fieldName.
func DescriptorSet(fieldName string) []byte {
	messageName := new(".shop.Request")
	data, err := proto.Marshal(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{{
		Name: new("shop.proto"), Package: new("shop"), Syntax: new("proto3"),
		MessageType: []*descriptorpb.DescriptorProto{{Name: new("Request"), Field: []*descriptorpb.FieldDescriptorProto{{
			Name: &fieldName, Number: new(int32(1)), Type: descriptorpb.FieldDescriptorProto_TYPE_STRING.Enum(),
		}}}},
		Service: []*descriptorpb.ServiceDescriptorProto{{Name: new("Payments"), Method: []*descriptorpb.MethodDescriptorProto{
			{Name: new("Create"), InputType: messageName, OutputType: messageName},
			{Name: new("Watch"), InputType: messageName, OutputType: messageName, ServerStreaming: new(true)},
		}}},
	}}})
	if err != nil {
		panic(err)
	}
	return data
}

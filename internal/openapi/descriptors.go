package openapi

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/idemgate/idemgate/internal/strict"
)

const (
	grpcMediaType     = "application/grpc"
	descriptorSetHint = "write one with protoc --include_imports --descriptor_set_out=FILE, or buf build -o FILE"
)

var (
	// readMethodName matches the standard read methods of AIP-131, AIP-132 and AIP-231.
	readMethodName = regexp.MustCompile(`^(Get|List|BatchGet|Search)([A-Z]|$)`)
	// compoundMethodName matches a name such as GetOrCreateAccount.
	compoundMethodName = regexp.MustCompile(`[a-z](Or|And)[A-Z]`)
)

// ReadDescriptorSet reads a binary FileDescriptorSet. name identifies it in errors.
func ReadDescriptorSet(r io.Reader, name string) (*Spec, error) {
	data, err := readLimited(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(data, &set); err != nil || len(set.GetFile()) == 0 {
		return nil, fmt.Errorf("%s: is not a binary FileDescriptorSet; %s", name, descriptorSetHint)
	}
	files, err := protodesc.NewFiles(&set)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; %s", name, err, descriptorSetHint)
	}
	isImported := map[string]bool{}
	for file := range files.RangeFiles {
		for i := range file.Imports().Len() {
			isImported[file.Imports().Get(i).Path()] = true
		}
	}
	spec, messages := &Spec{descriptorSet: data}, messageSchemas{}
	for file := range files.RangeFiles {
		// Services such as google.longrunning.Operations are imported for their messages.
		if isImported[file.Path()] && strings.HasPrefix(file.Path(), "google/") {
			continue
		}
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				spec.operations = append(spec.operations, newRPCOperation(methods.Get(j), messages))
			}
		}
	}
	if len(spec.operations) == 0 {
		return nil, fmt.Errorf("%s: describes no service with a method", name)
	}
	sortOperations(spec.operations)
	spec.title = string(spec.operations[0].rpc.Parent().Name())
	return spec, nil
}

// FindRPC returns the unary method with the path /package.Service/Method.
func (s *Spec) FindRPC(path string) (protoreflect.MethodDescriptor, error) {
	var paths []string
	for _, o := range s.operations {
		if o.rpc == nil || o.isStreaming() {
			continue
		}
		if paths = append(paths, o.paths[0].String()); paths[len(paths)-1] == path {
			return o.rpc, nil
		}
	}
	return nil, fmt.Errorf("the descriptor set has no unary method %s; it has %s", strict.Quote(path), List(paths))
}

func (o *operation) isStreaming() bool {
	return o.rpc != nil && (o.rpc.IsStreamingClient() || o.rpc.IsStreamingServer())
}

func newRPCOperation(method protoreflect.MethodDescriptor, messages messageSchemas) *operation {
	name, request := string(method.Name()), messages.convertMessage(method.Input())
	o := &operation{
		method: http.MethodPost, id: name, rpc: method, paths: []template{{string(method.Parent().FullName()), name}},
		mediaTypes: []mediaType{{grpcMediaType, request}}, body: shape{request},
	}
	options, _ := method.Options().(*descriptorpb.MethodOptions)
	switch level := options.GetIdempotencyLevel(); {
	case o.isStreaming():
		o.skipReason = "it is a streaming method, which cannot be guarded"
	case level == descriptorpb.MethodOptions_NO_SIDE_EFFECTS,
		level == descriptorpb.MethodOptions_IDEMPOTENT && len(o.listKeySources()) == 0:
		o.skipReason = "its idempotency_level is " + level.String()
	case readMethodName.MatchString(name) && !compoundMethodName.MatchString(name):
		o.skipReason = "its name indicates a read"
	}
	return o
}

// messageSchemas converts each message once, since messages may be recursive.
type messageSchemas map[protoreflect.FullName]*schema

func (m messageSchemas) convertMessage(message protoreflect.MessageDescriptor) *schema {
	s, known := m[message.FullName()]
	if known {
		return s
	}
	s = &schema{types: []string{"object"}, isClosed: true, properties: map[string]*schema{}, aliases: map[string]*schema{}}
	m[message.FullName()] = s
	if message.FullName() == "google.protobuf.Timestamp" {
		s.format = "date-time"
	}
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		var member *schema
		switch {
		case field.IsMap():
			member = &schema{types: []string{"object"}, otherProperties: []*schema{m.convertValue(field.MapValue())}}
		case field.IsList():
			member = &schema{types: []string{"array"}, elements: []*schema{m.convertValue(field)}}
		default:
			member = m.convertValue(field)
		}
		s.properties[string(field.Name())], s.aliases[field.JSONName()] = member, member
	}
	return s
}

func (m messageSchemas) convertValue(field protoreflect.FieldDescriptor) *schema {
	if field.Message() != nil {
		return m.convertMessage(field.Message())
	}
	return &schema{types: []string{field.Kind().String()}}
}

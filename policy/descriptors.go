package policy

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/idemgate/idemgate/internal/strict"
)

const descriptorSetHint = "write one with protoc --include_imports --descriptor_set_out=FILE, or buf build -o FILE"

// FileReader returns the content of the file that the policy file policyName refers to as path.
type FileReader func(policyName, path string) ([]byte, error)

func (r *documentReader) readDescriptorSet(value strict.Value) {
	text, ok := value.Text()
	if !ok {
		return
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(text), ""), "="))
	if err != nil {
		value.Errorf("expected a FileDescriptorSet in base64: %v", err)
		return
	}
	r.decodeDescriptorSet(value, data)
}

func (r *documentReader) readDescriptorSetFile(value strict.Value) {
	switch path, ok := value.Text(); {
	case !ok:
	case r.descriptors != nil:
		value.Errorf("descriptorSet is also set; remove one of the two")
	case r.readFile == nil:
		value.Errorf("only a policy that is read from a file can refer to another file; put the base64 of %s in descriptorSet", strict.Quote(path))
	default:
		if data, err := r.readFile(value.Position().File, path); err != nil {
			value.Errorf("%v", err)
		} else {
			r.decodeDescriptorSet(value, data)
		}
	}
}

func (r *documentReader) decodeDescriptorSet(value strict.Value, data []byte) {
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(data, &set); err != nil || len(set.GetFile()) == 0 {
		value.Errorf("is not a binary FileDescriptorSet; %s", descriptorSetHint)
		return
	}
	var err error
	if r.descriptors, err = protodesc.NewFiles(&set); err != nil {
		value.Errorf("%v; %s", err, descriptorSetHint)
	}
}

// findService returns the service that the first segment of p names, or nil.
func (p *Pattern) findService(descriptors *protoregistry.Files) protoreflect.ServiceDescriptor {
	if descriptors == nil || len(p.Segments) == 0 || p.Method != "" && p.Method != http.MethodPost {
		return nil
	}
	descriptor, _ := descriptors.FindDescriptorByName(protoreflect.FullName(p.Segments[0]))
	service, _ := descriptor.(protoreflect.ServiceDescriptor)
	return service
}

// bindRPC sets RPC if the route's path is /package.Service/Method.
func (d *routeBuilder) bindRPC(descriptors *protoregistry.Files) {
	p := &d.pattern
	service := p.findService(descriptors)
	if service == nil || len(p.Segments) != 2 || p.Segments[1] == Wildcard || p.Open || d.Mode == Off {
		return
	}
	methods := service.Methods()
	switch method := methods.ByName(protoreflect.Name(p.Segments[1])); {
	case method == nil:
		names := make([]string, methods.Len())
		for i := range names {
			names[i] = string(methods.Get(i).Name())
		}
		d.explicit("match").Errorf("service %s has no method %s; %s", service.FullName(), strict.Quote(p.Segments[1]), strict.Hint(p.Segments[1], names))
	case method.IsStreamingClient() || method.IsStreamingServer():
		d.explicit("match").Errorf("%s is a streaming method, and only unary methods can be guarded; remove the route, or set mode: off", method.FullName())
	default:
		d.RPC = method
	}
}

// checkFieldNames reports the pointers that match no field of the request message. A default may apply to only some
// methods, so an inherited pointer is checked only if the route cannot identify a request without it.
func (d *routeBuilder) checkFieldNames(e *entry) {
	check := func(setting string, isEssential bool, references []FieldReference) {
		if !isEssential && !d.routeValues.Get(setting).Present() {
			return
		}
		for _, reference := range references {
			if reference.Setting == "headers" || reference.Setting == "ignoreQuery" {
				continue
			}
			if err := e.Fingerprint.Map.CheckPointer(reference.Text); err != nil {
				d.explicit(setting).ErrorAt(reference.Position, "%s %v", strict.Quote(reference.Text), err)
			}
		}
	}
	for _, reference := range e.listFieldReferences() {
		switch setting := reference.Setting; setting {
		case "scope", "keyFrom", "correlate":
			check(setting, setting == "scope" || setting == "keyFrom" && len(e.KeyFrom) == 1, []FieldReference{reference})
		}
	}
	check("fingerprint", false, d.fingerprint.references)
	if d.candidate != nil {
		check("candidate", false, d.candidate.references)
	}
}

// bindPointers resolves the field names of the route's body sources.
func (r *Route) bindPointers() {
	bind := func(source *Source) {
		if source.Kind == BodySource {
			source.Pointer = r.Fingerprint.Map.Bind(source.Pointer)
		}
	}
	// Routes share the scope that they inherit.
	r.Scope = slices.Clone(r.Scope)
	for _, sources := range [][]Source{r.Scope, r.KeyFrom} {
		for i := range sources {
			bind(&sources[i])
		}
	}
	for i := range r.Correlate {
		bind(&r.Correlate[i].Source)
	}
}

package platform

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
)

// ConflictError reports that another resource applies to a policy's target.
type ConflictError struct {
	Target api.TargetRef
	// Kind and Name identify the other resource.
	Kind, Name string
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("spec.targetRefs: %s is already a target of %s %s", e.Target, e.Kind, e.Name)
}

// CheckPolicyConflicts returns a *ConflictError if another policy, for which takesPrecedence is true, shares a target with source.
func CheckPolicyConflicts(ctx context.Context, reader client.Reader, source *Policy, takesPrecedence func(*api.IdempotencyPolicy) bool) error {
	var list api.IdempotencyPolicyList
	if err := reader.List(ctx, &list, client.InNamespace(source.Resource.Namespace)); err != nil {
		return err
	}
	for i := range list.Items {
		other := &list.Items[i]
		if other.Name == source.Resource.Name || !takesPrecedence(other) {
			continue
		}
		for _, target := range other.GetTargets() {
			if slices.Contains(source.TargetRefs, target) {
				return &ConflictError{target, "IdempotencyPolicy", other.Name}
			}
		}
	}
	return nil
}

// CheckExtensionConflicts returns a *ConflictError if an EnvoyExtensionPolicy that the controller did not write,
// other than the one named ignoredName, can apply to a route of source.
func CheckExtensionConflicts(ctx context.Context, reader client.Reader, source *Policy, ignoredName string) error {
	if !source.IsGateway {
		return nil
	}
	list := api.NewList(api.ExtensionPolicyKind)
	if err := reader.List(ctx, list, client.InNamespace(source.Resource.Namespace)); err != nil {
		return err
	}
	for i := range list.Items {
		object := &list.Items[i]
		if object.GetName() == ignoredName || object.GetLabels()[api.PolicyLabel] == source.Resource.Name {
			continue
		}
		extension, err := ParseExtension(object)
		if err != nil {
			return err
		}
		if index := slices.IndexFunc(source.TargetRefs, extension.CanApplyTo); index >= 0 {
			return &ConflictError{source.TargetRefs[index], api.ExtensionPolicyKind.Kind, object.GetName()}
		}
	}
	return nil
}

// Extension holds the fields of an EnvoyExtensionPolicy's spec that can affect the filter.
type Extension struct {
	TargetRef       api.TargetRef
	TargetRefs      []api.TargetRef
	TargetSelectors []struct{ Kind string }
	DynamicModule   []struct{ Name string }
}

// ParseExtension reads an EnvoyExtensionPolicy.
func ParseExtension(object *unstructured.Unstructured) (*Extension, error) {
	data, err := json.Marshal(object.Object["spec"])
	if err != nil {
		return nil, err
	}
	extension := &Extension{}
	return extension, json.Unmarshal(data, extension)
}

// CanApplyTo reports whether e names route or one of its rules, or has a selector for its kind. The selector's
// labels are ignored, because a route's labels can change without admission.
func (e *Extension) CanApplyTo(route api.TargetRef) bool {
	namesRoute := func(target api.TargetRef) bool { return target.Kind == route.Kind && target.Name == route.Name }
	return namesRoute(e.TargetRef) || slices.ContainsFunc(e.TargetRefs, namesRoute) || slices.Contains(e.TargetSelectors, struct{ Kind string }{route.Kind})
}

// CheckBypass returns an error if service sends requests to the service's container instead of its sidecar.
func (p *Platform) CheckBypass(source *Policy, service *corev1.Service) error {
	for _, port := range service.Spec.Ports {
		if port.Protocol == corev1.ProtocolTCP && port.TargetPort == intstr.FromInt32(source.Port) {
			return fmt.Errorf("targetPort %d of Service %s bypasses the sidecar: use the name of the container's port, or the sidecar's port %d",
				source.Port, service.Name, p.Defaults.Sidecar.Port)
		}
	}
	return nil
}

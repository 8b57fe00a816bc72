package platform

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/policy"
)

// Requirement is a valid IdempotencyRequirement.
type Requirement struct {
	*policy.Requirement
	Selector labels.Selector
}

// ParseRequirement validates a resource's spec.
func ParseRequirement(resource *api.IdempotencyRequirement) (*Requirement, error) {
	manifest := fmt.Appendf(nil, `{"apiVersion": %q, "kind": %q, "metadata": {"name": %q}, "spec": %s}`,
		policy.RequirementAPIVersion, policy.RequirementKind, resource.Name, resource.Spec)
	parsed, err := policy.ParseRequirements(resource.Name, manifest)
	if err != nil {
		return nil, formatLoadError(err, "")
	}
	var spec struct{ NamespaceSelector json.RawMessage }
	if err := json.Unmarshal(resource.Spec, &spec); err != nil {
		return nil, err
	}
	// Ignoring a misspelled field would select every namespace.
	var selector metav1.LabelSelector
	if err := yaml.UnmarshalStrict(spec.NamespaceSelector, &selector); err != nil {
		return nil, fmt.Errorf("spec.namespaceSelector: %w", err)
	}
	result := &Requirement{Requirement: parsed[0]}
	if result.Selector, err = metav1.LabelSelectorAsSelector(&selector); err != nil {
		return nil, fmt.Errorf("spec.namespaceSelector: %w", err)
	}
	return result, nil
}

// ListRequirements returns the requirements that select a namespace. It omits invalid ones, whose status has the error.
func ListRequirements(ctx context.Context, reader client.Reader, namespace *corev1.Namespace) ([]*Requirement, error) {
	var list api.IdempotencyRequirementList
	if err := reader.List(ctx, &list); err != nil {
		return nil, err
	}
	var selected []*Requirement
	for i := range list.Items {
		if requirement, err := ParseRequirement(&list.Items[i]); err == nil && requirement.Selector.Matches(labels.Set(namespace.Labels)) {
			selected = append(selected, requirement)
		}
	}
	return selected, nil
}

// FormatViolation returns a violation with the field of the IdempotencyPolicy that causes it.
func (r *Requirement) FormatViolation(violation policy.Violation) string {
	field := "spec.routes"
	if violation.Route != nil {
		field += "." + violation.Route.Name
	}
	return fmt.Sprintf("%s: requirement %s, %s", field, r.Name, violation)
}

package api

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// IdempotencyRequirement is the platform's minimum for the policies of the selected namespaces.
type IdempotencyRequirement struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	// Spec is interpreted by policy.ParseRequirements.
	Spec   json.RawMessage   `json:"spec"`
	Status RequirementStatus `json:"status,omitzero"`
}

// RequirementStatus is the observed state of an IdempotencyRequirement.
type RequirementStatus struct {
	ObservedGeneration      int64              `json:"observedGeneration,omitempty"`
	Conditions              []metav1.Condition `json:"conditions,omitempty" description:"Accepted and Compliant."`
	ViolationCount          int32              `json:"violationCount"`
	Violations              []Violation        `json:"violations,omitempty" description:"The first 100 violations."`
	NamespacesWithoutPolicy []string           `json:"namespacesWithoutPolicy,omitempty" description:"The selected namespaces that have neither a policy nor an exemption."`
	ExpiredExemptions       []ExpiredExemption `json:"expiredExemptions,omitempty"`
}

// Violation is one way in which an IdempotencyPolicy does not meet a rule.
type Violation struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name" description:"The name of the IdempotencyPolicy."`
	Route     string `json:"route,omitempty"`
	Message   string `json:"message"`
}

// ExpiredExemption is an item of spec.exemptions that no longer applies.
type ExpiredExemption struct {
	Namespace string      `json:"namespace"`
	Policy    string      `json:"policy,omitempty"`
	Route     string      `json:"route,omitempty"`
	Expires   metav1.Time `json:"expires"`
}

// DeepCopyObject implements runtime.Object.
func (r *IdempotencyRequirement) DeepCopyObject() runtime.Object {
	clone := *r
	clone.ObjectMeta, clone.Spec = *r.DeepCopy(), slices.Clone(r.Spec)
	status := &clone.Status
	status.Conditions, status.Violations = slices.Clone(status.Conditions), slices.Clone(status.Violations)
	status.NamespacesWithoutPolicy, status.ExpiredExemptions = slices.Clone(status.NamespacesWithoutPolicy), slices.Clone(status.ExpiredExemptions)
	return &clone
}

// IdempotencyRequirementList is a list of IdempotencyRequirement.
type IdempotencyRequirementList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []IdempotencyRequirement `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *IdempotencyRequirementList) DeepCopyObject() runtime.Object {
	clone := &IdempotencyRequirementList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		clone.Items = append(clone.Items, *l.Items[i].DeepCopyObject().(*IdempotencyRequirement))
	}
	return clone
}

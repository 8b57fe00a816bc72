package api

import (
	"cmp"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// IdempotencyPolicy is a policy document with the Services or routes to which it applies.
type IdempotencyPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	// Spec stays undecoded, so that only the filter's loader interprets it and an invalid one cannot fail a list.
	Spec   json.RawMessage `json:"spec"`
	Status PolicyStatus    `json:"status,omitzero"`
}

// Attachment holds the fields of a spec that are not part of the policy document.
type Attachment struct {
	TargetRefs        []TargetRef `json:"targetRefs" description:"The Services, or the HTTPRoutes and GRPCRoutes, in this namespace to which the policy applies."`
	Namespace         string      `json:"namespace,omitempty" description:"The namespace of the records in the store. Defaults to NAMESPACE.NAME.service, or NAMESPACE.NAME.gateway for routes."`
	Port              int32       `json:"port,omitempty" description:"The port on which the service's container accepts plain HTTP. Defaults to 8080. Only for Services."`
	Protocol          string      `json:"protocol,omitempty" description:"The policy chart's service.protocol: http1, http2 or client. Only for Services."`
	DrainSeconds      int32       `json:"drainSeconds,omitempty" description:"The policy chart's drainSeconds. Defaults to the platform's value. Only for Services."`
	CompletionSeconds int32       `json:"completionSeconds,omitempty" description:"The policy chart's completionSeconds. Defaults to the platform's value. Only for Services."`
}

// TargetRef names an object in the policy's namespace.
type TargetRef struct {
	Group string `json:"group,omitempty" description:"The API group, which the kind implies."`
	Kind  string `json:"kind" description:"Service, HTTPRoute or GRPCRoute."`
	Name  string `json:"name"`
}

func (t TargetRef) String() string { return t.Kind + " " + t.Name }

// PolicyStatus is the observed state of an IdempotencyPolicy.
type PolicyStatus struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty" description:"Accepted, Programmed and Compliant."`
	Modes              string             `json:"modes,omitempty" description:"The number of routes in each mode, after the platform's overrideMode."`
	Proxies            string             `json:"proxies,omitempty" description:"The number of proxies that enforce this generation, and of all proxies."`
}

// GetTargets returns spec.targetRefs without their groups. It does not require a valid spec.
func (p *IdempotencyPolicy) GetTargets() []TargetRef {
	var attachment Attachment
	// The API server has validated the types of these fields.
	_ = json.Unmarshal(p.Spec, &attachment)
	for i := range attachment.TargetRefs {
		attachment.TargetRefs[i].Group = ""
	}
	return attachment.TargetRefs
}

// Precedes reports whether p takes precedence over other on a common target: by age, then by name.
func (p *IdempotencyPolicy) Precedes(other *IdempotencyPolicy) bool {
	return cmp.Or(p.CreationTimestamp.Compare(other.CreationTimestamp.Time), cmp.Compare(p.Name, other.Name)) < 0
}

// DeepCopyObject implements runtime.Object.
func (p *IdempotencyPolicy) DeepCopyObject() runtime.Object {
	clone := *p
	clone.ObjectMeta, clone.Spec = *p.DeepCopy(), slices.Clone(p.Spec)
	clone.Status.Conditions = slices.Clone(p.Status.Conditions)
	return &clone
}

// IdempotencyPolicyList is a list of IdempotencyPolicy.
type IdempotencyPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []IdempotencyPolicy `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *IdempotencyPolicyList) DeepCopyObject() runtime.Object {
	clone := &IdempotencyPolicyList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		clone.Items = append(clone.Items, *l.Items[i].DeepCopyObject().(*IdempotencyPolicy))
	}
	return clone
}

// Package api defines the resources of the idemgate.io API group, and its labels and annotations.
package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion identifies this API.
var GroupVersion = schema.GroupVersion{Group: "idemgate.io", Version: "v1alpha1"}

// Labels and annotations.
const (
	// InjectLabel selects a pod for injection. Its value is the proxy: sidecar or istio.
	InjectLabel = "idemgate.io/inject"
	// PolicyLabel names the IdempotencyPolicy of an injected pod or a generated object.
	PolicyLabel = "idemgate.io/policy"
	// MetricsPortLabel is on every pod that runs the filter. Its value is the port of /policies.
	MetricsPortLabel = "idemgate/metrics-port"
	// ManagedByLabel has the value ControllerName on the objects that the controller writes.
	ManagedByLabel = "app.kubernetes.io/managed-by"
	ControllerName = "idemgate-controller"

	// RevisionAnnotation changes with a pod's policy, which makes the kubelet update the pod's volumes.
	RevisionAnnotation = "idemgate.io/revision"
	// RefreshAnnotation changes when a pod has not loaded its revision in time, for the same purpose.
	RefreshAnnotation = "idemgate.io/refresh"
	// PodSettingsAnnotation records the fields of the policy that took effect when a pod was injected.
	PodSettingsAnnotation = "idemgate.io/pod-settings"
	// AllowForgettingKeysAnnotation, with the value "true", permits a change after which retries run again.
	AllowForgettingKeysAnnotation = "idemgate.io/allow-forgetting-keys"
	// ReplacesAnnotation is the name prefix of the objects that the policy chart rendered without the controller.
	ReplacesAnnotation = "idemgate.io/replaces"
	// PreviousSecretAnnotation is the NAME/KEY of the encryption secret that those objects used.
	PreviousSecretAnnotation = "idemgate.io/previous-secret"
	// RecordNamespacesAnnotation, on a Namespace, lists further values that its policies may use for spec.namespace.
	RecordNamespacesAnnotation = "idemgate.io/record-namespaces"
)

// The condition types.
const (
	Accepted   = "Accepted"
	Programmed = "Programmed"
	Compliant  = "Compliant"
)

// The kinds of other projects. They are accessed as unstructured objects, so that their modules are not dependencies.
var (
	EnvoyFilterKind     = schema.GroupVersionKind{Group: "networking.istio.io", Version: "v1alpha3", Kind: "EnvoyFilter"}
	ExtensionPolicyKind = schema.GroupVersionKind{Group: "gateway.envoyproxy.io", Version: "v1alpha1", Kind: "EnvoyExtensionPolicy"}
	GatewayAPI          = schema.GroupVersion{Group: "gateway.networking.k8s.io", Version: "v1"}
)

// NewObject returns an empty object of a kind.
func NewObject(kind schema.GroupVersionKind) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	return object
}

// NewList returns an empty list for objects of a kind.
func NewList(kind schema.GroupVersionKind) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return list
}

// AddToScheme registers this API's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &IdempotencyPolicy{}, &IdempotencyPolicyList{}, &IdempotencyRequirement{}, &IdempotencyRequirementList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

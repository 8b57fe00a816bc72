package admission

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
)

// validateExtension rejects an EnvoyExtensionPolicy that configures or displaces the module. The API server does
// not call it for the controller's own requests.
func (w *Webhooks) validateExtension(ctx context.Context, previous, current *unstructured.Unstructured) ([]string, error) {
	getOwner := func(object *unstructured.Unstructured) string {
		if object == nil {
			return ""
		}
		return object.GetLabels()[api.PolicyLabel]
	}
	switch {
	case current == nil && getOwner(previous) == "":
		return nil, nil
	case current == nil:
		var owner api.IdempotencyPolicy
		err := w.Reader.Get(ctx, client.ObjectKey{Namespace: previous.GetNamespace(), Name: getOwner(previous)}, &owner)
		if err != nil || owner.DeletionTimestamp != nil || !metav1.IsControlledBy(previous, &owner) {
			return nil, client.IgnoreNotFound(err)
		}
		return nil, fmt.Errorf("it is generated from IdempotencyPolicy %s; delete that instead", owner.Name)
	case previous != nil && getOwner(previous) == getOwner(current) && reflect.DeepEqual(previous.Object["spec"], current.Object["spec"]):
		return nil, nil
	case getOwner(previous) != "" || getOwner(current) != "":
		return nil, fmt.Errorf("only the controller writes objects with the label %s; change the IdempotencyPolicy instead", api.PolicyLabel)
	}
	extension, err := platform.ParseExtension(current)
	if err != nil {
		return nil, err
	}
	for _, module := range extension.DynamicModule {
		if module.Name == platform.ModuleName {
			return nil, errors.New("spec.dynamicModule: only the platform configures the idemgate module; write an IdempotencyPolicy that targets the route")
		}
	}
	var policies api.IdempotencyPolicyList
	if err := w.Reader.List(ctx, &policies, client.InNamespace(current.GetNamespace())); err != nil {
		return nil, err
	}
	for i := range policies.Items {
		for _, target := range policies.Items[i].GetTargets() {
			if extension.CanApplyTo(target) {
				return nil, fmt.Errorf("it could replace IdempotencyPolicy %s on %s, because a route has one EnvoyExtensionPolicy; target other routes by name, or the Gateway", policies.Items[i].Name, target)
			}
		}
	}
	return nil, nil
}

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/idemgate/idemgate/controller/api"
)

// watchPolicyInputs adds the watches for the objects that evaluate reads.
func (r *reconciler) watchPolicyInputs(b *builder.Builder) *builder.Builder {
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	sharesTarget := func(object client.Object, other *api.IdempotencyPolicy) bool {
		targets := object.(*api.IdempotencyPolicy).GetTargets()
		return slices.ContainsFunc(other.GetTargets(), func(target api.TargetRef) bool { return slices.Contains(targets, target) })
	}
	return b.For(&api.IdempotencyPolicy{}, specChanged).
		Watches(&api.IdempotencyPolicy{}, r.enqueuePolicies(client.Object.GetNamespace, sharesTarget), specChanged).
		Watches(&corev1.Namespace{}, r.enqueuePolicies(client.Object.GetName, nil)).
		Watches(&corev1.Pod{}, enqueueLabelledPolicy)
}

func (r *reconciler) registerConfiguration(mgr manager.Manager) error {
	b := r.watchPolicyInputs(builder.ControllerManagedBy(mgr)).Named("configuration").
		WithOptions(controller.Options{MaxConcurrentReconciles: 8}).
		Watches(&corev1.ConfigMap{}, enqueueLabelledPolicy)
	if r.platform.HasIstio() {
		b.Watches(api.NewObject(api.EnvoyFilterKind), enqueueLabelledPolicy)
	}
	if r.platform.Gateway != nil {
		b.Watches(api.NewObject(api.ExtensionPolicyKind), enqueueLabelledPolicy)
	}
	return b.Complete(reconcile.Func(r.reconcileConfiguration))
}

// reconcileConfiguration leaves the objects of a policy that is not accepted unchanged, so its proxies keep the last valid one.
func (r *reconciler) reconcileConfiguration(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var resource api.IdempotencyPolicy
	if err := r.client.Get(ctx, request.NamespacedName, &resource); err != nil || resource.DeletionTimestamp != nil {
		r.deleteState(request.NamespacedName)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	e, err := r.evaluate(ctx, &resource)
	if err != nil || e.output == nil {
		return reconcile.Result{}, err
	}
	for _, object := range e.output.Objects {
		err = errors.Join(err, r.writeObject(ctx, object))
	}
	if err == nil {
		err = r.annotatePods(ctx, e)
	}
	e.writeErr.Store(&err)
	if err != nil {
		select {
		case r.writeFailures <- event.GenericEvent{Object: e.resource}:
		default: // The retry sends the event again.
		}
	}
	return reconcile.Result{}, err
}

// writeObject creates or updates desired, unless the cache shows that it is current.
func (r *reconciler) writeObject(ctx context.Context, desired client.Object) error {
	object := desired.DeepCopyObject().(client.Object)
	_, err := controllerutil.CreateOrUpdate(ctx, r.client, object, func() error {
		object.SetLabels(labels.Merge(object.GetLabels(), desired.GetLabels()))
		object.SetOwnerReferences(desired.GetOwnerReferences())
		switch object := object.(type) {
		case *corev1.ConfigMap:
			object.Data, object.BinaryData = desired.DeepCopyObject().(*corev1.ConfigMap).Data, nil
		case *unstructured.Unstructured:
			return replaceSpec(object, desired.(*unstructured.Unstructured))
		}
		return nil
	})
	// The cache omits a ConfigMap whose labels were removed.
	if _, isConfigMap := desired.(*corev1.ConfigMap); isConfigMap && apierrors.IsAlreadyExists(err) {
		return r.client.Update(ctx, desired.DeepCopyObject().(client.Object))
	}
	return err
}

// replaceSpec copies the spec of desired through the API machinery's decoder, so that its numbers have the same
// types as in an object that was read.
func replaceSpec(object, desired *unstructured.Unstructured) error {
	data, err := json.Marshal(desired.Object["spec"])
	if err != nil {
		return err
	}
	var spec map[string]any
	if err := json.Unmarshal(data, &spec); err != nil {
		return err
	}
	object.Object["spec"] = spec
	return nil
}

// annotatePods makes the kubelet update each pod's volumes at once, instead of at its next periodic synchronization.
func (r *reconciler) annotatePods(ctx context.Context, e *evaluation) error {
	pods, err := r.listInjectedPods(ctx, e.resource)
	for i := range pods {
		if pods[i].Annotations[api.RevisionAnnotation] != e.output.Revision {
			err = errors.Join(err, r.annotatePod(ctx, &pods[i], api.RevisionAnnotation, e.output.Revision))
		}
	}
	return err
}

func (r *reconciler) annotatePod(ctx context.Context, pod *corev1.Pod, name, value string) error {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, name, value)
	return client.IgnoreNotFound(r.client.Status().Patch(ctx, pod, client.RawPatch(types.MergePatchType, patch)))
}

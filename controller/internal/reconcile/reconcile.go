// Package reconcile writes each policy's configuration, and the status of policies and requirements.
//
// Configuration and status have separate work queues, so that an unreachable proxy cannot delay a policy's update.
// The work for one policy depends only on the objects of its namespace and on the requirements.
package reconcile

import (
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
)

// maxMessageSize keeps a condition's message within the limit of Kubernetes' API conventions.
const maxMessageSize = 32 << 10

type reconciler struct {
	// client reads from the cache.
	client   client.Client
	platform *platform.Platform
	// writeFailures triggers a status update for a policy whose configuration could not be written.
	writeFailures chan event.GenericEvent

	mu     sync.Mutex
	states map[client.ObjectKey]*policyState
}

// Register adds the reconcilers to a manager.
func Register(mgr manager.Manager, p *platform.Platform) error {
	r := &reconciler{client: mgr.GetClient(), platform: p, writeFailures: make(chan event.GenericEvent, 128), states: map[client.ObjectKey]*policyState{}}
	return errors.Join(r.registerConfiguration(mgr), r.registerStatus(mgr), r.registerRequirements(mgr))
}

// enqueuePolicies returns a handler that reconciles the policies, in the namespace that getNamespace returns, for
// which isAffected is true. The empty namespace means all.
func (r *reconciler) enqueuePolicies(getNamespace func(client.Object) string, isAffected func(client.Object, *api.IdempotencyPolicy) bool) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) (requests []reconcile.Request) {
		var list api.IdempotencyPolicyList
		if err := r.client.List(ctx, &list, client.InNamespace(getNamespace(object)), client.UnsafeDisableDeepCopy); err != nil {
			log.FromContext(ctx).Error(err, "listing policies")
		}
		for i := range list.Items {
			if isAffected == nil || isAffected(object, &list.Items[i]) {
				requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&list.Items[i])})
			}
		}
		return requests
	})
}

// enqueueLabelledPolicy reconciles the policy that an object's api.PolicyLabel names.
var enqueueLabelledPolicy = handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
	if name := object.GetLabels()[api.PolicyLabel]; name != "" {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: object.GetNamespace(), Name: name}}}
	}
	return nil
})

// listInjectedPods returns the pods of a policy that are neither terminating nor terminated.
func (r *reconciler) listInjectedPods(ctx context.Context, resource *api.IdempotencyPolicy) ([]corev1.Pod, error) {
	return r.listActivePods(ctx, resource.Namespace, client.MatchingLabels{api.PolicyLabel: resource.Name})
}

func (r *reconciler) listActivePods(ctx context.Context, namespace string, selector client.MatchingLabels) (pods []corev1.Pod, err error) {
	var list corev1.PodList
	err = r.client.List(ctx, &list, client.InNamespace(namespace), selector)
	for _, pod := range list.Items {
		if pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			pods = append(pods, pod)
		}
	}
	return pods, err
}

// condition is the result of one check. It is true if its reason equals its type, as in Gateway API.
type condition struct{ reason, message string }

func (c condition) store(conditions *[]metav1.Condition, conditionType string, generation int64) {
	status := metav1.ConditionFalse
	if c.reason == conditionType {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: conditionType, Status: status, ObservedGeneration: generation, Reason: c.reason, Message: c.message[:min(len(c.message), maxMessageSize)],
	})
}

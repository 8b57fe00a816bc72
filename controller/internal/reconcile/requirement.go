package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
)

const (
	maxListedViolations = 100
	// aggregationDelay combines the events of a burst into one pass over a requirement's policies.
	aggregationDelay = time.Second
)

var requirementViolations = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "idemgate_controller_requirement_violations", Help: "The number of violations of an IdempotencyRequirement.",
}, []string{"requirement"})

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func (r *reconciler) registerRequirements(mgr manager.Manager) error {
	enqueueAll := func(ctx context.Context, queue requestQueue) {
		var list api.IdempotencyRequirementList
		if err := r.client.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
			log.FromContext(ctx).Error(err, "listing requirements")
		}
		for i := range list.Items {
			queue.AddAfter(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&list.Items[i])}, aggregationDelay)
		}
	}
	events := handler.Funcs{
		CreateFunc: func(ctx context.Context, _ event.CreateEvent, queue requestQueue) { enqueueAll(ctx, queue) },
		DeleteFunc: func(ctx context.Context, _ event.DeleteEvent, queue requestQueue) { enqueueAll(ctx, queue) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, queue requestQueue) {
			// Most changes of a policy leave its violations as they are, and must not cost a pass over all policies.
			if previous, isPolicy := e.ObjectOld.(*api.IdempotencyPolicy); !isPolicy || getViolationText(previous) != getViolationText(e.ObjectNew.(*api.IdempotencyPolicy)) {
				enqueueAll(ctx, queue)
			}
		},
	}
	return builder.ControllerManagedBy(mgr).Named("requirement").For(&api.IdempotencyRequirement{}).
		Watches(&api.IdempotencyPolicy{}, events).Watches(&corev1.Namespace{}, events).
		Complete(reconcile.Func(r.reconcileRequirement))
}

func getViolationText(resource *api.IdempotencyPolicy) string {
	return cmp.Or(meta.FindStatusCondition(resource.Status.Conditions, api.Compliant), &metav1.Condition{}).Message
}

func (r *reconciler) reconcileRequirement(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	var resource api.IdempotencyRequirement
	if err := r.client.Get(ctx, request.NamespacedName, &resource); err != nil {
		requirementViolations.DeleteLabelValues(request.Name)
		return result, client.IgnoreNotFound(err)
	}
	status := api.RequirementStatus{ObservedGeneration: resource.Generation, Conditions: slices.Clone(resource.Status.Conditions)}
	accepted, compliant := condition{reason: api.Accepted}, condition{reason: api.Compliant}
	if requirement, err := platform.ParseRequirement(&resource); err != nil {
		accepted, compliant = condition{"Invalid", err.Error()}, condition{"Invalid", "the requirement is invalid"}
	} else {
		now := time.Now()
		if err := r.collectViolations(ctx, requirement, now, &status); err != nil {
			return result, err
		}
		for _, e := range requirement.Exemptions {
			requeueWithin(&result, e.Expires.Sub(now))
			if e.IsExpired(now) {
				expires := metav1.NewTime(e.Expires).Rfc3339Copy()
				status.ExpiredExemptions = append(status.ExpiredExemptions, api.ExpiredExemption{Namespace: e.Namespace, Policy: e.Policy, Route: e.Route, Expires: expires})
			}
		}
	}
	if status.ViolationCount > 0 || len(status.NamespacesWithoutPolicy) > 0 {
		compliant = condition{"Violated", fmt.Sprintf("violations: %d; namespaces without a policy: %d", status.ViolationCount, len(status.NamespacesWithoutPolicy))}
	}
	accepted.store(&status.Conditions, api.Accepted, resource.Generation)
	compliant.store(&status.Conditions, api.Compliant, resource.Generation)
	requirementViolations.WithLabelValues(request.Name).Set(float64(status.ViolationCount))
	if equality.Semantic.DeepEqual(status, resource.Status) {
		return result, nil
	}
	resource.Status = status
	return r.updateStatus(ctx, &resource, result)
}

func (r *reconciler) collectViolations(ctx context.Context, requirement *platform.Requirement, now time.Time, status *api.RequirementStatus) error {
	var namespaces corev1.NamespaceList
	if err := r.client.List(ctx, &namespaces, client.MatchingLabelsSelector{Selector: requirement.Selector}, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	var violations []api.Violation
	for _, namespace := range namespaces.Items {
		var policies api.IdempotencyPolicyList
		if err := r.client.List(ctx, &policies, client.InNamespace(namespace.Name), client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		if len(policies.Items) == 0 && namespace.DeletionTimestamp == nil && !requirement.IsExempt(namespace.Name, "", "", now) {
			status.NamespacesWithoutPolicy = append(status.NamespacesWithoutPolicy, namespace.Name)
		}
		for i := range policies.Items {
			item := api.Violation{Namespace: namespace.Name, Name: policies.Items[i].Name, Message: "the policy is invalid"}
			source, err := r.getState(&policies.Items[i]).parse()
			if err != nil {
				violations = append(violations, item)
				continue
			}
			for _, violation := range requirement.Check(source.Set, namespace.Name, now) {
				if item.Route, item.Message = "", violation.String(); violation.Route != nil {
					item.Route = violation.Route.Name
				}
				violations = append(violations, item)
			}
		}
	}
	slices.Sort(status.NamespacesWithoutPolicy)
	slices.SortStableFunc(violations, func(a, b api.Violation) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	status.ViolationCount, status.Violations = int32(len(violations)), violations[:min(len(violations), maxListedViolations)]
	return nil
}

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
)

// Proxies that are out of date are polled at minPollInterval for fastPollCount times, and then at increasing intervals.
const (
	minPollInterval = 250 * time.Millisecond
	maxPollInterval = 15 * time.Second
	fastPollCount   = 40
)

// refreshPollCounts are the polls after which the pods' annotations change again.
var refreshPollCounts = []int32{10, fastPollCount}

const reasonPending = "Pending"

var policyConditions = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "idemgate_controller_policy_condition", Help: "1 if a condition of an IdempotencyPolicy is true, otherwise 0.",
}, []string{"policy_namespace", "policy_name", "condition"})

func (r *reconciler) registerStatus(mgr manager.Manager) error {
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	hasTarget := func(kind string) func(client.Object, *api.IdempotencyPolicy) bool {
		return func(object client.Object, resource *api.IdempotencyPolicy) bool {
			return slices.Contains(resource.GetTargets(), api.TargetRef{Kind: kind, Name: object.GetName()})
		}
	}
	b := r.watchPolicyInputs(builder.ControllerManagedBy(mgr)).Named("status").
		WithOptions(controller.Options{MaxConcurrentReconciles: 32}).
		WatchesRawSource(source.Channel(r.writeFailures, &handler.EnqueueRequestForObject{})).
		// A reconciliation that read the cache before the last status write must be repeated.
		Watches(&api.IdempotencyPolicy{}, &handler.EnqueueRequestForObject{}).
		Watches(&api.IdempotencyRequirement{}, r.enqueuePolicies(client.Object.GetNamespace, nil), specChanged).
		Watches(&corev1.Service{}, r.enqueuePolicies(client.Object.GetNamespace, hasTarget("Service")))
	if gateway := r.platform.Gateway; gateway != nil {
		for _, kind := range []string{"HTTPRoute", "GRPCRoute"} {
			b.Watches(api.NewObject(api.GatewayAPI.WithKind(kind)), r.enqueuePolicies(client.Object.GetNamespace, hasTarget(kind)), specChanged)
		}
		targetsRoutes := func(_ client.Object, resource *api.IdempotencyPolicy) bool {
			return slices.ContainsFunc(resource.GetTargets(), func(target api.TargetRef) bool { return target.Kind != "Service" })
		}
		b.Watches(api.NewObject(api.ExtensionPolicyKind), enqueueLabelledPolicy, specChanged)
		b.Watches(api.NewObject(api.ExtensionPolicyKind), r.enqueuePolicies(client.Object.GetNamespace, targetsRoutes),
			builder.WithPredicates(predicate.NewPredicateFuncs(func(object client.Object) bool { return object.GetLabels()[api.PolicyLabel] == "" })))
		b.Watches(&corev1.Pod{}, r.enqueuePolicies(func(client.Object) string { return "" }, targetsRoutes),
			builder.WithPredicates(predicate.NewPredicateFuncs(func(pod client.Object) bool {
				return pod.GetNamespace() == gateway.Namespace && pod.GetLabels()[gatewayNameLabel] != ""
			})))
	}
	return b.Complete(reconcile.Func(r.reconcileStatus))
}

func (r *reconciler) reconcileStatus(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	var resource api.IdempotencyPolicy
	if err := r.client.Get(ctx, request.NamespacedName, &resource); err != nil {
		r.deleteState(request.NamespacedName)
		for _, conditionType := range []string{api.Accepted, api.Programmed, api.Compliant} {
			policyConditions.DeleteLabelValues(request.Namespace, request.Name, conditionType)
		}
		return result, client.IgnoreNotFound(err)
	}
	e, err := r.evaluate(ctx, &resource)
	if err != nil {
		return result, err
	}
	status := api.PolicyStatus{ObservedGeneration: resource.Generation, Conditions: slices.Clone(resource.Status.Conditions)}
	programmed := condition{"Invalid", "the policy is not accepted; its proxies keep the last accepted generation"}
	if e.output != nil {
		status.Modes = e.output.Modes
		if programmed, err = r.checkProgrammed(ctx, e, &status); err != nil {
			return result, err
		}
	}
	if programmed.reason == reasonPending {
		doublings := min(max(e.pollCount.Add(1)-fastPollCount, 0), 8)
		result.RequeueAfter = min(minPollInterval<<doublings, maxPollInterval)
	} else {
		e.pollCount.Store(0)
	}
	compliant, err := r.checkCompliance(ctx, e, &result)
	if err != nil {
		return reconcile.Result{}, err
	}
	for i, c := range []condition{e.accepted, programmed, compliant} {
		conditionType := []string{api.Accepted, api.Programmed, api.Compliant}[i]
		c.store(&status.Conditions, conditionType, resource.Generation)
		policyConditions.WithLabelValues(request.Namespace, request.Name, conditionType).Set(map[bool]float64{true: 1}[c.reason == conditionType])
	}
	if equality.Semantic.DeepEqual(status, resource.Status) {
		return result, nil
	}
	resource.Status = status
	return r.updateStatus(ctx, &resource, result)
}

// updateStatus writes the status of resource, and requeues it if the cached copy was out of date.
func (r *reconciler) updateStatus(ctx context.Context, resource client.Object, result reconcile.Result) (reconcile.Result, error) {
	err := client.IgnoreNotFound(r.client.Status().Update(ctx, resource))
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: minPollInterval}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}
	return result, nil
}

// checkProgrammed returns the Programmed condition of an accepted policy. It sets status.Proxies, and changes
// e.accepted if a target does not exist.
func (r *reconciler) checkProgrammed(ctx context.Context, e *evaluation, status *api.PolicyStatus) (condition, error) {
	listProxies := r.listServiceProxies
	if e.source.IsGateway {
		listProxies = r.listGatewayProxies
	}
	pods, err := listProxies(ctx, e)
	if err == nil {
		err = platform.CheckExtensionConflicts(ctx, r.client, e.source, "")
	}
	_, isConflict := errors.AsType[*platform.ConflictError](err)
	_, isBypass := errors.AsType[bypassError](err)
	switch {
	case apierrors.IsNotFound(err):
		e.accepted = condition{"TargetNotFound", err.Error()}
		return e.accepted, nil
	case isConflict:
		return condition{"Conflicted", err.Error()}, nil
	case isBypass:
		return condition{"Bypassed", err.Error()}, nil
	case err != nil:
		return condition{}, err
	}
	proxyCount, problems := pollProxies(ctx, pods, e.source, e.output.Revision)
	status.Proxies = fmt.Sprintf("%d/%d", proxyCount-len(problems), proxyCount)
	// A kubelet can observe the pod's new annotation before the new ConfigMap, and then keeps the old files for a minute.
	if len(problems) > 0 && !e.source.IsGateway && slices.Contains(refreshPollCounts, e.pollCount.Load()) {
		for i := range pods {
			if err := r.annotatePod(ctx, &pods[i], api.RefreshAnnotation, time.Now().UTC().Format(time.RFC3339Nano)); err != nil {
				log.FromContext(ctx).Error(err, "refreshing a pod's volumes", "pod", pods[i].Name)
			}
		}
	}
	switch writeErr := e.writeErr.Load(); {
	case writeErr == nil:
		return condition{reasonPending, "the configuration is not written yet"}, nil
	case *writeErr != nil:
		return condition{reasonPending, "writing the configuration: " + (*writeErr).Error()}, nil
	case len(problems) > 0:
		return condition{reasonPending, strings.Join(problems[:min(len(problems), 5)], "; ")}, nil
	case proxyCount == 0 && len(pods) > 0:
		return condition{reasonPending, "no proxy has started yet"}, nil
	case proxyCount == 0:
		return condition{"NoProxies", "no pod runs the filter for this policy"}, nil
	}
	return condition{reason: api.Programmed}, nil
}

// checkCompliance returns the Compliant condition, and lowers result.RequeueAfter to the next expiry of an exemption.
func (r *reconciler) checkCompliance(ctx context.Context, e *evaluation, result *reconcile.Result) (condition, error) {
	if e.source == nil {
		return condition{"Invalid", "the policy is invalid"}, nil
	}
	requirements, err := platform.ListRequirements(ctx, r.client, &e.namespace)
	var messages []string
	for _, requirement := range requirements {
		now := time.Now()
		for _, violation := range requirement.Check(e.source.Set, e.namespace.Name, now) {
			messages = append(messages, requirement.FormatViolation(violation))
		}
		for _, exemption := range requirement.Exemptions {
			if exemption.Namespace == e.namespace.Name {
				requeueWithin(result, exemption.Expires.Sub(now))
			}
		}
	}
	if len(messages) > 0 {
		slices.Sort(messages)
		return condition{"Violated", strings.Join(messages, "\n")}, err
	}
	return condition{reason: api.Compliant}, err
}

// requeueWithin lowers result.RequeueAfter to delay, if delay is positive.
func requeueWithin(result *reconcile.Result, delay time.Duration) {
	if delay > 0 && (result.RequeueAfter == 0 || delay < result.RequeueAfter) {
		result.RequeueAfter = delay
	}
}

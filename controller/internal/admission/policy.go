package admission

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
	"github.com/idemgate/idemgate/policy"
)

// maxFindings limits the errors, and the warnings, in one response.
const maxFindings = 20

// findings collects the errors and warnings of one request.
type findings struct {
	errors   []error
	warnings []string
}

func (f *findings) add(isWarning bool, message string) {
	if isWarning && len(f.warnings) < maxFindings {
		f.warnings = append(f.warnings, message)
	} else if !isWarning && len(f.errors) < maxFindings {
		f.errors = append(f.errors, errors.New(message))
	}
}

func (w *Webhooks) validatePolicy(ctx context.Context, previous, current *api.IdempotencyPolicy) ([]string, error) {
	if previous != nil && current != nil && bytes.Equal(previous.Spec, current.Spec) {
		return nil, nil
	}
	resource := current
	if resource == nil {
		resource = previous
	}
	var namespace corev1.Namespace
	if err := w.Reader.Get(ctx, client.ObjectKey{Name: resource.Namespace}, &namespace); err != nil {
		return nil, err
	}
	if namespace.DeletionTimestamp != nil {
		return nil, nil
	}
	requirements, err := platform.ListRequirements(ctx, w.Reader, &namespace)
	if err != nil {
		return nil, err
	}
	var old *platform.Policy
	if previous != nil {
		// The error is ignored so that an invalid policy, stored without the webhook, can be corrected or deleted.
		old, _ = w.Platform.ParsePolicy(previous)
	}
	var found findings
	if current == nil {
		if old != nil {
			err = w.checkRemovedTargets(ctx, &found, old, nil, requirements)
		}
	} else {
		err = w.checkPolicy(ctx, &found, old, current, &namespace, requirements)
	}
	return found.warnings, errors.Join(append(found.errors, err)...)
}

func (w *Webhooks) checkPolicy(ctx context.Context, found *findings, old *platform.Policy, resource *api.IdempotencyPolicy, namespace *corev1.Namespace, requirements []*platform.Requirement) error {
	source, err := w.Platform.ParsePolicy(resource)
	if err != nil {
		return err
	}
	if err := w.Platform.Authorize(source, namespace); err != nil {
		return err
	}
	if _, err := w.Platform.Render(source); err != nil {
		return err
	}
	for _, warning := range source.Set.Warnings() {
		found.add(true, platform.FormatFieldError(warning, "spec."))
	}
	for _, requirement := range requirements {
		for _, violation := range requirement.Check(source.Set, namespace.Name, time.Now()) {
			found.add(requirement.WarnOnly, requirement.FormatViolation(violation))
		}
	}
	err = errors.Join(
		platform.CheckPolicyConflicts(ctx, w.Reader, source, func(*api.IdempotencyPolicy) bool { return true }),
		platform.CheckExtensionConflicts(ctx, w.Reader, source, resource.Annotations[api.ReplacesAnnotation]))
	if old == nil {
		return errors.Join(err, w.checkMigration(ctx, found, source))
	}
	if old.IsGateway != source.IsGateway {
		return errors.New("spec.targetRefs: cannot change between Services and routes; create a policy with another name")
	}
	checkIdentity(found, old.Namespace, old.Set, source)
	return errors.Join(err, w.checkRemovedTargets(ctx, found, old, source, requirements), w.checkSidecars(ctx, source))
}

// addIdentityChange reports a change after which retries of live keys run again, unless the resource permits that.
func (f *findings) addIdentityChange(source *platform.Policy, message string) {
	if source.Resource.Annotations[api.AllowForgettingKeysAnnotation] == "true" {
		f.add(true, message)
	} else {
		f.add(false, fmt.Sprintf(`%s (to permit this, set the annotation %s: "true", or the Helm value check.allowForgettingKeys)`, message, api.AllowForgettingKeysAnnotation))
	}
}

func checkIdentity(found *findings, oldNamespace string, oldSet *policy.Set, source *platform.Policy) {
	if oldNamespace != source.Namespace {
		found.addIdentityChange(source, fmt.Sprintf("spec.namespace: changes from %q to %q, which forgets every live key", oldNamespace, source.Namespace))
	}
	for _, change := range source.Set.BreakingChanges(oldSet) {
		message := fmt.Sprintf("spec.routes.%s: %s", change.Old.Name, change.Reason)
		if change.Disabled {
			found.add(true, message)
		} else {
			found.addIdentityChange(source, message)
		}
	}
}

// checkRemovedTargets reports the targets that lose their policy. source is nil if the policy is deleted.
func (w *Webhooks) checkRemovedTargets(ctx context.Context, found *findings, old, source *platform.Policy, requirements []*platform.Requirement) error {
	for _, target := range old.TargetRefs {
		if source != nil && slices.Contains(source.TargetRefs, target) {
			continue
		}
		var object client.Object = &corev1.Service{}
		if old.IsGateway {
			object = api.NewObject(api.GatewayAPI.WithKind(target.Kind))
		}
		err := w.Reader.Get(ctx, client.ObjectKey{Namespace: old.Resource.Namespace, Name: target.Name}, object)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		// A deletion is refused even then, because Helm deletes a release's Services before its policy.
		if err != nil && source != nil {
			continue
		}
		for _, requirement := range requirements {
			if !requirement.IsExempt(old.Resource.Namespace, old.Name, "", time.Now()) {
				found.add(requirement.WarnOnly, fmt.Sprintf("requirement %s requires a policy for %s; removing it needs an exemption without a route", requirement.Name, target))
			}
		}
		if source != nil {
			found.addIdentityChange(source, fmt.Sprintf("spec.targetRefs: %s is no longer guarded, so a retry would run again", target))
		}
	}
	return nil
}

// checkSidecars applies the checks that are specific to sidecars, which Render omits on a platform with Istio.
func (w *Webhooks) checkSidecars(ctx context.Context, source *platform.Policy) error {
	if source.IsGateway || !w.Platform.HasIstio() {
		return nil
	}
	pods := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
	err := w.Reader.List(ctx, pods, client.InNamespace(source.Resource.Namespace),
		client.MatchingLabels{api.PolicyLabel: source.Resource.Name, api.InjectLabel: platform.Sidecar})
	if err != nil || len(pods.Items) == 0 {
		return err
	}
	release := w.Platform.NewRelease(source, platform.Sidecar)
	release.Render("validate")
	return release.Err()
}

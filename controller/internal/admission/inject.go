package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
)

func (w *Webhooks) handleInjection(ctx context.Context, request admission.Request) admission.Response {
	var pod corev1.Pod
	if err := json.Unmarshal(request.Object.Raw, &pod); err != nil {
		return admission.Denied(err.Error())
	}
	// Both sides of the diff are encoded from corev1.Pod, so the patch keeps fields that this type lacks.
	original, err := json.Marshal(&pod)
	if err != nil {
		return admission.Denied(err.Error())
	}
	warnings, err := w.injectPod(ctx, request.Namespace, &pod)
	if err != nil {
		return admission.Denied(err.Error())
	}
	injected, err := json.Marshal(&pod)
	if err != nil {
		return admission.Denied(err.Error())
	}
	return admission.PatchResponseFromRaw(original, injected).WithWarnings(warnings...)
}

func (w *Webhooks) injectPod(ctx context.Context, namespaceName string, pod *corev1.Pod) (warnings []string, err error) {
	switch proxy := pod.Labels[api.InjectLabel]; {
	case proxy != platform.Sidecar && proxy != platform.Istio:
		return nil, fmt.Errorf("the label %s must be sidecar or istio, found %q", api.InjectLabel, proxy)
	case proxy == platform.Istio && !w.Platform.HasIstio():
		return nil, fmt.Errorf("%s: istio requires controller.proxy.istio.version in the platform chart", api.InjectLabel)
	}
	resource, services, err := w.findPolicy(ctx, namespaceName, pod)
	if err != nil {
		return nil, err
	}
	var namespace corev1.Namespace
	if err := w.Reader.Get(ctx, client.ObjectKey{Name: namespaceName}, &namespace); err != nil {
		return nil, err
	}
	source, err := w.Platform.ParsePolicy(resource)
	if err == nil {
		err = w.Platform.Authorize(source, &namespace)
	}
	if err == nil {
		warnings, err = w.patchPod(pod, source, services)
	}
	if err != nil {
		return nil, fmt.Errorf("IdempotencyPolicy %s: %w", resource.Name, err)
	}
	return warnings, nil
}

// findPolicy returns the one policy that applies to pod, with those of its Services that select pod.
func (w *Webhooks) findPolicy(ctx context.Context, namespace string, pod *corev1.Pod) (*api.IdempotencyPolicy, []*corev1.Service, error) {
	var policies api.IdempotencyPolicyList
	var services corev1.ServiceList
	if err := errors.Join(w.Reader.List(ctx, &policies, client.InNamespace(namespace)), w.Reader.List(ctx, &services, client.InNamespace(namespace))); err != nil {
		return nil, nil, err
	}
	var found *api.IdempotencyPolicy
	var selecting []*corev1.Service
	for i := range services.Items {
		service := &services.Items[i]
		if len(service.Spec.Selector) == 0 || !labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)) {
			continue
		}
		var owner *api.IdempotencyPolicy
		for j := range policies.Items {
			candidate := &policies.Items[j]
			if slices.Contains(candidate.GetTargets(), api.TargetRef{Kind: "Service", Name: service.Name}) && (owner == nil || candidate.Precedes(owner)) {
				owner = candidate
			}
		}
		if owner != nil && found != nil && owner != found {
			return nil, nil, fmt.Errorf("a pod has one IdempotencyPolicy, but both %s and %s target a Service that selects this one", found.Name, owner.Name)
		} else if owner != nil {
			found, selecting = owner, append(selecting, service)
		}
	}
	if found == nil {
		return nil, nil, fmt.Errorf("the pod has the label %s, but no IdempotencyPolicy in namespace %s targets a Service that selects it", api.InjectLabel, namespace)
	}
	return found, selecting, nil
}

// validateIstioPod runs after all mutating webhooks, and rejects a pod whose requests would not reach the filter.
func (w *Webhooks) validateIstioPod(ctx context.Context, _, pod *corev1.Pod) ([]string, error) {
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	index := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == "istio-proxy" })
	if index < 0 {
		return nil, fmt.Errorf("the pod has the label %s: istio, but Istio has not injected its proxy", api.InjectLabel)
	}
	for _, host := range []string{"module", "extproc"} {
		name, usesHost := pod.Labels["idemgate/"+host]
		if !usesHost {
			continue
		}
		hasModule := slices.ContainsFunc(containers[index].VolumeMounts, func(m corev1.VolumeMount) bool { return strings.HasPrefix(m.Name, "idemgate-") })
		if host == "module" && !hasModule {
			return nil, errors.New("istio-proxy does not mount the module: Istio's injection must run after idemgate's")
		}
		if err := w.Reader.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: name + "-" + host}, api.NewObject(api.EnvoyFilterKind)); err != nil {
			return nil, fmt.Errorf("the pod's EnvoyFilter is not available yet: %w", err)
		}
	}
	return nil, nil
}

// Package platform combines the platform team's configuration with policies and requirements. The webhooks and the
// reconcilers share it, so that both reach the same result.
package platform

import (
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/render"
)

// Config is the file that the platform chart writes.
type Config struct {
	// Name is the name of the controller's Service, Lease and webhook configurations.
	Name              string               `json:"name"`
	Namespace         string               `json:"namespace"`
	NamespaceSelector metav1.LabelSelector `json:"namespaceSelector"`
	// GeneratePassword is set if the chart deploys the store.
	GeneratePassword bool `json:"generatePassword"`
	// Values are the policy chart's values for every proxy.
	Values render.Values `json:"values"`
	// Gateway is nil if Envoy Gateway is not used.
	Gateway *struct {
		// Namespace contains the gateway's pods.
		Namespace string        `json:"namespace"`
		Values    render.Values `json:"values"`
	} `json:"gateway"`
}

// SecretRef names the store's Secret and its keys. A key is empty if it is not used.
type SecretRef struct{ Name, PasswordKey, SealKey, CAKey string }

// Platform is a validated Config. It is safe for concurrent use.
type Platform struct {
	Config
	// Defaults holds some of the policy chart's values, after Config.Values is applied.
	Defaults struct {
		Store struct {
			URL    string
			Secret SecretRef
		}
		Service struct {
			Port     int32
			Protocol string
		}
		DrainSeconds, CompletionSeconds int32
		Sidecar                         struct{ Port int32 }
		Istio                           struct{ Version string }
		ImagePullSecrets                []corev1.LocalObjectReference
	}

	chart    *render.Chart
	selector labels.Selector
}

// Load reads a Config from the file at path.
func Load(path, kubernetesVersion string) (*Platform, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p := &Platform{}
	if err := yaml.UnmarshalStrict(data, &p.Config); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if p.selector, err = metav1.LabelSelectorAsSelector(&p.NamespaceSelector); err != nil {
		return nil, fmt.Errorf("controller.namespaceSelector: %w", err)
	}
	if p.chart, err = render.LoadChart(p.Values, kubernetesVersion); err != nil {
		return nil, err
	}
	if err := p.chart.DecodeValues(&p.Defaults); err != nil {
		return nil, err
	}
	if err := p.validateValues(); err != nil {
		return nil, fmt.Errorf("the platform's values: %w", err)
	}
	return p, nil
}

// validateValues rejects values with which no policy would render. The new replicas then fail to start, and the
// previous ones keep serving.
func (p *Platform) validateValues() error {
	source, err := p.ParsePolicy(&api.IdempotencyPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: "example"},
		Spec:       []byte(`{"targetRefs": [{"kind": "Service", "name": "example"}], "routes": {"example": {"match": "/", "mode": "off"}}}`),
	})
	if err != nil {
		return err
	}
	release := p.NewRelease(source, Sidecar)
	release.Render("configFiles")
	release.RenderFile("kubeversion.yaml")
	if err := release.Err(); err != nil {
		return err
	}
	_, err = p.Render(source)
	return err
}

// HasIstio reports whether pods may use Istio's proxy.
func (p *Platform) HasIstio() bool { return p.Defaults.Istio.Version != "" }

// SelectsNamespace reports whether the pods of a namespace may be injected.
func (p *Platform) SelectsNamespace(namespace *corev1.Namespace) bool {
	return p.selector.Matches(labels.Set(namespace.Labels))
}

// Authorize returns an error if the platform does not permit a policy in its namespace.
func (p *Platform) Authorize(policy *Policy, namespace *corev1.Namespace) error {
	if !policy.IsGateway && !p.SelectsNamespace(namespace) {
		return fmt.Errorf("namespace %s does not match the platform's controller.namespaceSelector (%s), so its pods cannot be injected", namespace.Name, p.selector)
	}
	// The name of a Kubernetes namespace has no dot, so no two namespaces share a prefix.
	granted := strings.FieldsFunc(namespace.Annotations[api.RecordNamespacesAnnotation], func(r rune) bool { return r == ',' || r <= ' ' })
	if !strings.HasPrefix(policy.Namespace, namespace.Name+".") && !slices.Contains(granted, policy.Namespace) {
		return fmt.Errorf("spec.namespace: %q could contain another team's records; use a value that starts with %q, or ask the platform team to list it in the Namespace's annotation %s",
			policy.Namespace, namespace.Name+".", api.RecordNamespacesAnnotation)
	}
	return nil
}

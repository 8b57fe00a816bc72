package platform

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/render"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/policy"
)

// The values of the policy chart's attach. The first two are also the values of api.InjectLabel.
const (
	Sidecar      = "sidecar"
	Istio        = "istio"
	EnvoyGateway = "envoyGateway"
)

const maxTargets = 16

var recordNamespaceSyntax = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/-]{0,252}$`)

// Policy is an IdempotencyPolicy that the filter's loader accepts. It is immutable.
type Policy struct {
	Resource *api.IdempotencyPolicy
	// Attachment has its defaults applied, and no groups in TargetRefs.
	api.Attachment
	// Name is the name of the policy document.
	Name      string
	IsGateway bool
	// Set holds the routes without the platform's overrideMode.
	Set *policy.Set

	document []byte
}

// FormatPodSettings returns the fields that a pod reads only when it is created.
func (p *Policy) FormatPodSettings() string {
	return fmt.Sprintf("namespace=%s port=%d protocol=%s drainSeconds=%d completionSeconds=%d", p.Namespace, p.Port, p.Protocol, p.DrainSeconds, p.CompletionSeconds)
}

// ParsePolicy validates a resource's spec.
func (p *Platform) ParsePolicy(resource *api.IdempotencyPolicy) (*Policy, error) {
	if len(resource.Name) > validation.LabelValueMaxLength {
		return nil, fmt.Errorf("metadata.name: longer than %d characters", validation.LabelValueMaxLength)
	}
	var document render.Values
	if err := json.Unmarshal(resource.Spec, &document); err != nil {
		return nil, fmt.Errorf("spec: %w", err)
	}
	attachment := render.Values{}
	for name, value := range document {
		switch {
		case slices.Contains([]string{"targetRefs", "namespace", "port", "protocol", "drainSeconds", "completionSeconds"}, name):
			attachment[name] = value
			delete(document, name)
		case strings.HasSuffix(name, "File") && value != nil:
			return nil, fmt.Errorf("spec.%s: a policy resource must not name a file of the proxy; give the content in spec.%s", name, strings.TrimSuffix(name, "File"))
		}
	}
	for name, fallback := range map[string]string{"apiVersion": policy.APIVersion, "name": resource.Name} {
		if document[name] == nil {
			document[name] = fallback
		}
	}
	result := &Policy{Resource: resource}
	result.Name, _ = document["name"].(string)
	if err := p.readAttachment(attachment, result); err != nil {
		return nil, err
	}
	var err error
	if result.document, err = json.Marshal(document); err != nil {
		return nil, err
	}
	if result.Set, err = policy.Parse("spec", result.document); err != nil {
		return nil, formatLoadError(err, "spec.")
	}
	if result.Name == revisionPolicy {
		return nil, fmt.Errorf("spec.name: %s is reserved", revisionPolicy)
	}
	return result, nil
}

func (p *Platform) readAttachment(fields render.Values, result *Policy) error {
	data, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	if err := yaml.UnmarshalStrict(data, &result.Attachment); err != nil {
		return fmt.Errorf("spec.targetRefs: an item has only group, kind and name: %w", err)
	}
	targets := result.TargetRefs
	if len(targets) == 0 || len(targets) > maxTargets {
		return fmt.Errorf("spec.targetRefs: expected 1 to %d items, found %d", maxTargets, len(targets))
	}
	result.IsGateway = targets[0].Kind != "Service"
	for i, target := range targets {
		targets[i].Group = ""
		group, isKnown := map[string]string{"Service": "", "HTTPRoute": api.GatewayAPI.Group, "GRPCRoute": api.GatewayAPI.Group}[target.Kind]
		switch {
		case !isKnown || target.Group != "" && target.Group != group:
			return fmt.Errorf("spec.targetRefs[%d]: expected a Service, or an HTTPRoute or GRPCRoute of %s", i, api.GatewayAPI.Group)
		case (target.Kind != "Service") != result.IsGateway:
			return fmt.Errorf("spec.targetRefs[%d]: a policy targets either Services or routes; write two policies", i)
		case validation.IsDNS1123Subdomain(target.Name) != nil:
			return fmt.Errorf("spec.targetRefs[%d].name: %s is not the name of an object", i, strict.Quote(target.Name))
		case slices.Contains(targets[:i], targets[i]):
			return fmt.Errorf("spec.targetRefs[%d]: %s is listed twice", i, target)
		}
	}
	suffix := "service"
	switch {
	case result.IsGateway && p.Gateway == nil:
		return errors.New("spec.targetRefs: routes require envoyGateway.enabled in the platform chart")
	case result.IsGateway && (result.Port != 0 || result.Protocol != "" || result.DrainSeconds != 0 || result.CompletionSeconds != 0):
		return errors.New("spec: port, protocol, drainSeconds and completionSeconds apply only to Services")
	case result.IsGateway:
		suffix = "gateway"
	case fields["port"] != nil && validation.IsValidPortNum(int(result.Port)) != nil:
		return fmt.Errorf("spec.port: expected 1 to 65535, found %d", result.Port)
	case !slices.Contains([]string{"", "http1", "http2", "client"}, result.Protocol):
		return fmt.Errorf("spec.protocol: expected http1, http2 or client, found %s", strict.Quote(result.Protocol))
	default:
		result.Port, result.Protocol = cmp.Or(result.Port, p.Defaults.Service.Port), cmp.Or(result.Protocol, p.Defaults.Service.Protocol)
		result.DrainSeconds = cmp.Or(result.DrainSeconds, p.Defaults.DrainSeconds)
		result.CompletionSeconds = cmp.Or(result.CompletionSeconds, p.Defaults.CompletionSeconds)
	}
	result.Namespace = cmp.Or(result.Namespace, result.Resource.Namespace+"."+result.Resource.Name+"."+suffix)
	if !recordNamespaceSyntax.MatchString(result.Namespace) {
		return fmt.Errorf("spec.namespace: expected up to 253 letters, digits and ._:/-, found %s", strict.Quote(result.Namespace))
	}
	return nil
}

// formatLoadError replaces the loader's file and line, which refer to generated JSON, with the field's path.
func formatLoadError(err error, fieldPrefix string) error {
	list, ok := errors.AsType[strict.Errors](err)
	if !ok {
		return err
	}
	var formatted []error
	for _, item := range list {
		formatted = append(formatted, errors.New(FormatFieldError(item, fieldPrefix)))
	}
	return errors.Join(formatted...)
}

// FormatFieldError returns an error or a warning of the loader with its field's path in the resource.
func FormatFieldError(err *strict.Error, fieldPrefix string) string {
	return strings.TrimSuffix(fieldPrefix+err.Field, ".") + ": " + strings.ReplaceAll(err.Reason, " (spec:1)", "")
}

// NewRelease returns the policy chart's context for a policy and an attachment.
func (p *Platform) NewRelease(source *Policy, attach string, overrides ...render.Values) *render.Release {
	var document render.Values
	// ParsePolicy has encoded the document.
	_ = json.Unmarshal(source.document, &document)
	values := render.Values{"attach": attach, "policy": document, "namespace": source.Namespace}
	if source.IsGateway {
		var targets []any
		for _, target := range source.TargetRefs {
			targets = append(targets, render.Values{"name": target.Name})
		}
		// The platform's env is for injected proxies. The gateway's comes from its EnvoyProxy.
		values["envoyGateway"], values["env"] = render.Values{"targetRefs": targets}, []any{}
		overrides = append(overrides, p.Gateway.Values)
	} else {
		values["service"] = render.Values{"port": float64(source.Port), "protocol": source.Protocol}
		values["drainSeconds"], values["completionSeconds"] = float64(source.DrainSeconds), float64(source.CompletionSeconds)
	}
	return p.chart.NewRelease(source.Resource.Namespace, source.Resource.Name, append(overrides, values)...)
}

package platform

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/render"
	"github.com/idemgate/idemgate/policy"
)

// ModuleName is the name of the filter's module in an EnvoyProxy.
const ModuleName = "idemgate"

// maxDocumentSize leaves space for metadata within a ConfigMap's limit of 1 MiB.
const maxDocumentSize = 1000 << 10

// A proxy's /policies lists routes, but not all of their settings. So that it identifies the loaded revision in
// every release of the filter, each policy is loaded with a second one, whose only route is named after the
// revision. That route is off, and has a reserved host name.
const (
	revisionPolicy   = "idemgate-revision"
	revisionDocument = `{"apiVersion": "idemgate/v1", "name": "` + revisionPolicy + `", "hosts": ["idemgate.invalid"],
  "routes": {"%s": {"match": "UNLOCK /.idemgate/revision", "mode": "off"}}}`
)

// Output is the configuration that the proxies of a policy need.
type Output struct {
	// Revision identifies the resource, its generation and the platform's overrideMode, as UID.HASH.
	Revision string
	// Modes counts the routes in each mode, such as "2 enforce, 1 observe".
	Modes string
	// Objects are a ConfigMap and any EnvoyFilters, or an EnvoyExtensionPolicy. Callers must not modify them.
	Objects []client.Object
}

// Render returns the objects for a policy, or the error with which the policy chart rejects it.
func (p *Platform) Render(source *Policy) (*Output, error) {
	attach := Sidecar
	if source.IsGateway {
		attach = EnvoyGateway
	} else if p.HasIstio() {
		attach = Istio
	}
	release := p.NewRelease(source, attach)
	name, document, settings := release.Render("name"), release.Render("policy"), release.Render("settings")
	if err := release.Err(); err != nil {
		return nil, err
	}
	if len(document) > maxDocumentSize {
		return nil, fmt.Errorf("spec: the policy has %d bytes as indented JSON, and the limit is %d", len(document), maxDocumentSize)
	}
	resource := source.Resource
	digest := sha256.Sum256(fmt.Appendln(nil, resource.Generation, document))
	output := &Output{Revision: fmt.Sprintf("%s.%x", resource.UID, digest[:8])}
	revision := fmt.Sprintf(revisionDocument, "r"+output.Revision)
	set, err := policy.ParseFiles([]policy.File{{Name: "spec", Data: []byte(document)}, {Name: "revision", Data: []byte(revision)}}, nil)
	if err != nil {
		return nil, formatLoadError(err, "spec.")
	}
	output.Modes = countModes(set)

	if source.IsGateway {
		extension, err := buildExtensionPolicy(source, settings, revision)
		if err != nil {
			return nil, err
		}
		extension.SetName(name)
		output.Objects = append(output.Objects, extension)
	} else {
		output.Objects = append(output.Objects, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Data:       map[string]string{"policy.json": document, "revision.json": revision},
		})
	}
	if attach == Istio {
		for _, filter := range release.RenderFile("envoyfilter.yaml") {
			output.Objects = append(output.Objects, &unstructured.Unstructured{Object: filter})
		}
	}
	for _, object := range output.Objects {
		object.SetNamespace(resource.Namespace)
		object.SetLabels(map[string]string{api.ManagedByLabel: api.ControllerName, api.PolicyLabel: resource.Name})
		object.SetOwnerReferences([]metav1.OwnerReference{{
			APIVersion: api.GroupVersion.String(), Kind: "IdempotencyPolicy", Name: resource.Name, UID: resource.UID, Controller: new(true),
		}})
	}
	return output, release.Err()
}

// ParseRevision returns the Output.Revision that a route on a proxy's /policies page encodes, if it encodes one.
func ParseRevision(policyName, routeName string) (revision string, ok bool) {
	return strings.TrimPrefix(routeName, "r"), policyName == revisionPolicy
}

// buildExtensionPolicy enables the module on the policy's own routes. Only the policy document and the namespace
// in settings come from the service team.
func buildExtensionPolicy(source *Policy, settings, revision string) (*unstructured.Unstructured, error) {
	var config, revisionValues render.Values
	if err := json.Unmarshal([]byte(settings), &config); err != nil {
		return nil, err
	}
	if err := json.Unmarshal([]byte(revision), &revisionValues); err != nil {
		return nil, err
	}
	config["policies"] = append(config["policies"].([]any), revisionValues)
	var targets []any
	for _, target := range source.TargetRefs {
		targets = append(targets, render.Values{"group": api.GatewayAPI.Group, "kind": target.Kind, "name": target.Name})
	}
	extension := api.NewObject(api.ExtensionPolicyKind)
	extension.Object["spec"] = render.Values{
		"targetRefs": targets,
		// The extensions of a policy on the Gateway stay in effect on these routes.
		"mergeType":     "StrategicMerge",
		"dynamicModule": []any{render.Values{"name": ModuleName, "filterName": ModuleName, "config": config}},
	}
	return extension, nil
}

func countModes(set *policy.Set) string {
	counts := map[policy.Mode]int{}
	for _, route := range set.Routes() {
		switch {
		case route.Policy == revisionPolicy:
		case route.Mode == policy.Enforce && route.EnforcePercent < 100:
			counts["partial"]++
		default:
			counts[route.Mode]++
		}
	}
	var parts []string
	for _, mode := range []policy.Mode{policy.Enforce, "partial", policy.Observe, policy.Off} {
		if counts[mode] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[mode], mode))
		}
	}
	return strings.Join(parts, ", ")
}

package charts

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

const (
	gatewayModule   = "github.com/envoyproxy/gateway@v1.10.0"
	gatewayChecksum = "h1:5YzZWQScg1DmzhmoxTf2ugYqspKhvCljIk4G32D97cE="
)

type envoyProxy struct {
	DynamicModules []struct {
		Name       string
		DoNotClose bool
		Source     struct{ Local struct{ Path string } }
	}
	FilterOrder []filterPosition
	Shutdown    struct{ MinDrainDuration string }
	Provider    struct {
		Kubernetes struct {
			EnvoyDeployment struct {
				Replicas       int
				InitContainers []container
				Container      container
				Pod            struct {
					Labels  map[string]string
					Volumes []volume
				}
			}
		}
	}
}

type jsonObject = map[string]any

// getObject follows a path of keys, taking the first element of each list.
func getObject(value any, path ...string) jsonObject {
	if list, ok := value.([]any); ok {
		value = list[0]
	}
	if len(path) == 0 {
		return value.(jsonObject)
	}
	return getObject(value.(jsonObject)[path[0]], path[1:]...)
}

func readGatewayFile(t *testing.T, path string) []byte {
	data, err := fs.ReadFile(openModule(t, gatewayModule, gatewayChecksum), path)
	testutil.Must(t, err)
	return data
}

// readGolden returns the first resource of the xDS that Envoy Gateway's own tests expect for dynamic modules.
func readGolden(t *testing.T, resourceType string) jsonObject {
	return getObject(parse[any](t, readGatewayFile(t, "internal/xds/translator/testdata/out/xds-ir/dynamicmodule."+resourceType+".yaml")))
}

// reroutingFilter clears the route cache after it sets a header, as a JWT filter with recomputeRoute does.
const reroutingFilter = `{name: reroute, typedConfig: {"@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua,
  defaultSourceCode: {inlineString: "function envoy_on_request(r) r:headers():replace('x-tier', 'paid') end"}}}`

// startGateway runs the pod that an EnvoyProxy describes, with Envoy Gateway's golden listener and route table.
// Only the port, the RDS source, the route's match and the module change; the golden's other modules are removed.
// With reroute, a request first matches a second rule of the same HTTPRoute.
func startGateway(t *testing.T, s testEnvironment, namespace objects, spec envoyProxy, reroute bool) attachment {
	deployment := spec.Provider.Kubernetes.EnvoyDeployment
	var template podTemplate
	template.Spec.InitContainers, template.Spec.Volumes = deployment.InitContainers, deployment.Pod.Volumes
	p := newPod(t, template)
	p.edits = []string{`\"admin\":\":`, `\"admin\":\"127.0.0.1:`}
	p.initialize(nil)

	listener, routeTable := readGolden(t, "listeners"), readGolden(t, "routes")
	listener["@type"] = "type.googleapis.com/envoy.config.listener.v3.Listener"
	routeTable["@type"] = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"
	manager, virtualHost := getObject(listener, "defaultFilterChain", "filters", "typedConfig"), getObject(routeTable, "virtualHosts")
	filters, rule := manager["httpFilters"].([]any), getObject(virtualHost, "routes")
	module, router := getObject(filters, "typedConfig"), filters[len(filters)-1]
	rule["match"] = jsonObject{"prefix": "/"}
	manager["httpFilters"], virtualHost["routes"], virtualHost["domains"] = []any{filters[0], router}, []any{rule}, []string{"*"}
	if reroute {
		fallback := maps.Clone(rule)
		delete(fallback, "route")
		fallback["name"], fallback["directResponse"] = "fallback", jsonObject{"status": 404}
		rule["match"] = parse[any](t, "{prefix: /, headers: [{name: x-tier, presentMatch: true}]}")
		manager["httpFilters"], virtualHost["routes"] = []any{parse[any](t, reroutingFilter), filters[0], router}, []any{rule, fallback}
	}
	routesPath := harness.WriteFile(t, filepath.Join(p.dir, "routes.json"), toJSON(t, jsonObject{"resources": []any{routeTable}}))
	getObject(manager, "rds")["configSource"] = jsonObject{"pathConfigSource": jsonObject{"path": routesPath}}

	buildConfig := func(namespace objects) proxyConfig {
		setModuleConfig(t, module, spec, namespace)
		return proxyConfig{cluster: getObject(rule, "route")["cluster"].(string), buildListener: func(_ proxyConfig, port string) string {
			number, _ := strconv.Atoi(port)
			listener["address"] = jsonObject{"socketAddress": jsonObject{"address": "127.0.0.1", "portValue": number}}
			return toJSON(t, jsonObject{"resources": []any{listener}})
		}}
	}
	proxy := startMeshProxy(t, p, deployment.Container.VolumeMounts, nil, s.service.Addr, buildConfig(namespace))
	return attachment{proxy.addr, func(namespace objects) { proxy.update(buildConfig(namespace)) }, []string{"http://" + proxy.admin}}
}

// setModuleConfig fills a DynamicModuleFilter from the EnvoyProxy and the namespace's EnvoyExtensionPolicy.
func setModuleConfig(t *testing.T, module jsonObject, proxy envoyProxy, namespace objects) {
	t.Helper()
	policy := parse[struct {
		TargetRefs    []struct{ Kind, Name string }
		DynamicModule []struct {
			Name, FilterName string
			Config           json.RawMessage
		}
	}](t, namespace.find(t, "EnvoyExtensionPolicy", "").Spec)
	namespace.find(t, policy.TargetRefs[0].Kind, policy.TargetRefs[0].Name)
	used, registered := policy.DynamicModule[0], proxy.DynamicModules[0]
	if used.Name != registered.Name {
		t.Fatalf("the policy uses the module %s, but the proxy registers %s", used.Name, registered.Name)
	}
	module["dynamicModuleConfig"] = parse[any](t, fmt.Sprintf("{doNotClose: %t, module: {local: {filename: %q}}}", registered.DoNotClose, registered.Source.Local.Path))
	module["filterName"], getObject(module, "filterConfig")["value"] = used.FilterName, string(used.Config)
}

func TestRecomputedRouteRunsOnce(t *testing.T) {
	t.Parallel()
	s, storeAddr := newTestEnvironment(t), testserver.FreeAddr(t)
	platform := render(t, platformChart, exampleValues(platformChart, "everything"), "--set=valkey.port="+getPort(storeAddr))
	startValkey(t, valkeyPod(t, platform), platform)
	service := render(t, parentChart(t), s.values(t, "redis://"+storeAddr), "--set="+route+"mode=enforce",
		writeValues(t, "idemgate: {attach: envoyGateway, envoyGateway: {standalone: true, targetRefs: [{name: payments}]}}"))
	r := &rollout{t: t, testEnvironment: s, attachment: startGateway(t, s, service, parse[envoyProxy](t, platform.find(t, "EnvoyProxy", "").Spec), true)}
	r.waitForRoute("enforce", 100, "1")
	r.expect(r.storeNewKey(), payment, "replay")
	run(t, exec.Command(harness.CLI(t), append([]string{"doctor"}, r.doctorArgs...)...))
}

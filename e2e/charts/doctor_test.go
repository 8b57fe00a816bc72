package charts

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// TestCluster runs doctor on safe configurations. This one reaches Envoy through ECDS, as a TypedStruct, and is unsafe.
func TestDoctorReadsARunningEnvoy(t *testing.T) {
	t.Parallel()
	const extension = `{resources: [{"@type": type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig, name: guard, typed_config: {
  "@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor,
  value: {grpc_service: {envoy_grpc: {cluster_name: idemgate}}, failure_mode_allow: true}}}]}`
	const bootstrap = `{node: {id: test, cluster: test}, admin: {address: {socket_address: {address: 127.0.0.1, port_value: %s}}},
  static_resources: {clusters: [{name: idemgate}], listeners: [{name: public, address: {socket_address: {address: 127.0.0.1, port_value: 0}},
    filter_chains: [{filters: [{name: manager, typed_config: {
      "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: public,
      route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{name: pay, match: {prefix: /}, route: {cluster: idemgate, internal_redirect_policy: {}}}]}]},
      http_filters: [
        {name: guard, config_discovery: {config_source: {path_config_source: {path: %q}},
          type_urls: [type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor]}},
        {name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]}}]}]}]}}`
	admin := testserver.FreeAddr(t)
	config := fmt.Sprintf(bootstrap, getPort(admin), harness.WriteFile(t, filepath.Join(t.TempDir(), "ecds.yaml"), extension))
	envoy := testserver.Run(t, exec.Command(testutil.ToolPath(t, "envoy"), "--disable-hot-restart", "--concurrency", "1", "--config-yaml", config))
	var dump string
	envoy.WaitUntilReady("the ECDS resource", func() (err error) {
		if _, dump, err = harness.Get("http://" + admin + "/config_dump"); err == nil && !strings.Contains(dump, "failure_mode_allow") {
			err = fmt.Errorf("%d bytes without it", len(dump))
		}
		return err
	})

	doctor := exec.Command(harness.CLI(t), "doctor", "http://"+admin)
	output, _ := doctor.CombinedOutput()
	line := 1 + strings.Count(dump[:strings.Index(dump, "failure_mode_allow")], "\n")
	for _, expected := range []string{
		fmt.Sprintf(`/config_dump:%d: listener "public": remove failure_mode_allow`, line),
		`listener "public": route "pay": remove the internal redirect`,
	} {
		if doctor.ProcessState.ExitCode() != 1 || !strings.Contains(string(output), expected) {
			t.Errorf("expected exit code 1 and %q, got %d:\n%s", expected, doctor.ProcessState.ExitCode(), output)
		}
	}
}

package doctor

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/idemgate/idemgate/internal/testutil"
)

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testutil.Must(t, err)
	return string(data)
}

func check(t *testing.T, config string, options Options) []Finding {
	t.Helper()
	findings, err := Check([]byte(config), options)
	testutil.Must(t, err)
	return findings
}

// The placeholders in testdata are comments of the form #name. A case replaces one with YAML on the same line.
type testCase struct {
	// old is replaced by new, once.
	old, new string
	// expected is a regular expression for a finding, or empty if there must be none.
	expected string
}

const (
	luaFilter      = `- {name: lua, typed_config: {"@type": x.v3.Lua}}`
	jwtFilter      = `- {name: jwt, typed_config: {"@type": x.v3.JwtAuthentication}}`
	injectorFilter = `- {name: injector, typed_config: {"@type": x.v3.CredentialInjector}}`
	disableFilter  = `typed_per_filter_config: {idemgate: {"@type": x.v3.FilterConfig, disabled: true}}`
	directRelay    = `{service: "http://127.0.0.1:8080", cluster: service}`
	listenerRelay  = `{listener: "unix:///run/relay.sock"}`
)

// runCases checks each case as YAML, and as JSON in camelCase.
func runCases(t *testing.T, base string, options Options, cases []testCase) {
	t.Helper()
	for _, c := range append(cases, testCase{}) {
		if !strings.Contains(base, c.old) {
			t.Fatalf("the configuration does not contain %q", c.old)
		}
		config := strings.Replace(base, c.old, c.new, 1)
		for _, encoded := range []string{config, "\ufeff" + strings.ReplaceAll(config, "\n", "\r\n"), convertToCamelCaseJSON(t, config)} {
			findings := check(t, encoded, options)
			expected := regexp.MustCompile("(?i)" + strings.ReplaceAll(c.expected, "_", "_?"))
			if slices.ContainsFunc(findings, func(f Finding) bool { return expected.MatchString(f.String()) }) != (c.expected != "") {
				t.Errorf("%q -> %q: got %q, expected %q", c.old, c.new, findings, c.expected)
				break
			}
		}
	}
}

func convertToCamelCaseJSON(t *testing.T, config string) string {
	var document any
	testutil.Must(t, yaml.Unmarshal([]byte(config), &document))
	data, err := json.MarshalIndent(document, "", "\t")
	testutil.Must(t, err)
	return regexp.MustCompile(`(?m)^\t*"\w+":`).ReplaceAllStringFunc(string(data), func(key string) string {
		return regexp.MustCompile(`_.`).ReplaceAllStringFunc(key, func(pair string) string { return strings.ToUpper(pair[1:]) })
	})
}

func loadModuleConfig(t *testing.T, relay string) string {
	return strings.Replace(readFile(t, "testdata/module.yaml"), "RELAY", relay, 1)
}

func TestShippedExamplesPass(t *testing.T) {
	var paths []string
	for _, pattern := range []string{"envoy.yaml", "examples/*/envoy.yaml", "examples/*/*/envoy.yaml"} {
		matches, _ := filepath.Glob(filepath.Join(testutil.Root(), pattern))
		if len(matches) == 0 {
			t.Fatalf("no file matches %s", pattern)
		}
		paths = append(paths, matches...)
	}
	for _, path := range paths {
		options := Options{Directory: testutil.Root()}
		options.ProcessorSettings, _ = os.ReadFile(filepath.Join(filepath.Dir(path), "idemgate.yaml"))
		for _, finding := range check(t, readFile(t, path), options) {
			t.Errorf("%s:%s", path, finding)
		}
	}
}

func TestFindingNamesLineListenerAndRoute(t *testing.T) {
	config := strings.Replace(loadModuleConfig(t, directRelay), "#action", "prefix_rewrite: /v2", 1)
	for _, encoded := range []string{config, convertToCamelCaseJSON(t, config)} {
		line := 1 + slices.IndexFunc(strings.Split(encoded, "\n"), func(line string) bool { return strings.Contains(line, "/v2") })
		findings := check(t, encoded, Options{})
		if len(findings) != 1 || findings[0].Line != line || findings[0].Listener != "public" || findings[0].Route != "payments" {
			t.Errorf("got %q, expected one finding at line %d", findings, line)
		}
	}
}

func TestFilterChain(t *testing.T) {
	runCases(t, loadModuleConfig(t, `""`), Options{}, []testCase{
		{"#before", jwtFilter, ""},
		{"#before", `- {name: future, typed_config: {"@type": example.v9.Unknown, setting: [1]}}`, ""},
		{"#after", jwtFilter, `route "payments": move filter "jwt" before idemgate`},
		{"#after", `- {name: unknown}`, `move filter "unknown"`},
		{"#after", `- {name: jwt, disabled: true}`, ""},
		{"#after", injectorFilter, ""},
		{"#before", injectorFilter, "move the credential injector"},
		{"name: idemgate, do_not_close: true", "do_not_close: true, module: {remote: {sha256: a}}", "local file"},
		{", do_not_close: true", "", "set do_not_close"},
		{"#entry", "is_optional: true", "remove is_optional"},
		{"#entry", "disabled: true", "no route enables it"},
		{"#before", `- {name: wrapper, typed_config: {extension_config: {typed_config: {"@type": x.DynamicModuleFilter, filter_name: idemgate}}}}`, "matcher can skip"},
		{"#route", disableFilter, `route "payments": idemgate is disabled`},
		{"#host", disableFilter, `route "payments": idemgate is disabled`},
		{"#table", disableFilter, `route "payments": idemgate is disabled`},
		{"#health", disableFilter, ""},
		{"#first", `- {match: {prefix: /v1, headers: [{name: beta}]}, route: {cluster: other}, ` + disableFilter + `}`, `route "api\[0\]": idemgate is disabled`},
		{"#last", `- {match: {prefix: /}, route: {cluster: other}, ` + disableFilter + `}`, ""},
		{"#action", "request_mirror_policies: [{cluster: other}]", "remove request_mirror_policies"},
		{"#host", "request_mirror_policies: [{cluster: other}]", "remove request_mirror_policies"},
		{"#table", "request_mirror_policies: [{cluster: other}]", "remove request_mirror_policies"},
		{"#cluster", "typed_extension_protocol_options: {envoy.extensions.upstreams.http.v3.HttpProtocolOptions: {request_mirror_policies: [{cluster: other}]}}", "mirror"},
		{"#first", `- {match: {prefix: /search}, route: {cluster: other, request_mirror_policies: [{cluster: other}]}}`, ""},
		{"#action", "internal_redirect_policy: {}", "internal redirect"},
		{"#action", "internal_redirect_action: handle_internal_redirect", "internal redirect"},
		{"#action", "prefix_rewrite: /v2", ""},
		{"#host", "matcher: {}", "matcher tree"},
		{"route_config: &routes", "rds: {route_config_name: absent}\n                unused: &routes", "route table is not in this input"},
	})
}

func TestRecomputedRoute(t *testing.T) {
	base := loadModuleConfig(t, `""`)
	const recomputingJWT = `- {name: jwt, typed_config: {"@type": x.v3.JwtAuthentication, providers: {p: {clear_route_cache: true}}}}`
	runCases(t, strings.Replace(base, "#first", `- {name: fallback, match: {prefix: /, headers: [{name: x-tier, present_match: false}]}, direct_response: {status: 404}, `+disableFilter+`}`, 1), Options{}, []testCase{
		{"#before", jwtFilter, ""},
		{"#before", recomputingJWT, `route "fallback": filter "jwt" can recompute this route to the guarded route "payments"`},
	})
	runCases(t, strings.Replace(base, "#health", disableFilter, 1), Options{}, []testCase{
		{"#before", recomputingJWT, ""},
		{"#before", luaFilter, `route "health": filter "lua" can recompute`},
	})
}

func TestOptInFilterOnASharedGateway(t *testing.T) {
	base := strings.NewReplacer("#entry", "disabled: true", "#route", "typed_per_filter_config: {idemgate: {config: {}}}", `domains: ["*"]`, "domains: [api.test]",
		"#last", "\n                    - {name: other, domains: [other.test], routes: [{match: {prefix: /}, route: {cluster: other}}]}").Replace(loadModuleConfig(t, `""`))
	runCases(t, base, Options{}, []testCase{
		{"name: shop,", "name: shop, hosts: [api.test],", ""},
		{"name: shop,", "name: shop, hosts: [api.test, other.test],", `route "other\[0\]": idemgate is disabled`},
	})
}

func TestSettings(t *testing.T) {
	base := loadModuleConfig(t, `""`)
	runCases(t, base, Options{}, []testCase{
		{`relay: ""`, `relay: http://127.0.0.1:8080`, `rejects its settings.*\{listener:`},
		{`relay: ""`, `relay: {listener: "http://127.0.0.1:0"}`, "rejects its settings.*port"},
		{`"memory://"`, `"redis://127.0.0.1:1"`, "secretsFile: missing"},
		{`"memory://"`, `"redsi://x", secretsFile: /absent`, "rejects its settings.*url"},
		{`"memory://"`, `"redis://127.0.0.1:1", secretsFile: /absent, passwordFile: /absent`, ""},
		{"POST /v1/payments", "POST v1", "rejects its settings"},
	})

	const template = `{static_resources: {listeners: {name: l, filter_chains: {filters: {typed_config: {"@type": x.HttpConnectionManager,
  route_config: {virtual_hosts: {name: v, routes: {match: {path: /health}, route: {cluster: c}, ` + disableFilter + `}}},
  http_filters: {name: idemgate, typed_config: {"@type": x.DynamicModuleFilter, dynamic_module_config: {do_not_close: true}, filter_config: %s}}}}}}}}`
	const document = `{policies: /absent, namespace: "1", store: {url: "memory://", replicas: 0}}`
	for _, packed := range []string{
		`{"@type": google.protobuf.Struct, value: ` + document + `}`,
		`{"@type": google.protobuf.BytesValue, value: "` + base64.StdEncoding.EncodeToString([]byte(document)) + `"}`,
	} {
		if findings := check(t, fmt.Sprintf(template, packed), Options{}); len(findings) != 1 || !strings.Contains(findings[0].Message, "pass --policies") {
			t.Errorf("%s: got %q, expected only the disabled route", packed, findings)
		}
	}
}

func TestDirectRelay(t *testing.T) {
	const headerRule = "response_headers_to_remove: [x-internal]"
	runCases(t, loadModuleConfig(t, directRelay), Options{}, []testCase{
		{"#action", "prefix_rewrite: /v2", "skips prefix_rewrite"},
		{"#action", "host_rewrite_literal: other", "skips host_rewrite_literal"},
		{"#action", "rate_limits: [{}]", "skips rate_limits"},
		{"#action", "max_stream_duration: {max_stream_duration: 5s}", "skips max_stream_duration"},
		{"#action", "idle_timeout: 5s", "skips idle_timeout"},
		{"#action", "max_stream_duration: {max_stream_duration: 0s, grpc_timeout_header_max: 0s}", ""},
		{"#action", "retry_policy: {retry_on: reset-before-request}", ""},
		{"timeout: 0s #timeout", "", "timeout of 15s"},
		{"timeout: 0s #timeout", "timeout: {seconds: 3}", "timeout of 3s"},
		{"#route", headerRule, "skips response_headers_to_remove"},
		{"#host", headerRule, "skips response_headers_to_remove"},
		{"#table", "request_headers_to_add: [{header: {key: a, value: b}}]", "skips request_headers_to_add"},
		{"#health", headerRule, ""},
		{"cluster: service #target", "weighted_clusters: {clusters: [{name: service}, {name: other}]}", "skips weighted_clusters"},
		{"cluster: service #target", "cluster_header: x-cluster", "skips cluster_header"},
		{"#first", `- {match: {prefix: /v1, headers: [{name: beta}]}, route: {cluster: other, prefix_rewrite: /}}`, ""},
		{"#first", `- {match: {prefix: /v1, headers: [{name: beta}]}, direct_response: {status: 403}}`, ""},
		{"#last", `- {match: {prefix: /}, route: {cluster: service}}`, "timeout of 15s"},
		{"#after", injectorFilter, `relayed attempts skip filter "injector"`},
		{"#cluster", `transport_socket: {name: tls, typed_config: {"@type": x.UpstreamTlsContext}}`, "TLS"},
		{"#cluster", `transport_socket_matches: [{transport_socket: {name: tls}}]`, "TLS"},
		{"#cluster", "typed_extension_protocol_options: {envoy.extensions.upstreams.http.v3.HttpProtocolOptions: {http_filters: [{name: lua}]}}", "upstream filter lua"},
		{`8080", cluster: service}`, `8080", cluster: absent}`, "no cluster has that name"},
		{"port_value: 8080", "port_value: 8081", "has the endpoint 127.0.0.1:8081"},
		{"http://127.0.0.1:8080", "http://localhost:8080", ""},
	})
}

func TestRelayListener(t *testing.T) {
	base := loadModuleConfig(t, listenerRelay)
	runCases(t, base, Options{}, []testCase{
		{"#action", "prefix_rewrite: /v2", ""},
		{"path: /run/relay.sock", "path: /run/other.sock", "no HTTP listener has that address"},
		{"#listener", "additional_addresses: [{address: {socket_address: {address: 10.0.0.1, port_value: 1}}}]", "loopback or a Unix socket"},
		{"route_config: *routes", "route_config: {virtual_hosts: []}", `listener "relay": .*route table differs`},
		{"#relayfilter", "- {name: idemgate}", "remove idemgate from the relay listener"},
		{"#relayfilter", luaFilter, `remove filter "lua"`},
		{"#after", injectorFilter, `relayed attempts skip filter "injector"`},
		{"x-envoy-max-retries, value: \"0\"", "x-envoy-max-retries, value: \"1\"", "x-envoy-max-retries to 0"},
		{"key: x-envoy-upstream-rq-per-try-timeout-ms", "key: other", "per-try-timeout-ms to 0"},
		{"OVERWRITE_IF_EXISTS_OR_ADD", "ADD_IF_ABSENT", "x-envoy-max-retries to 0"},
		{"#route", "typed_per_filter_config: {retries: {disabled: true}}", `enable filter "retries"`},
		{"ALWAYS_FORWARD_ONLY", "SANITIZE", "ALWAYS_FORWARD_ONLY"},
		{"#relaymanager", "use_remote_address: true", "remove use_remote_address"},
		{"#mapper", "- {filter: {response_flag_filter: {}}}", "this mapper's headers_to_add"},
		{"default_value: 0", "default_value: 504", "for every status"},
		{"local_reply_config:", "other_config:", "add a local_reply_config"},
		{"#match", "tls_context: {presented: true}", "match.tls_context"},
		{"#match", "dynamic_metadata: [{filter: jwt}]", "match.dynamic_metadata"},
		{"#match", "filter_state: [{key: k}]", "match.filter_state"},
		{"#action", "hash_policy: [{connection_properties: {source_ip: true}}]", "hash_policy.connection_properties"},
		{"#action", "hash_policy: [{header: {header_name: a}}]", ""},
		{"#host", `request_headers_to_add: [{header: {key: a, value: "%DOWNSTREAM_REMOTE_ADDRESS%"}}]`, "DOWNSTREAM_REMOTE_ADDRESS"},
		{"#table", "internal_only_headers: [x-user]", "remove internal_only_headers"},
	})
	overTCP := strings.NewReplacer("unix:///run/relay.sock", "http://127.0.0.1:9", "pipe: {path: /run/relay.sock}", "socket_address: {address: 127.0.0.1, port_value: 9}")
	runCases(t, overTCP.Replace(base), Options{}, []testCase{{"127.0.0.1, port_value: 9}", "0.0.0.0, port_value: 9}", "reaches 0.0.0.0:9"}})
}

func TestProcessor(t *testing.T) {
	directory := filepath.Join(testutil.Root(), "examples", "extproc")
	base := readFile(t, filepath.Join(directory, "envoy.yaml"))
	options := Options{Directory: testutil.Root(), ProcessorSettings: []byte(readFile(t, filepath.Join(directory, "idemgate.yaml")))}
	const field = "failure_mode_allow: false"
	runCases(t, base, options, []testCase{
		{field, "failure_mode_allow: true", "remove failure_mode_allow"},
		{field, "allowed_override_modes: [{}]", "remove allowed_override_modes"},
		{field, "send_body_without_waiting_for_header_response: true", "remove send_body"},
		{field, "observability_mode: true", "remove observability_mode"},
		{field, "forward_rules: {}", "remove forward_rules"},
		{field, "disable_immediate_response: true", "remove disable_immediate_response"},
		{"allow_mode_override: true", "", "set allow_mode_override"},
		{"max_message_timeout: 3600s", "", "set max_message_timeout"},
		{"request_header_mode: SEND", "request_header_mode: SKIP", "request_header_mode to SEND"},
		{"request_header_mode: SEND", "request_body_mode: BUFFERED", "request_body_mode to NONE"},
		{"|upstream-rq-per-try-timeout-ms", "", "allow x-envoy-upstream-rq-per-try-timeout-ms"},
		{"max-retries|", "", "allow x-envoy-max-retries"},
		{"allow_expression:", "disallow_expression:", "allow x-envoy-max-retries"},
		{"allow_expression: {", "allow_envoy: true #", ""},
		{"- xds.cluster_name", "", "add xds.cluster_name"},
		{"- has(xds.cluster_name)", "", `add has\(xds`},
		{"- connection.uri_san_peer_certificate", "", ""},
		{"- response.code_details", "", "add response.code_details"},
		{"untyped: [idemgate]", "untyped: []", "receiving_namespaces"},
		{"2097152", "32768", "above maxRequestBytes"},
		{"stat_prefix: public", "http2_protocol_options: {initial_stream_window_size: 65536}", "initial_stream_window_size"},
		{"timeout: 0s}", "timeout: 9s}", "timeout of 9s"},
		{"- match: {prefix: /}", "- {match: {prefix: /}, route: {cluster: service, timeout: 0s}, typed_per_filter_config: {envoy.filters.http.ext_proc: {overrides: {failure_mode_allow: true}}}}\n" +
			"                        - match: {prefix: /}", "remove failure_mode_allow"},
	})
	if findings := check(t, base, Options{}); len(findings) != 1 || !strings.Contains(findings[0].Message, "--config") {
		t.Errorf("without settings: got %q", findings)
	}
	options.ProcessorSettings = []byte(`{store: {url: "memory://"}, policies: [{apiVersion: idemgate/v1, name: p, routes: {r: {match: POST /p, scope: [peer]}}}]}`)
	runCases(t, base, options, []testCase{{"- connection.uri_san_peer_certificate", "", "add connection.uri_san"}})
	options.ProcessorSettings = []byte(`{store: {url: "memory://"}, policies: examples/grpc/policy.yaml}`)
	runCases(t, base, options, []testCase{{"- xds.node.user_agent_build_version.version.patch", "", "keyed gRPC calls are rejected"}})
}

func TestConfigDump(t *testing.T) {
	runCases(t, readFile(t, "testdata/dump.yaml"), Options{}, []testCase{
		{"#after", jwtFilter, `listener "virtualInbound": route "default": move filter "jwt"`},
		{"timeout: 0s", "timeout: 1s", "timeout of 1s"},
		{"do_not_close: true", "do_not_close: false", "set do_not_close"},
		{"route_config_name: inbound", "route_config_name: absent", "route table is not in this input"},
		{"- name: guard", "- name: other", "no listener has the idemgate filter"},
		{"#error", "error_state: {details: Failed to initialize dynamic module}", "rejected the last update"},
	})
}

func TestInvalidInput(t *testing.T) {
	expanding := "static_resources: &a0 [x, x]\n"
	for i := range 40 {
		expanding += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for config, expected := range map[string]string{
		"":                          "empty",
		"null":                      "expected an Envoy bootstrap",
		"policies: x":               "expected an Envoy bootstrap",
		"{\"configs\": [":           "yaml",
		"static_resources: &a [*a]": "recursive",
		"a: &a {}\nb: {<<: *a}":     "merge key",
		expanding:                   "expands",
	} {
		if _, err := Check([]byte(config), Options{}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.40q: got %v, expected %q", config, err, expected)
		}
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(readFile(f, "testdata/dump.yaml"))
	f.Add(`{"configs": [{"static_listeners": [{}, null], "dynamic_listeners": [{"error_state": {"details": 1}}]}]}`)
	for _, relay := range []string{directRelay, listenerRelay} {
		f.Add(strings.Replace(readFile(f, "testdata/module.yaml"), "RELAY", relay, 1))
	}
	f.Fuzz(func(t *testing.T, config string) {
		findings, _ := Check([]byte(config), Options{Directory: t.TempDir()})
		for _, finding := range findings {
			if finding.Line < 1 {
				t.Errorf("finding without a line: %s", finding)
			}
		}
	})
}

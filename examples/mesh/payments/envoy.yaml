# The sidecar of the payments service.
static_resources:
  listeners:
    - name: payments
      address:
        socket_address: {address: 127.0.0.1, port_value: 10103}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: payments
                tracing:
                  provider:
                    name: envoy.tracers.opentelemetry
                    typed_config:
                      "@type": type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig
                      service_name: payments
                      grpc_service: {envoy_grpc: {cluster_name: jaeger}}
                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        text_format_source:
                          inline_string: "payments %RESPONSE_CODE% outcome=%DYNAMIC_METADATA(idemgate:outcome)% request_fingerprint=%DYNAMIC_METADATA(idemgate:fingerprint)% trace=%TRACE_ID%\n"
                route_config:
                  virtual_hosts:
                    - name: payments
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: upstream, timeout: 0s}
                http_filters:
                  - name: idemgate
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
                      dynamic_module_config: {name: idemgate, do_not_close: true}
                      filter_name: idemgate
                      filter_config:
                        "@type": type.googleapis.com/google.protobuf.StringValue
                        value: |
                          namespace: payments
                          policies: examples/mesh/payments/policy.yaml
                          relay: {service: "http://127.0.0.1:10104", cluster: upstream}
                          store: {url: "redis://127.0.0.1:10110", secretsFile: .cache/mesh/10100/seal}
                          admin: 127.0.0.1:10107
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: upstream
      load_assignment:
        cluster_name: upstream
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 10104}
    - name: jaeger
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: jaeger
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 10108}
# By default, Envoy buffers spans for five seconds.
layered_runtime:
  layers:
    - name: demo
      static_layer: {tracing.opentelemetry.min_flush_spans: 1}

# The edge. It starts each trace, observes, and passes everything on to the Envoy of orders.
static_resources:
  listeners:
    - name: gateway
      address:
        socket_address: {address: 127.0.0.1, port_value: 10100}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                tracing:
                  provider:
                    name: envoy.tracers.opentelemetry
                    typed_config:
                      "@type": type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig
                      service_name: gateway
                      grpc_service: {envoy_grpc: {cluster_name: jaeger}}
                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        text_format_source:
                          inline_string: "gateway %RESPONSE_CODE% outcome=%DYNAMIC_METADATA(idemgate:outcome)% request_fingerprint=%DYNAMIC_METADATA(idemgate:fingerprint)% trace=%TRACE_ID%\n"
                route_config:
                  virtual_hosts:
                    - name: gateway
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: upstream}
                http_filters:
                  - name: idemgate
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
                      dynamic_module_config: {name: idemgate, do_not_close: true}
                      filter_name: idemgate
                      filter_config:
                        "@type": type.googleapis.com/google.protobuf.StringValue
                        value: |
                          namespace: gateway
                          policies: examples/mesh/gateway/policy.yaml
                          store: {url: "redis://127.0.0.1:10110", secretsFile: .cache/mesh/10100/seal}
                          admin: 127.0.0.1:10105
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
                    socket_address: {address: 127.0.0.1, port_value: 10101}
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

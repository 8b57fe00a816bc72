# Envoy with idemgate in front of a gRPC service. "make run EXAMPLE=grpc" starts both.
static_resources:
  listeners:
    - name: public
      address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: public
                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        text_format_source:
                          inline_string: "%PATH(NQ)% %GRPC_STATUS(SNAKE_STRING)% request_fingerprint=%DYNAMIC_METADATA(idemgate:fingerprint)% outcome=%DYNAMIC_METADATA(idemgate:outcome)%\n"
                route_config:
                  virtual_hosts:
                    - name: service
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: service, timeout: 0s}
                http_filters:
                  # Envoy's grpc_web filter goes here if browsers call the service, as do authentication and rate limits.
                  - name: idemgate
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
                      dynamic_module_config: {name: idemgate, do_not_close: true}
                      filter_name: idemgate
                      filter_config:
                        "@type": type.googleapis.com/google.protobuf.StringValue
                        value: |
                          policies: examples/grpc/policy.yaml
                          relay: {service: "http://127.0.0.1:10001", cluster: service}
                          store: {url: "memory://"}
                          admin: 127.0.0.1:10002
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: service
      # gRPC needs HTTP/2.
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 10001}

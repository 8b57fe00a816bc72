# Envoy's JWT filter verifies the token and copies its account claim to a header, which is idemgate's scope.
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
                          inline_string: "%REQ(:METHOD)% %PATH(NQ)% %RESPONSE_CODE% request_fingerprint=%DYNAMIC_METADATA(idemgate:fingerprint)% outcome=%DYNAMIC_METADATA(idemgate:outcome)%\n"
                route_config:
                  virtual_hosts:
                    - name: service
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          # The policy's timeout limits a first attempt.
                          route: {cluster: service, timeout: 0s}
                http_filters:
                  - name: envoy.filters.http.jwt_authn
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
                      providers:
                        demo:
                          issuer: demo
                          remote_jwks:
                            http_uri: {uri: "http://127.0.0.1:10001/jwks.json", cluster: service, timeout: 10s}
                          claim_to_headers:
                            - {claim_name: account, header_name: x-jwt-account}
                      # Cover every path. Where no rule matches, Envoy 1.39 leaves a client's own x-jwt-account in place.
                      rules:
                        - match: {prefix: /}
                          requires: {provider_name: demo}
                  - name: idemgate
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
                      dynamic_module_config: {name: idemgate, do_not_close: true}
                      filter_name: idemgate
                      filter_config:
                        "@type": type.googleapis.com/google.protobuf.StringValue
                        value: |
                          policies: examples/jwt/policy.yaml
                          relay: {service: "http://127.0.0.1:10001", cluster: service}
                          store:
                            url: memory://
                          admin: 127.0.0.1:10002
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: service
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 10001}

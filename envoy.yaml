# Envoy with idemgate in front of one service. "make run" starts both.
#
# By hand, from this directory, after "make build":
#   ENVOY_DYNAMIC_MODULES_SEARCH_PATH=bin envoy -c envoy.yaml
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
                route_config: &routes
                  virtual_hosts:
                    - name: service
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          # The policy's timeout limits a first attempt. A route timeout would end it early.
                          route: {cluster: service, timeout: 0s}
                http_filters:
                  # CORS, authentication, authorisation and rate limits go here:
                  # replays and relayed attempts skip every filter after idemgate.
                  - name: idemgate
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
                      dynamic_module_config: {name: idemgate, do_not_close: true}
                      filter_name: idemgate
                      filter_config:
                        "@type": type.googleapis.com/google.protobuf.StringValue
                        value: |
                          policies: examples/policies
                          # First attempts go here on a connection that outlives the client.
                          relay: {listener: "http://127.0.0.1:10003"}
                          store:
                            # For one process. Replicas need redis:// or postgres://, and a secretsFile.
                            url: memory://
                          admin: 127.0.0.1:10002
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

    # The relay listener. A request to it skips every filter above, so keep it on loopback or a Unix socket.
    - name: relay
      address:
        socket_address: {address: 127.0.0.1, port_value: 10003}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: relay
                route_config: *routes
                # The public listener has already prepared the request, so this one leaves it as it is.
                generate_request_id: false
                stream_idle_timeout: 0s
                forward_client_cert_details: ALWAYS_FORWARD_ONLY
                http_protocol_options: {enable_trailers: true}
                # Marks Envoy's own responses, so that idemgate can release the key of a request that was never sent.
                local_reply_config:
                  mappers:
                    - filter:
                        status_code_filter:
                          comparison: {op: GE, value: {default_value: 0, runtime_key: idemgate.local_replies}}
                      headers_to_add:
                        - header: {key: idemgate-local-reply, value: "%RESPONSE_CODE_DETAILS%"}
                          append_action: OVERWRITE_IF_EXISTS_OR_ADD
                http_filters:
                  # Switches off the routes' retries and hedging, which could send a first attempt twice.
                  - name: envoy.filters.http.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations:
                          - append:
                              header: {key: x-envoy-max-retries, value: "0"}
                              append_action: OVERWRITE_IF_EXISTS_OR_ADD
                          - append:
                              header: {key: x-envoy-upstream-rq-per-try-timeout-ms, value: "0"}
                              append_action: OVERWRITE_IF_EXISTS_OR_ADD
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

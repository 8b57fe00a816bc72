# Envoy 1.37 or later, with idemgate as an external processor. From the root of the checkout:
#
#   go run ./examples/service -listen 127.0.0.1:10001
#   bin/idemgate serve --config examples/extproc/idemgate.yaml
#   envoy -c examples/extproc/envoy.yaml
#
# docs/hosts.md says what each ext_proc line is for.

# Envoy applies no backpressure to idemgate's responses, so this bounds what it buffers for slow clients.
overload_manager:
  refresh_interval: 0.25s
  buffer_factory_config: {minimum_account_to_track_power_of_two: 18}
  resource_monitors:
    - name: envoy.resource_monitors.fixed_heap
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig
        max_heap_size_bytes: 536870912
  actions:
    - name: envoy.overload_actions.reset_high_memory_stream
      triggers:
        - {name: envoy.resource_monitors.fixed_heap, scaled: {scaling_threshold: 0.7, saturation_threshold: 0.9}}
    - name: envoy.overload_actions.stop_accepting_requests
      triggers:
        - {name: envoy.resource_monitors.fixed_heap, threshold: {value: 0.95}}
static_resources:
  listeners:
    - name: public
      address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      # Above the largest maxRequestBytes, or Envoy cannot hold a guarded body.
      per_connection_buffer_limit_bytes: 2097152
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
                          inline_string: >
                            %REQ(:METHOD)% %PATH(NQ)% %RESPONSE_CODE%
                            request_fingerprint=%DYNAMIC_METADATA(idemgate:fingerprint)%
                            outcome=%DYNAMIC_METADATA(idemgate:outcome)%
                route_config:
                  virtual_hosts:
                    - name: service
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          # The policy's timeout limits a first attempt.
                          route: {cluster: service, timeout: 0s}
                http_filters:
                  # CORS, authentication, authorisation and rate limits go here, before idemgate.
                  - name: envoy.filters.http.ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service:
                        envoy_grpc: {cluster_name: idemgate}
                      # With true, Envoy would forward a request that idemgate is already relaying.
                      failure_mode_allow: false
                      # Headers only. idemgate asks for the bodies of guarded requests by override.
                      processing_mode:
                        request_header_mode: SEND
                        response_header_mode: SEND
                      allow_mode_override: true
                      # idemgate extends the timeout while it waits for the service or for a first response.
                      message_timeout: 10s
                      max_message_timeout: 3600s
                      # Lets idemgate switch the router's retries and hedging off for a first attempt.
                      mutation_rules:
                        allow_expression: {regex: "x-envoy-(max-retries|upstream-rq-per-try-timeout-ms)"}
                      request_attributes:
                        # These say whether the route has a cluster, and which.
                        - xds.cluster_name
                        - has(xds.cluster_name)
                        # These say whether Envoy can stream replays and relayed responses, which gRPC needs.
                        - xds.node.user_agent_build_version.version.minor_number
                        - xds.node.user_agent_build_version.version.patch
                        # These are only needed for "scope: [peer]".
                        - connection.uri_san_peer_certificate
                        - connection.dns_san_peer_certificate
                        - connection.subject_peer_certificate
                      # These tell the service's responses from Envoy's own.
                      response_attributes:
                        - response.code_details
                        - upstream.request_attempt_count
                      metadata_options:
                        receiving_namespaces:
                          untyped: [idemgate]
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
    - name: idemgate
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      # Each guarded request in flight holds one stream, and the defaults stop at 1024.
      circuit_breakers:
        thresholds:
          - {max_requests: 16384, max_pending_requests: 16384}
      load_assignment:
        cluster_name: idemgate
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 10003}

# The tests replace the placeholders: the comments below, and the value of relay.
static_resources:
  listeners:
    - name: public
      address: {socket_address: {address: 0.0.0.0, port_value: 10000}}
      filter_chains:
        - filters:
            - name: manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                route_config: &routes
                  #table
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      #host
                      routes:
                        #first
                        - name: health
                          match: {path: /health}
                          route: {cluster: service}
                          #health
                        - name: payments
                          match:
                            prefix: /v1/
                            #match
                          #route
                          route:
                            cluster: service #target
                            timeout: 0s #timeout
                            #action
                        #last
                http_filters:
                  #before
                  - name: idemgate
                    #entry
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
                      dynamic_module_config: {name: idemgate, do_not_close: true}
                      filter_name: idemgate
                      filter_config:
                        "@type": type.googleapis.com/google.protobuf.StringValue
                        value: |
                          relay: RELAY
                          store: {url: "memory://"}
                          policies:
                            - {apiVersion: idemgate/v1, name: shop, routes: {pay: {match: POST /v1/payments, scope: [{header: x-account-id}]}}}
                  #after
                  - name: envoy.filters.http.router
    - name: relay
      address:
        pipe: {path: /run/relay.sock}
      #listener
      default_filter_chain:
        filters:
          - name: manager
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
              route_config: *routes
              forward_client_cert_details: ALWAYS_FORWARD_ONLY
              #relaymanager
              http_filters:
                #relayfilter
                - name: retries
                  typed_config:
                    "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                    mutations:
                      request_mutations:
                        - append: {header: {key: x-envoy-max-retries, value: "0"}, append_action: OVERWRITE_IF_EXISTS_OR_ADD}
                        - append: {header: {key: x-envoy-upstream-rq-per-try-timeout-ms, value: "0"}, append_action: OVERWRITE_IF_EXISTS_OR_ADD}
                - name: envoy.filters.http.router
              local_reply_config:
                mappers:
                  #mapper
                  - filter: {status_code_filter: {comparison: {op: GE, value: {default_value: 0, runtime_key: k}}}}
                    headers_to_add: [{header: {key: idemgate-local-reply, value: "%RESPONSE_CODE_DETAILS%"}}]
  clusters:
    - name: service
      #cluster
      load_assignment:
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}}]}]
    - name: other

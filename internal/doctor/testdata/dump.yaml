# A /config_dump in the shape of an Istio sidecar's, with RDS, ECDS and TypedStruct.
configs:
  - "@type": type.googleapis.com/envoy.admin.v3.ClustersConfigDump
    dynamic_active_clusters:
      - cluster: {name: "inbound|8080||", type: ORIGINAL_DST}
  - "@type": type.googleapis.com/envoy.admin.v3.EcdsConfigDump
    ecds_filters:
      - ecds_filter:
          name: guard
          typed_config:
            "@type": type.googleapis.com/xds.type.v3.TypedStruct
            type_url: type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
            value:
              dynamic_module_config: {name: idemgate, do_not_close: true}
              filter_config:
                "@type": type.googleapis.com/google.protobuf.StringValue
                value: '{policies: absent, store: {url: "memory://"}, relay: {service: "http://127.0.0.1:8080", cluster: "inbound|8080||"}}'
  - "@type": type.googleapis.com/envoy.admin.v3.ListenersConfigDump
    dynamic_listeners:
      - name: virtualInbound
        #error
        active_state:
          listener:
            name: virtualInbound
            filter_chains:
              - filters:
                  - name: istio.metadata_exchange
                    typed_config: {"@type": type.googleapis.com/udpa.type.v1.TypedStruct, type_url: type.googleapis.com/envoy.tcp.metadataexchange.config.MetadataExchange}
                  - name: envoy.filters.network.http_connection_manager
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                      rds: {route_config_name: inbound}
                      http_filters:
                        - {name: istio.stats, typed_config: {"@type": type.googleapis.com/stats.PluginConfig}}
                        - name: guard
                          config_discovery: {config_source: {ads: {}}}
                        #after
                        - name: envoy.filters.http.router
  - "@type": type.googleapis.com/envoy.admin.v3.RoutesConfigDump
    dynamic_route_configs:
      - route_config:
          name: inbound
          virtual_hosts:
            - name: inbound|http|80
              domains: ["*"]
              routes:
                - name: default
                  match: {prefix: /}
                  decorator: {operation: "payments.shop.svc.cluster.local:80/*"}
                  route:
                    cluster: inbound|8080||
                    timeout: 0s
                    retry_policy: {retry_on: reset-before-request, num_retries: 2}
                    max_stream_duration: {max_stream_duration: 0s, grpc_timeout_header_max: 0s}

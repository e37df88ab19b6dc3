static_resources:
  listeners:
    - address: { socket_address: { address: 127.0.0.1, port_value: OWN_PORT } }
      filter_chains:
        - filters:
            - name: envoy.filters.network.redis_proxy
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
                stat_prefix: tests
                settings: { op_timeout: 60s }
                prefix_routes: { catch_all_route: { cluster: server } }
  clusters:
    - name: server
      type: STATIC
      lb_policy: MAGLEV
      load_assignment:
        cluster_name: server
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address: { socket_address: { address: 127.0.0.1, port_value: SERVER_PORT } }

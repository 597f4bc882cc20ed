# Written by `onceward render envoy`.
static_resources:
  listeners:
  - name: main
    address: { socket_address: { address: 127.0.0.1, port_value: 10000 } }
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: main
          # Without this, Envoy believes X-Forwarded-For and a client picks its own `ip`.
          use_remote_address: true
          route_config:
            virtual_hosts:
            - name: app
              domains: ["*"]
              # No mirroring here: it acts behind the filter and would repeat keyed requests.
              routes: [{ match: { prefix: / }, route: { cluster: app } }]
          http_filters:
          # Authentication and authorisation filters go here: a replay skips whatever comes after Onceward.
          - name: onceward
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              config:
                name: onceward
                failure_policy: FAIL_RELOAD
                vm_config: { vm_id: onceward, runtime: envoy.wasm.runtime.v8, code: { local: { filename: dist/onceward.wasm } } }
                configuration:
                  "@type": type.googleapis.com/google.protobuf.StringValue
                  value: |
                    {
                      "$schema": "./onceward.schema.json",
                      "limits": [{ "name": "per_caller", "quota": 5, "window": "1m", "by": ["bearer"] }],
                      "idempotency": { "scope": ["bearer"], "detach": true },
                      "report": { "attributes": ["bearer"] },
                      "store": { "redis": { "envoy_cluster": "redis_bridge", "timeout": "250ms" } }
                    }
          # The same module again. It holds back a request while the filter reads its body.
          - name: onceward-latch
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              config:
                name: onceward-latch
                failure_policy: FAIL_RELOAD
                vm_config: { vm_id: onceward, runtime: envoy.wasm.runtime.v8, code: { local: { filename: dist/onceward.wasm } } }
                configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: '{"role":"latch"}' }
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              # The relay: the same module, behind the router. It holds a detached request as the route has left it.
              upstream_http_filters:
              - name: onceward-relay
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                  config:
                    name: onceward-relay
                    failure_policy: FAIL_RELOAD
                    vm_config: { vm_id: onceward, runtime: envoy.wasm.runtime.v8, code: { local: { filename: dist/onceward.wasm } } }
                    configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: '{"role":"relay"}' }
              - name: envoy.filters.http.upstream_codec
                typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec }
          access_log:
          - name: envoy.access_loggers.stdout
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
              log_format:
                text_format_source:
                  inline_string: "%START_TIME% %REQ(:METHOD)% %PATH(NQ)% %RESPONSE_CODE% %RESPONSE_CODE_DETAILS% %DURATION%ms %DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT% %REQ(X-REQUEST-ID)% %FILTER_STATE(wasm.onceward:PLAIN)%\n"

  # The bridge: it unwraps the filter's HTTP callouts for Envoy's own Redis proxy.
  - name: onceward_bridge
    internal_listener: {}
    filter_chains:
    - filters:
      - name: onceward-bridge
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
          config:
            name: onceward-bridge
            failure_policy: FAIL_RELOAD
            # A VM of its own: the listener accepts while the filter is still inside its call.
            vm_config: { vm_id: onceward-bridge, runtime: envoy.wasm.runtime.v8, code: { local: { filename: dist/onceward.wasm } } }
            configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: '{"role":"bridge"}' }
      - name: envoy.filters.network.redis_proxy
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
          stat_prefix: onceward
          # Lets the filter have its own connection closed when a failover leaves it on a read-only server.
          custom_commands: [client]
          # Longer than store.redis.timeout, so that the filter is the one to give up.
          settings:
            op_timeout: 1.25s
          prefix_routes: { catch_all_route: { cluster: onceward_redis } }

  # The exit: it takes the filter's detached calls to the cluster that their route picked.
  - name: onceward_exit
    internal_listener: {}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: onceward_exit
          # The request has been through a listener already, so this one must add, drop and refuse nothing.
          generate_request_id: false
          forward_client_cert_details: ALWAYS_FORWARD_ONLY
          server_header_transformation: PASS_THROUGH
          max_request_headers_kb: 8192
          common_http_protocol_options: { max_headers_count: 10000, idle_timeout: 0s }
          stream_idle_timeout: 0s
          # Tells the filter that a reply is Envoy's own, and whether any of the request was sent.
          local_reply_config:
            mappers:
            - filter: { status_code_filter: { comparison: { op: GE, value: { default_value: 0, runtime_key: onceward_exit.min_status } } } }
              headers_to_add:
              - header: { key: x-onceward-exit-report, value: "%UPSTREAM_WIRE_BYTES_SENT% %RESPONSE_CODE_DETAILS%" }
          route_config:
            virtual_hosts:
            - name: exit
              domains: ["*"]
              routes:
              - match: { prefix: "" }
                route: { cluster_header: x-onceward-exit-cluster }
                request_headers_to_remove: [x-onceward-exit-cluster, x-onceward-exit-host, x-onceward-exit-address]
                response_headers_to_remove: [x-onceward-exit-report]
          http_filters:
          # These two send the call to the very host that the router picked. The second serves original-destination clusters.
          - name: envoy.filters.http.stateful_session
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.stateful_session.v3.StatefulSession
              session_state:
                name: envoy.http.stateful_session.header
                typed_config: { "@type": type.googleapis.com/envoy.extensions.http.stateful_session.header.v3.HeaderBasedSessionState, name: x-onceward-exit-host }
          - name: envoy.filters.http.set_filter_state
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.set_filter_state.v3.Config
              on_request_headers:
              - object_key: envoy.network.transport_socket.original_dst_address
                format_string: { text_format_source: { inline_string: "%REQ(x-onceward-exit-address)%" }, omit_empty_values: true }
                skip_if_empty: true
          # Puts back the headers that the way here would change.
          - name: envoy.filters.http.header_mutation
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
              mutations:
                request_mutations:
                - remove: content-length
                - append: { header: { key: content-length, value: "%REQ(x-onceward-exit-content-length)%" } }
                - remove: x-onceward-exit-content-length
                - append: { header: { key: x-envoy-internal, value: "%REQ(x-onceward-exit-x-envoy-internal)%" } }
                - remove: x-onceward-exit-x-envoy-internal
                - append: { header: { key: x-envoy-expected-rq-timeout-ms, value: "%REQ(x-onceward-exit-x-envoy-expected-rq-timeout-ms)%" } }
                - remove: x-onceward-exit-x-envoy-expected-rq-timeout-ms
                - append: { header: { key: x-envoy-force-trace, value: "%REQ(x-onceward-exit-x-envoy-force-trace)%" } }
                - remove: x-onceward-exit-x-envoy-force-trace
                - append: { header: { key: x-envoy-ip-tags, value: "%REQ(x-onceward-exit-x-envoy-ip-tags)%" } }
                - remove: x-onceward-exit-x-envoy-ip-tags
                - append: { header: { key: x-envoy-original-url, value: "%REQ(x-onceward-exit-x-envoy-original-url)%" } }
                - remove: x-onceward-exit-x-envoy-original-url
                - append: { header: { key: x-envoy-upstream-rq-timeout-ms, value: "%REQ(x-onceward-exit-x-envoy-upstream-rq-timeout-ms)%" } }
                - remove: x-onceward-exit-x-envoy-upstream-rq-timeout-ms
          - name: envoy.filters.http.router
            typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router, suppress_envoy_headers: true }

  # A stand-in for your service. Every run answers with a new id, and /slow takes two seconds.
  # /lost answers 504, as a gateway does that has given up on the service behind it.
  - name: demo
    internal_listener: {}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: demo
          route_config:
            virtual_hosts:
            - name: demo
              domains: ["*"]
              routes:
              - { match: { path_separated_prefix: /lost }, direct_response: { status: 504 } }
              - { match: { prefix: / }, direct_response: { status: 200 } }
          local_reply_config:
            mappers:
            - filter: { status_code_filter: { comparison: { op: EQ, value: { default_value: 200, runtime_key: demo.status } } } }
              body_format_override: { json_format: { id: "%UNIQUE_ID%" } }
          http_filters:
          - name: envoy.filters.http.buffer
            typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer, max_request_bytes: 67108864 }
          - name: envoy.filters.http.fault
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault
              headers: [{ name: ":path", string_match: { prefix: /slow } }]
              delay: { fixed_delay: 2s, percentage: { numerator: 100 } }
          - name: envoy.filters.http.router
            typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router }

  clusters:
  - name: app
    load_assignment:
      cluster_name: app
      endpoints:
      - lb_endpoints:
        - endpoint: { address: { envoy_internal_address: { server_listener_name: demo } } }

  - name: redis_bridge
    load_assignment:
      cluster_name: redis_bridge
      endpoints:
      - lb_endpoints:
        - endpoint: { address: { envoy_internal_address: { server_listener_name: onceward_bridge } } }
    # The default of 1024 would turn a burst into store failures.
    circuit_breakers: { thresholds: [{ max_connections: 65536, max_pending_requests: 65536, max_requests: 65536 }] }

  - name: onceward_redis
    load_assignment:
      cluster_name: onceward_redis
      endpoints:
      - lb_endpoints:
        - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 6379 } } }

  - name: onceward_exit
    load_assignment:
      cluster_name: onceward_exit
      endpoints:
      - lb_endpoints:
        - endpoint: { address: { envoy_internal_address: { server_listener_name: onceward_exit } } }
    # The routed cluster has the limits, and `max_buffered` bounds the calls.
    circuit_breakers: { thresholds: [{ max_connections: 4294967295, max_pending_requests: 4294967295, max_requests: 4294967295 }] }
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config: { http_protocol_options: {} }
        common_http_protocol_options: { max_headers_count: 10000, max_response_headers_kb: 8192 }

bootstrap_extensions:
- name: envoy.bootstrap.internal_listener
  typed_config: { "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener }

# These turn parts of the filter's stat names into Prometheus labels.
stats_config:
  stats_tags:
  - { tag_name: config, regex: '(config=\.=(.*?);\.;)' }
  - { tag_name: limit, regex: '(limit=\.=(.*?);\.;)' }
  - { tag_name: route, regex: '(route=\.=(.*?);\.;)' }
  - { tag_name: outcome, regex: '(outcome=\.=(.*?);\.;)' }
  - { tag_name: cause, regex: '(cause=\.=(.*?);\.;)' }

# Without this, Envoy keeps the memory of answers that the store has given up.
memory_allocator_manager: { bytes_to_release: 33554432, memory_release_interval: 1s }

admin:
  address: { socket_address: { address: 127.0.0.1, port_value: 9901 } }

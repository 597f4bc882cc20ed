# Written by `onceward render istio`. For Prometheus labels, annotate the workload's pods with
#   proxy.istio.io/config: "extraStatTags: [config, limit, route, outcome, cause]"
#
# On Istio 1.28 and 1.29, a running pod can crash when it gets its first Wasm module. So select a label that
# no pod has yet, apply this, and then roll out pods that have the label.
#
# Install istiod with the setting below, or a client that sends `Expect: 100-continue` can wait in vain while
# the filter waits for its body. No patch can do this: a merge ignores `proxy_100_continue: false`.
#   --set pilot.env.ENABLE_100_CONTINUE_HEADERS=false
---
# The relay and the exit. Every config with this selector writes this same resource, because a proxy must have it once.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: { name: onceward-relay-f0ebef9a, namespace: istio-system, labels: { onceward: wiring, onceward/name: onceward-relay-f0ebef9a } }
spec:
  workloadSelector:
    labels:
      istio: ingressgateway
  configPatches:
  # The relay: the same module, behind the router. It holds a detached request as the route has left it.
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain: { filter: { name: envoy.filters.network.http_connection_manager, subFilter: { name: envoy.filters.http.router } } }
    patch:
      operation: MERGE
      value:
        name: envoy.filters.http.router
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
          upstream_http_filters:
          - name: onceward-relay
            config_discovery:
              config_source: { ads: {}, initial_fetch_timeout: 0s }
              type_urls:
              - type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              - type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
              # A filter that does nothing. Until the relay has loaded, requests stream undetached.
              default_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation }
          - name: envoy.filters.http.upstream_codec
            typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec }
  # Istio's agent pulls an image only for a filter that arrives as an extension config.
  - applyTo: EXTENSION_CONFIG
    patch:
      operation: ADD
      value:
        name: onceward-relay
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
          config:
            name: onceward-relay
            failure_policy: FAIL_RELOAD
            vm_config: { vm_id: onceward-relay, runtime: envoy.wasm.runtime.v8, code: { remote: { http_uri: { uri: "oci://registry.example.com/onceward:0.1.0", timeout: 30s } } } }
            configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: '{"role":"relay"}' }
  # The exit: it takes the filter's detached calls to the cluster that their route picked.
  - applyTo: LISTENER
    match: { context: GATEWAY }
    patch:
      operation: ADD
      value:
        name: onceward_exit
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
  - applyTo: CLUSTER
    match: { context: GATEWAY }
    patch:
      operation: ADD
      value:
        name: onceward_exit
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
---
# The latch holds back a request while the filter reads its body. Its lower priority puts it
# behind the filter; it is applied first so that the filter never runs without it.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: { name: onceward-latch, namespace: istio-system, labels: { onceward: latch, onceward/name: onceward } }
spec:
  selector:
    matchLabels:
      istio: ingressgateway
  url: "oci://registry.example.com/onceward:0.1.0"
  # STATS comes after RBAC. An earlier phase would replay answers to callers whom RBAC refuses.
  phase: STATS
  priority: 1000
  failStrategy: FAIL_RELOAD
  pluginConfig: { role: latch }
---
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: { name: onceward, namespace: istio-system, labels: { onceward: filter, onceward/name: onceward } }
spec:
  selector:
    matchLabels:
      istio: ingressgateway
  url: "oci://registry.example.com/onceward:0.1.0"
  # STATS comes after RBAC. An earlier phase would replay answers to callers whom RBAC refuses.
  phase: STATS
  priority: 1001
  failStrategy: FAIL_RELOAD
  pluginConfig:
    {
      "$schema": "./onceward.schema.json",
      "idempotency": {
        "detach": true,
        "scope": [
          "bearer"
        ]
      },
      "limits": [
        {
          "by": [
            "bearer"
          ],
          "name": "per_caller",
          "quota": 5,
          "window": "1m"
        }
      ],
      "report": {
        "attributes": [
          "bearer"
        ]
      }
    }

# Written by `onceward render istio`. For Prometheus labels, annotate the workload's pods with
#   proxy.istio.io/config: "extraStatTags: [config, limit, route, outcome, cause]"
#
# Install istiod with the setting below, or a client that sends `Expect: 100-continue` can wait in vain while
# the filter waits for its body. No patch can do this: a merge ignores `proxy_100_continue: false`.
#   --set pilot.env.ENABLE_100_CONTINUE_HEADERS=false
---
# What the filter needs around it.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: { name: onceward, namespace: istio-system, labels: { onceward: wiring } }
spec:
  workloadSelector:
    labels:
      istio: ingressgateway
  configPatches:
  - applyTo: CLUSTER
    match: { context: GATEWAY }
    patch:
      operation: ADD
      value:
        name: redis_bridge
        load_assignment:
          cluster_name: redis_bridge
          endpoints:
          - lb_endpoints:
            - endpoint: { address: { envoy_internal_address: { server_listener_name: onceward_bridge } } }
        # The default of 1024 would turn a burst into store failures.
        circuit_breakers: { thresholds: [{ max_connections: 65536, max_pending_requests: 65536, max_requests: 65536 }] }
  - applyTo: CLUSTER
    match: { context: GATEWAY }
    patch:
      operation: ADD
      value:
        name: onceward_redis
        type: STRICT_DNS
        dns_lookup_family: V4_PREFERRED
        load_assignment:
          cluster_name: onceward_redis
          endpoints:
          - lb_endpoints:
            - endpoint: { address: { socket_address: { address: redis.shop.svc.cluster.local, port_value: 6379 } } }
  # The bridge: it unwraps the filter's HTTP callouts for Envoy's own Redis proxy.
  - applyTo: LISTENER
    match: { context: GATEWAY }
    patch:
      operation: ADD
      value:
        name: onceward_bridge
        internal_listener: {}
        filter_chains:
        - filters:
          - name: onceward-bridge
            config_discovery:
              config_source: { ads: {}, initial_fetch_timeout: 0s }
              type_urls:
              - type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
              # What the agent delivers in its place when the image cannot be pulled.
              - type.googleapis.com/envoy.extensions.filters.network.rbac.v3.RBAC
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
  # Istio's agent pulls an image only for a filter that arrives as an extension config.
  - applyTo: EXTENSION_CONFIG
    patch:
      operation: ADD
      value:
        name: onceward-bridge
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
          config:
            name: onceward-bridge
            failure_policy: FAIL_RELOAD
            # A VM of its own: the listener accepts while the filter is still inside its call.
            vm_config: { vm_id: onceward-bridge, runtime: envoy.wasm.runtime.v8, code: { remote: { http_uri: { uri: "oci://registry.example.com/onceward:0.1.0", timeout: 30s } } } }
            configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: '{"role":"bridge"}' }
---
# The latch holds back a request while the filter reads its body. Its lower priority puts it
# behind the filter; it is applied first so that the filter never runs without it.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: { name: onceward-latch, namespace: istio-system, labels: { onceward: latch } }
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
metadata: { name: onceward, namespace: istio-system, labels: { onceward: filter } }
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
      "store": {
        "redis": {
          "envoy_cluster": "redis_bridge",
          "timeout": "250ms"
        }
      }
    }

# Written by `onceward render gateway`. Install it in this order, or the filter runs ahead of RBAC for a while:
#   1. kubectl apply -l onceward=wiring -f THIS_FILE
#   2. Name the EnvoyProxy in the Gateway's spec.infrastructure.parametersRef, and let the pods roll out.
#      Under `mergeGateways` that is ignored: add its fields to the GatewayClass's EnvoyProxy instead.
#   3. kubectl apply -l onceward=filter -f THIS_FILE
# Change the image and the config in separate steps: a running pod keeps its module, which may refuse the config.
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: { name: onceward, namespace: shop, labels: { onceward: wiring } }
spec:
  # Keeps what the GatewayClass's EnvoyProxy says, except for its own `filterOrder` and `bootstrap`.
  mergeType: StrategicMerge
  # By default Wasm runs before RBAC, and would replay answers to callers whom RBAC refuses.
  filterOrder:
  - { name: envoy.filters.http.wasm, after: envoy.filters.http.rbac }
  bootstrap:
    type: Merge
    value: |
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
      bootstrap_extensions:
      - name: envoy.bootstrap.internal_listener
        typed_config: { "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener }
      # What the filter calls by itself. Only new pods get this, together with the files and passwords that it names.
      static_resources:
        clusters:
        - name: redis_bridge
          load_assignment:
            cluster_name: redis_bridge
            endpoints:
            - lb_endpoints:
              - endpoint: { address: { envoy_internal_address: { server_listener_name: onceward_bridge } } }
          # The default of 1024 would turn a burst into store failures.
          circuit_breakers: { thresholds: [{ max_connections: 65536, max_pending_requests: 65536, max_requests: 65536 }] }
        - name: onceward_redis
          type: STRICT_DNS
          dns_lookup_family: V4_PREFERRED
          load_assignment:
            cluster_name: onceward_redis
            endpoints:
            - lb_endpoints:
              - endpoint: { address: { socket_address: { address: redis.shop.svc.cluster.local, port_value: 6379 } } }
          typed_extension_protocol_options:
            envoy.filters.network.redis_proxy:
              "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProtocolOptions
              auth_password: { environment_variable: ONCEWARD_REDIS_PASSWORD }
        listeners:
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
                  vm_config: { vm_id: onceward-bridge, runtime: envoy.wasm.runtime.v8, code: { local: { filename: /onceward/plugin.wasm } } }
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
  provider:
    type: Kubernetes
    kubernetes:
      envoyDeployment:
        pod:
          # A running Envoy keeps the module that it first fetched, so a new image must roll the pods.
          annotations: { onceward/image: "registry.example.com/onceward:0.1.0" }
          # Envoy Gateway pulls images only for HTTP filters, so the bridge reads the module from an image volume.
          volumes: [{ name: onceward, image: { reference: "registry.example.com/onceward:0.1.0" } }]
        container:
          volumeMounts: [{ name: onceward, mountPath: /onceward, readOnly: true }]
          env:
          - name: ONCEWARD_REDIS_PASSWORD
            valueFrom: { secretKeyRef: { name: redis, key: password } }
---
# Renaming this policy or reordering its list starts new VMs, whose local counters and keys are empty.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata: { name: onceward, namespace: shop, labels: { onceward: filter } }
spec:
  targetRefs:
  - { group: gateway.networking.k8s.io, kind: Gateway, name: eg }
  wasm:
  - name: onceward
    code:
      type: Image
      image:
        url: "registry.example.com/onceward:0.1.0"
    config:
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
  # The same module again. It holds back a request while the filter reads its body.
  - name: onceward-latch
    code:
      type: Image
      image:
        url: "registry.example.com/onceward:0.1.0"
    config: { role: latch }

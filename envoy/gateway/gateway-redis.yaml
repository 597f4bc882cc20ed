# Written by `onceward render gateway`. Install it in this order, or the filter runs ahead of RBAC for a while:
#   1. kubectl apply -l onceward=wiring -f THIS_FILE
#   2. Name the EnvoyProxy in the Gateway's spec.infrastructure.parametersRef, and let the pods roll out.
#      Under `mergeGateways` that is ignored: add its fields to the GatewayClass's EnvoyProxy instead.
#   3. kubectl apply -l onceward=filter -f THIS_FILE
#   4. Check that the EnvoyExtensionPolicy's status says Accepted. If not, it protects nothing.
# Change the image and the config in separate steps: a running pod may keep its module, which may refuse the config.
# If an earlier file had an EnvoyPatchPolicy that this one lacks, delete it before step 1: new pods may lack its module.
#
# The relay needs `extensionApis.enableEnvoyPatchPolicy: true` in Envoy Gateway's own configuration.
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: { name: onceward, namespace: shop, labels: { onceward: wiring, onceward/name: onceward } }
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
      # A pod that lacks the module's file stops here, and so halts the rollout. Later it would reject its listeners.
      - name: envoy.bootstrap.wasm
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.wasm.v3.WasmService
          singleton: true
          config:
            name: onceward-relay-check
            vm_config: { vm_id: onceward-relay, runtime: envoy.wasm.runtime.v8, code: { local: { filename: /onceward/plugin.wasm } } }
            configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: '{"role":"relay"}' }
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
        listeners:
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
          annotations:
            # A running Envoy may keep the module that it first fetched, so a new image must roll the pods.
            onceward/image: "registry.example.com/onceward:0.1.0"
            # It changes with all that only a new pod gets, so that a script can wait for those pods.
            onceward/wiring: d09eab06
          # Envoy Gateway pulls images only for its own policies, so the other parts read the module from an image volume.
          volumes: [{ name: onceward, image: { reference: "registry.example.com/onceward:0.1.0" } }]
        container:
          volumeMounts: [{ name: onceward, mountPath: /onceward, readOnly: true }]
          env:
          - name: ONCEWARD_REDIS_PASSWORD
            valueFrom: { secretKeyRef: { name: redis, key: password } }
---
# The relay: the same module, behind the router. It holds a detached request as the route has left it.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyPatchPolicy
metadata: { name: onceward-relay, namespace: shop, labels: { onceward: filter, onceward/name: onceward } }
spec:
  targetRef: { group: gateway.networking.k8s.io, kind: Gateway, name: eg }
  type: JSONPatch
  jsonPatches:
  - type: type.googleapis.com/envoy.config.listener.v3.Listener
    name: shop/eg/http
    operation:
      # This sets the whole list in each filter chain, so the same patch from another config adds no second relay.
      op: add
      jsonPath: '$..http_filters[?(@.name=="envoy.filters.http.router")].typed_config'
      path: /upstream_http_filters
      value:
      - name: onceward-relay
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
          config:
            name: onceward-relay
            failure_policy: FAIL_RELOAD
            vm_config: { vm_id: onceward-relay, runtime: envoy.wasm.runtime.v8, code: { local: { filename: /onceward/plugin.wasm } } }
            configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: '{"role":"relay"}' }
      - name: envoy.filters.http.upstream_codec
        typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec }
---
# Renaming this policy or reordering its list starts new VMs, whose local counters and keys are empty.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata: { name: onceward, namespace: shop, labels: { onceward: filter, onceward/name: onceward } }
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
        "report": {
          "attributes": [
            "bearer"
          ]
        },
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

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
  provider:
    type: Kubernetes
    kubernetes:
      envoyDeployment:
        pod:
          # A running Envoy keeps the module that it first fetched, so a new image must roll the pods.
          annotations: { onceward/image: "registry.example.com/onceward:0.1.0" }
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
        ]
      }
  # The same module again. It holds back a request while the filter reads its body.
  - name: onceward-latch
    code:
      type: Image
      image:
        url: "registry.example.com/onceward:0.1.0"
    config: { role: latch }

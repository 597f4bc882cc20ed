# Written by `onceward render istio`. For Prometheus labels, annotate the workload's pods with
#   proxy.istio.io/config: "extraStatTags: [config, limit, route, outcome, cause]"
#
# Install istiod with the setting below, or a client that sends `Expect: 100-continue` can wait in vain while
# the filter waits for its body. No patch can do this: a merge ignores `proxy_100_continue: false`.
#   --set pilot.env.ENABLE_100_CONTINUE_HEADERS=false
---
# The latch holds back a request while the filter reads its body. Its lower priority puts it
# behind the filter; it is applied first so that the filter never runs without it.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: { name: onceward-latch, namespace: shop, labels: { onceward: latch } }
spec:
  selector:
    matchLabels:
      app: api
  url: "oci://registry.example.com/onceward:0.1.0"
  match:
  - mode: SERVER
  # STATS comes after RBAC. An earlier phase would replay answers to callers whom RBAC refuses.
  phase: STATS
  priority: 1000
  failStrategy: FAIL_RELOAD
  pluginConfig: { role: latch }
---
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: { name: onceward, namespace: shop, labels: { onceward: filter } }
spec:
  selector:
    matchLabels:
      app: api
  url: "oci://registry.example.com/onceward:0.1.0"
  match:
  - mode: SERVER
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
      ]
    }

# The class has settings of its own, which Onceward's EnvoyProxy must keep.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: { name: your-proxy, namespace: envoy-gateway-system }
spec:
  concurrency: 2
  provider:
    type: Kubernetes
    kubernetes:
      envoyService: { annotations: { example.com/load-balancer: internal } }
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: { name: eg }
spec:
  controllerName: gateway.envoyproxy.io/gatewayclass-controller
  parametersRef: { group: gateway.envoyproxy.io, kind: EnvoyProxy, name: your-proxy, namespace: envoy-gateway-system }
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: { name: eg, namespace: shop }
spec:
  gatewayClassName: eg
  listeners: [{ name: http, protocol: HTTP, port: 80, allowedRoutes: { namespaces: { from: All } } }]
---
# It rewrites /v1 and sets a header that the service trusts.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: { name: api, namespace: shop }
spec:
  parentRefs: [{ name: eg }]
  rules:
  - matches: [{ path: { type: PathPrefix, value: /v1 } }]
    filters:
    - { type: URLRewrite, urlRewrite: { path: { type: ReplacePrefixMatch, replacePrefixMatch: / } } }
    - { type: RequestHeaderModifier, requestHeaderModifier: { set: [{ name: x-user, value: ann }] } }
    backendRefs: [{ name: api, port: 80 }]
  - backendRefs: [{ name: api, port: 80 }]
    timeouts: { request: 2m }
    retry: { codes: [503], attempts: 2 }

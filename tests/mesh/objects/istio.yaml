# The gateway reaches the service over strict mTLS. Its route rewrites /v1 and sets a header that the service trusts.
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: { name: default, namespace: shop }
spec: { mtls: { mode: STRICT } }
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: { name: public, namespace: shop }
spec:
  selector: { istio: ingress }
  servers: [{ port: { number: 80, name: http, protocol: HTTP }, hosts: ["*"] }]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: { name: api, namespace: shop }
spec:
  hosts: ["*"]
  gateways: [public]
  http:
  - match: [{ uri: { prefix: /v1/ } }]
    rewrite: { uri: / }
    headers: { request: { set: { x-user: ann } } }
    route: [{ destination: { host: api.shop.svc.cluster.local, port: { number: 80 } } }]
  - match: [{ uri: { prefix: /metrics } }]
    route: [{ destination: { host: api.shop.svc.cluster.local, port: { number: 9090 } } }]
  - match: [{ uri: { prefix: /down } }]
    route: [{ destination: { host: api.shop.svc.cluster.local, port: { number: 9999 } } }]
  - route: [{ destination: { host: api.shop.svc.cluster.local, port: { number: 80 } } }]

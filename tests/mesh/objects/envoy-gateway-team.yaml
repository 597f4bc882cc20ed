# A route in another namespace than its Gateway.
apiVersion: v1
kind: Namespace
metadata: { name: team }
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: { name: orders, namespace: team }
spec:
  parentRefs: [{ name: eg, namespace: shop }]
  rules: [{ matches: [{ path: { value: /orders } }], backendRefs: [{ name: api, namespace: shop, port: 80 }] }]
---
apiVersion: gateway.networking.k8s.io/v1beta1
kind: ReferenceGrant
metadata: { name: team, namespace: shop }
spec:
  from: [{ group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: team }]
  to: [{ group: "", kind: Service }]

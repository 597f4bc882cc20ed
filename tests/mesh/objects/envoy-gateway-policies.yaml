# A token, if there is one, must be valid. A request with the header x-banned is refused.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: { name: accounts, namespace: shop }
spec:
  targetRefs: [{ group: gateway.networking.k8s.io, kind: Gateway, name: eg }]
  jwt:
    optional: true
    providers: [{ name: accounts, issuer: accounts, localJWKS: { type: Inline, inline: '$JWKS' } }]
  authorization:
    defaultAction: Allow
    rules: [{ action: Deny, principal: { headers: [{ name: x-banned, values: ["1"] }] } }]

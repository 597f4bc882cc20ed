# A token, if there is one, must be valid. A request with the header x-banned is refused.
apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: { name: accounts, namespace: $NAMESPACE }
spec:
  selector: { matchLabels: { $LABEL } }
  jwtRules: [{ issuer: accounts, jwks: '$JWKS' }]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: { name: banned, namespace: $NAMESPACE }
spec:
  selector: { matchLabels: { $LABEL } }
  action: DENY
  rules: [{ when: [{ key: "request.headers[x-banned]", values: ["1"] }] }]

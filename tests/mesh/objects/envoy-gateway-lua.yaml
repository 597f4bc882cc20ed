apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata: { name: yours, namespace: shop }
spec:
  mergeType: $MERGE
  targetRefs: [{ group: gateway.networking.k8s.io, kind: $KIND, name: $NAME }]
  lua: [{ type: Inline, inline: "function envoy_on_response(it) it:headers():add('x-lua', '1') end" }]

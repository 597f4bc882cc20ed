# The service, and the Redis that the proxies share.
apiVersion: apps/v1
kind: Deployment
metadata: { name: api, namespace: shop, labels: { app: api } }
spec:
  selector: { matchLabels: { app: api } }
  template:
    metadata: { labels: { app: api } }
    spec:
      containers: [{ name: api, image: api, ports: [{ containerPort: 8080 }, { containerPort: 9090 }] }]
---
apiVersion: v1
kind: Service
metadata: { name: api, namespace: shop }
spec:
  selector: { app: api }
  ports:
  - { name: http, port: 80, targetPort: 8080 }
  - { name: http-metrics, port: 9090 }
  # Nothing listens on this one.
  - { name: http-down, port: 9999 }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: redis, namespace: shop }
spec:
  selector: { matchLabels: { app: redis } }
  template:
    metadata: { labels: { app: redis, sidecar.istio.io/inject: "false" } }
    spec:
      containers: [{ name: redis, image: redis, args: [--protected-mode, "no", --save, ""] }]
---
apiVersion: v1
kind: Service
metadata: { name: redis, namespace: shop }
spec:
  selector: { app: redis }
  ports: [{ name: tcp-redis, port: 6379 }]

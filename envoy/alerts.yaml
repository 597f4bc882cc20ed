# Prometheus alert rules. Each `runbook` is a path in the checkout and in the release archive.
groups:
- name: onceward
  rules:
  - alert: OncewardLatchMissing
    expr: sum by (config, route) (increase(onceward_route_requests_total{outcome="latch-missing"}[5m])) > 0
    labels: { severity: critical }
    annotations:
      summary: "Requests to {{ $labels.route }} get 500 because the latch is not behind the filter."
      runbook: docs/runbook.md#oncewardlatchmissing

  - alert: OncewardRelayBypassed
    expr: sum by (config, route) (increase(onceward_relay_bypassed_total[5m])) > 0
    labels: { severity: warning }
    annotations:
      summary: "Requests to {{ $labels.route }} miss the relay or the exit, so a client that hangs up loses its answer."
      runbook: docs/runbook.md#oncewardrelaybypassed

  - alert: OncewardAnswersDoNotOpen
    expr: sum by (config, cause) (increase(onceward_store_failures_total{cause=~"unknown-key|broken-seal"}[5m])) > 0
    labels: { severity: critical }
    annotations:
      summary: "Encrypted answers of {{ $labels.config }} do not open ({{ $labels.cause }}), so their retries get 503 or 410."
      runbook: docs/runbook.md#oncewardanswersdonotopen

  # A rate needs two samples, and Prometheus scrapes once a minute by default. `for` outlasts the range, so a blip is let go.
  - alert: OncewardStoreFailing
    expr: sum by (config, cause) (rate(onceward_store_failures_total{cause!~"unknown-key|broken-seal"}[3m])) > 0
    for: 4m
    labels: { severity: critical }
    annotations:
      summary: "The store of {{ $labels.config }} is failing ({{ $labels.cause }}), so on_store_failure decides."
      runbook: docs/runbook.md#oncewardstorefailing

  - alert: OncewardStoreSlow
    expr: histogram_quantile(0.99, sum by (config, le) (rate(onceward_store_latency_ms_bucket[5m]))) > 50
    for: 10m
    labels: { severity: warning }
    annotations:
      summary: "One Redis call in a hundred takes over 50 ms, half of the default timeout."
      runbook: docs/runbook.md#oncewardstoreslow

  # The second line is for proxies whose module lacks the first gauge.
  - alert: OncewardStoreNearlyFull
    expr: >
      onceward_store_fullest_pool_percent / 100 > 0.75
      or (onceward_store_bytes / onceward_store_max_bytes > 0.6 unless onceward_store_fullest_pool_percent)
    for: 5m
    labels: { severity: warning }
    annotations:
      summary: "The room for counters, keys or answers of {{ $labels.config }} is {{ $value | humanizePercentage }} full."
      runbook: docs/runbook.md#oncewardstorenearlyfull

  - alert: OncewardAnswersDropped
    expr: sum by (config) (increase(onceward_store_bodies_dropped_total[10m])) > 0
    labels: { severity: warning }
    annotations:
      summary: "Stored answers of {{ $labels.config }} are given up before their ttl; their retries get 410."
      runbook: docs/runbook.md#oncewardanswersdropped

  - alert: OncewardOutcomesUnknown
    expr: >
      sum by (config, route) (rate(onceward_operations_total{outcome="unknown"}[10m]))
      / sum by (config, route) (rate(onceward_operations_total[10m])) > 0.01
    for: 10m
    labels: { severity: warning }
    annotations:
      summary: "{{ $value | humanizePercentage }} of the operations on {{ $labels.route }} end with no known outcome."
      runbook: docs/runbook.md#oncewardoutcomesunknown

  - alert: OncewardLimitRefusesMany
    expr: >
      sum by (config, limit) (rate(onceward_limit_requests_total{outcome="refused"}[10m]))
      / sum by (config, limit) (rate(onceward_limit_requests_total[10m])) > 0.25
    for: 15m
    labels: { severity: info }
    annotations:
      summary: "The limit {{ $labels.limit }} refuses {{ $value | humanizePercentage }} of its requests."
      runbook: docs/runbook.md#oncewardlimitrefusesmany

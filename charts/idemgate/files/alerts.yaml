# Prometheus alert rules for idemgate; docs/telemetry.md describes the response to each.
#
# increase() misses an event that precedes the first scrape of its series. Alerts on a single event therefore use
# the event's timestamp. max_over_time keeps them firing after the replica that reported the event has exited.
groups:
  - name: idemgate
    rules:
      - alert: IdemgateFingerprintCollision
        expr: |
          time() - max by (namespace, job, gate, policy, route) (
            max_over_time(idemgate_last_event_timestamp_seconds{event="collision"}[15m])
          ) < 15 * 60
        labels: {severity: critical}
        annotations:
          summary: Two different requests to {{ $labels.policy }}/{{ $labels.route }} had one fingerprint
          description: Nothing was replayed, but this should never happen. Find the span with idempotency.outcome=collision, keep its record, and report it.

      - alert: IdemgateOutcomeUnknown
        expr: |
          time() - max by (namespace, job, gate, policy, route) (
            max_over_time(idemgate_last_event_timestamp_seconds{event="unknown"}[15m])
          ) < 15 * 60
        labels: {severity: warning}
        annotations:
          summary: Requests to {{ $labels.policy }}/{{ $labels.route }} may or may not have run
          description: Unless the route has onUnknown retry, their retries get 409 until an operator resolves them. List them with "idemgate record list --state unknown".

      - alert: IdemgateStoreDown
        expr: count by (namespace, job, gate) (idemgate_store_up == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replicas of {{ $labels.gate }} cannot use their store"
          description: New keys get 503, or are forwarded unguarded under failurePolicy Ignore. /readyz on the admin port names the cause.

      - alert: IdemgateStoreErrors
        expr: |
          sum by (namespace, job) (rate(idemgate_store_errors_total[5m]))
            / sum by (namespace, job) (rate(idemgate_store_duration_seconds_count[5m]))
            > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of idemgate's store operations fail"
          description: Compare the store's latency with store.timeout, and check its free memory and its replicas.

      - alert: IdemgateRefusingRequests
        expr: |
          sum by (namespace, job, gate, policy, route) (rate(idemgate_requests_total{mode="enforce", outcome="error"}[5m]))
            / sum by (namespace, job, gate, policy, route) (rate(idemgate_requests_total{mode="enforce"}[5m]))
            > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: idemgate fails {{ $value | humanizePercentage }} of the requests to {{ $labels.policy }}/{{ $labels.route }}
          description: The error label of idemgate_errors_total says whether that is StoreUnavailable, Overloaded or LoopDetected.

      - alert: IdemgateBypassing
        expr: |
          time() - max by (namespace, job, gate, policy, route) (
            max_over_time(idemgate_last_event_timestamp_seconds{event="bypassed"}[5m])
          ) < 5 * 60
        labels: {severity: warning}
        annotations:
          summary: Requests reach {{ $labels.policy }}/{{ $labels.route }} unguarded
          description: The store failed and the route has failurePolicy Ignore, so a retry can run twice.

      - alert: IdemgateMismatchRate
        expr: |
          sum by (namespace, job, gate, policy, route, mode) (increase(idemgate_requests_total{outcome="mismatch"}[10m]))
            / sum by (namespace, job, gate, policy, route, mode) (increase(idemgate_requests_total{outcome!="unkeyed"}[10m]))
            > 0.01
          and sum by (namespace, job, gate, policy, route, mode) (increase(idemgate_requests_total{outcome="mismatch"}[10m])) >= 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the keyed requests to {{ $labels.policy }}/{{ $labels.route }} reuse a key with another body"
          description: A client reuses keys, or the fingerprint covers a field that changes between retries. idempotency.changed on the spans names the fields.

      - alert: IdemgateMapMatchesNothing
        expr: |
          sum by (namespace, job, gate, policy, route, version) (rate(idemgate_matched_nothing_total[10m]))
            / sum by (namespace, job, gate, policy, route, version) (rate(idemgate_requests_total[10m]))
            > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The fingerprint map of {{ $labels.policy }}/{{ $labels.route }} finds none of its fields
          description: The whole body is used instead. Check the pointers of version {{ $labels.version }} with "idemgate check --openapi".

      - alert: IdemgatePolicyInvalid
        expr: count by (namespace, job, gate) (idemgate_policy_valid == 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The policies of {{ $labels.gate }} failed to load
          description: The last good ones remain active, but a replica that starts now will not load the filter. /policies on the admin port has the error.

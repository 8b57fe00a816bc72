# Cases for "promtool test rules". Each names all the alerts that fire, so it also shows that the others do not.
rule_files: [../../../charts/idemgate/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy gate with a few mismatches, and disconnects on an observed route
    interval: 1m
    input_series:
      - {series: 'idemgate_requests_total{policy="p",route="r",mode="enforce",outcome="miss"}', values: 0+1000x40}
      - {series: 'idemgate_requests_total{policy="p",route="r",mode="enforce",outcome="mismatch"}', values: 0+5x40}
      - {series: 'idemgate_requests_total{policy="p",route="r",mode="enforce",outcome="error"}', values: 0+1x40}
      - {series: 'idemgate_requests_total{policy="p",route="r",mode="enforce",outcome="collision"}', values: 0+0x40}
      - {series: 'idemgate_requests_total{policy="p",route="r",mode="enforce",outcome="bypassed"}', values: 0+0x40}
      - {series: 'idemgate_requests_total{policy="p",route="quiet",mode="enforce",outcome="mismatch"}', values: 0+0.2x40}
      - {series: 'idemgate_attempts_total{policy="p",route="r",mode="enforce",ending="unknown"}', values: 0+0x40}
      - {series: 'idemgate_attempts_total{policy="p",route="o",mode="observe",ending="unknown"}', values: 0+3x40}
      - {series: 'idemgate_matched_nothing_total{policy="p",route="r"}', values: 0+10x40}
      - {series: 'idemgate_store_errors_total{op="claim"}', values: 0+1x40}
      - {series: 'idemgate_store_duration_seconds_count{op="claim"}', values: 0+1000x40}
      - {series: 'idemgate_store_up{gate="edge"}', values: 1+0x9 0 1+0x29}
      - {series: 'idemgate_policy_valid{gate="edge"}', values: 1+0x9 0 1+0x29}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: []}

  - name: one collision fires immediately, and resolves after 15 minutes
    interval: 1m
    input_series:
      - {series: 'idemgate_last_event_timestamp_seconds{gate="edge",policy="p",route="r",event="collision"}', values: _x20 1190+0x30}
    alert_rule_test:
      - {alertname: IdemgateFingerprintCollision, eval_time: 19m}
      - alertname: IdemgateFingerprintCollision
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, gate: edge, policy: p, route: r}
            exp_annotations:
              summary: Two different requests to p/r had one fingerprint
              description: Nothing was replayed, but this should never happen. Find the span with idempotency.outcome=collision, keep its record, and report it.
      - {alertname: IdemgateFingerprintCollision, eval_time: 36m}

  - name: events before the first scrape fire, also after the replica has exited
    interval: 1m
    input_series:
      - {series: 'idemgate_last_event_timestamp_seconds{policy="p",route="a",event="collision"}', values: 0 stale}
      - {series: 'idemgate_last_event_timestamp_seconds{policy="p",route="b",event="unknown"}', values: 0+0x30}
      - {series: 'idemgate_last_event_timestamp_seconds{policy="p",route="c",event="bypassed"}', values: 0+0x30}
    promql_expr_test:
      - expr: &firing count by (alertname, route) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="IdemgateFingerprintCollision",route="a"}', value: 1}
          - {labels: '{alertname="IdemgateOutcomeUnknown",route="b"}', value: 1}
          - {labels: '{alertname="IdemgateBypassing",route="c"}', value: 1}
      - {expr: *firing, eval_time: 16m, exp_samples: []}

  - name: an old collision does not fire again after a gap in scraping
    interval: 1m
    input_series:
      - {series: 'idemgate_last_event_timestamp_seconds{policy="p",route="r",event="collision"}', values: 0+0x19 _x30 0+0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 52m, exp_samples: []}

  - name: gates with the same policy and route are evaluated separately
    interval: 1m
    input_series:
      - {series: 'idemgate_requests_total{gate="blue",policy="p",route="r",mode="enforce",outcome="miss"}', values: 0+100000x20}
      - {series: 'idemgate_requests_total{gate="green",policy="p",route="r",mode="enforce",outcome="error"}', values: 0+50x20}
    promql_expr_test:
      - expr: count by (alertname, gate) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="IdemgateRefusingRequests",gate="green"}', value: 1}

  - name: a store outage
    interval: 1m
    input_series:
      - {series: 'idemgate_store_up{gate="edge",instance="a"}', values: 1+0x4 0+0x15}
      - {series: 'idemgate_store_up{gate="edge",instance="b"}', values: 1+0x4 0+0x15}
      - {series: 'idemgate_store_errors_total{op="claim"}', values: 0+0x4 0+100x15}
      - {series: 'idemgate_store_duration_seconds_count{op="claim"}', values: 0+100x20}
      - {series: 'idemgate_requests_total{policy="p",route="closed",mode="enforce",outcome="error"}', values: 0+0x4 0+50x15}
      - {series: 'idemgate_requests_total{policy="p",route="open",mode="enforce",outcome="bypassed"}', values: 0+0x4 0+50x15}
      - {series: 'idemgate_last_event_timestamp_seconds{policy="p",route="open",event="bypassed"}', values: _x5 300+60x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="IdemgateStoreDown"}', value: 1}
          - {labels: '{alertname="IdemgateBypassing",route="open"}', value: 1}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="IdemgateStoreDown"}', value: 1}
          - {labels: '{alertname="IdemgateStoreErrors"}', value: 1}
          - {labels: '{alertname="IdemgateBypassing",route="open"}', value: 1}
          - {labels: '{alertname="IdemgateRefusingRequests",route="closed"}', value: 1}

  - name: mismatches among few keyed requests, a map with the wrong pointers, and a broken policy
    interval: 1m
    input_series:
      - {series: 'idemgate_requests_total{policy="p",route="r",mode="observe",outcome="unkeyed"}', values: 0+10000x20}
      - {series: 'idemgate_requests_total{policy="p",route="r",mode="observe",outcome="miss"}', values: 0+100x20}
      - {series: 'idemgate_requests_total{policy="p",route="r",mode="observe",outcome="mismatch"}', values: 0+5x20}
      - {series: 'idemgate_requests_total{policy="p",route="typo",version="2",mode="enforce",outcome="miss"}', values: 0+100x20}
      - {series: 'idemgate_matched_nothing_total{policy="p",route="typo",version="2"}', values: 0+100x20}
      - {series: 'idemgate_policy_valid{gate="edge"}', values: 1 0+0x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="IdemgateMismatchRate",route="r"}', value: 1}
          - {labels: '{alertname="IdemgateMapMatchesNothing",route="typo"}', value: 1}
          - {labels: '{alertname="IdemgatePolicyInvalid"}', value: 1}

rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - name: a healthy fleet is quiet, with full logs and an idle queue that nobody serves
    interval: 1m
    input_series:
      - {series: 'rekindle_store_up{store="redis"}', values: 1+0x30}
      - {series: 'rekindle_storage_used_bytes{store="REKINDLE_LOGS"}', values: 100+0x30}
      - {series: 'rekindle_storage_limit_bytes{store="REKINDLE_LOGS"}', values: 100+0x30}
      - {series: 'rekindle_queue_depth{queue="gpu"}', values: 0+0x30}
      - {series: 'rekindle_queue_runners{queue="gpu"}', values: 0+0x30}
      - {series: 'rekindle_attempts_total{outcome="lost"}', values: 0+0x20 2+0x10}
      - {series: 'rekindle_step_failures_total{step="checkpoint"}', values: 0+0x20 1+0x10}
      - {series: 'rekindle_other_ledgers', values: 0+0x30}
      - {series: 'rekindle_redis_replicas_missing', values: 0+0x27 1+0x2}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}

  - name: each fault raises one alert, however many servers report it
    interval: 1m
    input_series:
      - {series: 'rekindle_store_up{store="nats", instance="a"}', values: 0+0x30}
      - {series: 'rekindle_store_up{store="nats", instance="b"}', values: 1+0x30}
      - {series: 'rekindle_storage_used_bytes{store="redis"}', values: 90+0x30}
      - {series: 'rekindle_storage_limit_bytes{store="redis"}', values: 100+0x30}
      - {series: 'rekindle_queue_depth{queue="gpu", instance="a"}', values: 3+0x30}
      - {series: 'rekindle_queue_depth{queue="gpu", instance="b"}', values: 3+0x30}
      - {series: 'rekindle_queue_age_seconds{queue="gpu"}', values: 0+60x30}
      - {series: 'rekindle_queue_runners{queue="gpu"}', values: 0+0x30}
      - {series: 'rekindle_queue_age_seconds{queue="default"}', values: 0+60x30}
      - {series: 'rekindle_queue_runners{queue="default"}', values: 2+0x30}
      - {series: 'rekindle_attempts_total{outcome="lost"}', values: 0+1x30}
      - {series: 'rekindle_step_failures_total{step="checkpoint"}', values: 0+1x30}
      - {series: 'rekindle_other_ledgers', values: 1+0x30}
      - {series: 'rekindle_redis_replicas_missing', values: 1+0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="RekindleStoreDown"}', value: 1}
          - {labels: '{alertname="RekindleStoreFilling"}', value: 1}
          - {labels: '{alertname="RekindleStoresMismatched"}', value: 1}
          - {labels: '{alertname="RekindleReplicaMissing"}', value: 1}
          - {labels: '{alertname="RekindleQueueUnserved"}', value: 1}
          - {labels: '{alertname="RekindleQueueSlow"}', value: 1}
          - {labels: '{alertname="RekindleAttemptsLost"}', value: 1}
          - {labels: '{alertname="RekindleCheckpointsFailing"}', value: 1}

  - name: silence is a fault too
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RekindleNoServer"}', value: 1}

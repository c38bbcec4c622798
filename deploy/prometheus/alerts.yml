# Alert rules for one fleet. Every server reports the same gauges, hence max and
# min; each daemon counts its own share of events, hence sum.
groups:
  - name: rekindle
    rules:
      - alert: RekindleNoServer
        expr: absent(rekindle_store_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server answers, so no task is admitted.

      - alert: RekindleStoreDown
        expr: min by (store) (rekindle_store_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A server cannot use {{ $labels.store }}.

      - alert: RekindleStoreFilling
        expr: max by (store) (rekindle_storage_used_bytes{store!~"REKINDLE_(LOGS|PROGRESS)"} / rekindle_storage_limit_bytes) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.store }} is over 85% full. Remove tasks, shorten --retention, or raise its limit."

      - alert: RekindleStoresMismatched
        expr: min(rekindle_other_ledgers) > 0
        labels: {severity: critical}
        annotations:
          summary: Redis is not the one that the stored files belong to, so nothing is swept. A server's log says what to do.

      - alert: RekindleReplicaMissing
        expr: min(rekindle_redis_replicas_missing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The fleet is working without one of Redis's replicas, and may not ride out another loss.

      - alert: RekindleQueueUnserved
        expr: max by (queue) (rekindle_queue_depth) > 0 and max by (queue) (rekindle_queue_runners) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Tasks wait on queue {{ $labels.queue }}, which no runner serves.

      - alert: RekindleQueueSlow
        expr: max by (queue) (rekindle_queue_age_seconds) > 900 and max by (queue) (rekindle_queue_runners) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A task has waited over 15 minutes on queue {{ $labels.queue }}. Its status says for what.

      - alert: RekindleAttemptsLost
        expr: sum(increase(rekindle_attempts_total{outcome="lost"}[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: VMs or runners keep dying. Search the logs for outcome=lost.

      - alert: RekindleCheckpointsFailing
        expr: sum(increase(rekindle_step_failures_total{step=~"checkpoint|save"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tasks cannot save their work. Their warning events say why.

      - alert: RekindleSnapshotsFailing
        expr: sum(increase(rekindle_step_failures_total{step=~"snapshot|restore"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Snapshots cannot be stored or restored, so tasks fall back to their checkpoints. Their warning events say why.

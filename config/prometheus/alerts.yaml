# Alerts for fuelcast. Give each deployment (a chain and a BUCKET_PREFIX) a Prometheus job whose name
# starts with `fuelcast`. A stream's alert leaves out the instance, so that it outlasts a change of owner.
groups:
  - name: fuelcast
    rules:
      - alert: FuelcastStreamLags
        expr: max by (job, version, stream) (fuelcast_lag_seconds) > 60
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.stream }} of {{ $labels.version }} is {{ $value | humanizeDuration }} behind the node"
          runbook: docs/republishing.md#a-stream-lags

      # Lag stays at zero when the node itself stops.
      - alert: FuelcastStreamStuck
        expr: max by (job, version, stream) (fuelcast_stream_state{state="stuck"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.stream }} of {{ $labels.version }} does not move"
          runbook: docs/republishing.md#a-stream-is-stuck

      - alert: FuelcastStreamHalted
        expr: max by (job, version, stream) (fuelcast_stream_state{state="halted"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.stream }} of {{ $labels.version }} has stopped until an operator acts"
          runbook: docs/republishing.md#a-stream-stops

      # By its errors, since a stream that keeps failing soon shows as stuck.
      - alert: FuelcastStreamKeepsFailing
        expr: sum by (job, version, stream, cause) (rate(fuelcast_errors_total{cause=~"block|chain|refused|panic"}[3m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.stream }} of {{ $labels.version }} keeps failing: {{ $labels.cause }}"
          runbook: docs/republishing.md#a-stream-stops

      # Looks back, because a version whose processes are all gone has no series left.
      - alert: FuelcastStreamHasNoOwner
        expr: |
          group by (job, version, stream) (last_over_time(fuelcast_lease_held[1h]))
          unless max by (job, version, stream) (fuelcast_lease_held) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No process owns {{ $labels.stream }} of {{ $labels.version }}"
          runbook: docs/republishing.md#a-stream-has-no-owner

      - alert: FuelcastProcessDown
        expr: up{job=~"fuelcast.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus"
          runbook: docs/republishing.md#a-stream-has-no-owner

      - alert: FuelcastAbsent
        expr: absent(fuelcast_build_info)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Prometheus sees no fuelcast at all
          runbook: docs/republishing.md#a-stream-has-no-owner

      # `increase` alone misses what a new process counted before its first scrape.
      - alert: FuelcastAuditFoundFaults
        expr: |
          group by (job, version, stream) (
            increase(fuelcast_audit_faults_total[1h]) > 0
            or (fuelcast_audit_faults_total > 0 unless fuelcast_audit_faults_total offset 1h)
          )
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.stream }} of {{ $labels.version }} has records that differ from the node's"
          runbook: docs/republishing.md#the-audit-found-faults

      - alert: FuelcastBlockFailedCheck
        expr: |
          group by (job, version, check) (
            increase(fuelcast_failed_checks_total[1h]) > 0
            or (fuelcast_failed_checks_total > 0 unless fuelcast_failed_checks_total offset 1h)
          )
        labels: { severity: warning }
        annotations:
          summary: "a node of {{ $labels.version }} has sent a block that fails the check {{ $labels.check }}"
          runbook: docs/republishing.md#a-block-fails-a-check

      # Long enough for a rollout to bring the release that a raise waits for.
      - alert: FuelcastRaiseHeld
        expr: max by (job, version, stream, state) (fuelcast_counters_held) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A counter or repair of {{ $labels.stream }} of {{ $labels.version }} is {{ $labels.state }}"
          runbook: docs/republishing.md#a-raise-is-held

      # A loss is often found at the start, before the first scrape.
      - alert: FuelcastNatsLostData
        expr: |
          group by (job, version, stream) (
            increase(fuelcast_errors_total{cause="loss"}[1h]) > 0
            or (fuelcast_errors_total{cause="loss"} > 0 unless fuelcast_errors_total{cause="loss"} offset 1h)
          )
        labels: { severity: warning }
        annotations:
          summary: "NATS lost data of {{ $labels.stream }} of {{ $labels.version }}"
          runbook: docs/republishing.md#nats-lost-data

      - alert: FuelcastNatsAway
        expr: fuelcast_nats_connected == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not connected to NATS"
          runbook: docs/republishing.md#nats-or-the-node-is-away

      - alert: FuelcastRequestsKeepFailing
        expr: max by (job, version, instance, cause) (rate(fuelcast_errors_total{cause=~"node|nats"}[3m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Requests of {{ $labels.instance }} keep failing: {{ $labels.cause }}"
          runbook: docs/republishing.md#nats-or-the-node-is-away

      - alert: FuelcastEnvFileBroken
        expr: fuelcast_env_file_usable == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use its ENV_FILE, and would not start again"
          runbook: docs/republishing.md#the-env-file-is-broken

      # The ratio shows a store that hangs, and so gives no error.
      - alert: FuelcastArchiveFailing
        expr: max by (job, version, stream) (fuelcast_archive_failing == 1 or fuelcast_window_ratio > 2) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The archive of {{ $labels.stream }} of {{ $labels.version }} is not keeping up, so NATS fills"
          runbook: docs/republishing.md#the-archive-is-failing

      - alert: FuelcastArchiveFileDamaged
        expr: |
          group by (job, version, stream) (
            increase(fuelcast_errors_total{cause="damage"}[1h]) > 0
            or (fuelcast_errors_total{cause="damage"} > 0 unless fuelcast_errors_total{cause="damage"} offset 1h)
          )
        labels: { severity: warning }
        annotations:
          summary: "A file in the archive of {{ $labels.stream }} of {{ $labels.version }} was damaged or missing"
          runbook: docs/republishing.md#an-archived-file-was-damaged

# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: lag counts across a change of owner, and a short one does not
    interval: 1m
    input_series:
      - series: fuelcast_lag_seconds{job="fuelcast", instance="a", version="0.1", stream="logs"}
        values: 90x5 stale
      - series: fuelcast_lag_seconds{job="fuelcast", instance="b", version="0.1", stream="logs"}
        values: _x6 120x9
      - series: fuelcast_lag_seconds{job="fuelcast", instance="a", version="0.1", stream="blocks"}
        values: 90x8 0x6
      - series: fuelcast_lag_seconds{job="fuelcast", instance="a", version="0.1", stream="inputs"}
        values: 60x15
    alert_rule_test:
      - { eval_time: 9m, alertname: FuelcastStreamLags, exp_alerts: [] }
      - eval_time: 11m
        alertname: FuelcastStreamLags
        exp_alerts:
          - exp_labels: { severity: warning, job: fuelcast, version: "0.1", stream: logs }
            exp_annotations:
              summary: logs of 0.1 is 2m 0s behind the node
              runbook: docs/republishing.md#a-stream-lags

  - name: a stream is stuck while its standby is not
    interval: 1m
    input_series:
      - series: fuelcast_stream_state{job="fuelcast", instance="a", version="0.1", stream="logs", state="stuck"}
        values: 0 1x5 0
      - series: fuelcast_stream_state{job="fuelcast", instance="b", version="0.1", stream="logs", state="stuck"}
        values: 0x7
      - series: fuelcast_stream_state{job="fuelcast", instance="a", version="0.1", stream="blocks", state="live"}
        values: 1x7
    alert_rule_test:
      - { eval_time: 2m, alertname: FuelcastStreamStuck, exp_alerts: [] }
      - eval_time: 3m
        alertname: FuelcastStreamStuck
        exp_alerts:
          - exp_labels: { severity: critical, job: fuelcast, version: "0.1", stream: logs }
            exp_annotations:
              summary: logs of 0.1 does not move
              runbook: docs/republishing.md#a-stream-is-stuck
      - { eval_time: 3m, alertname: FuelcastStreamHalted, exp_alerts: [] }
      - { eval_time: 7m, alertname: FuelcastStreamStuck, exp_alerts: [] }

  - name: a stream halts
    interval: 1m
    input_series:
      - series: fuelcast_stream_state{job="fuelcast", instance="a", version="0.1", stream="logs", state="halted"}
        values: 0 1x5
    alert_rule_test:
      - { eval_time: 1m, alertname: FuelcastStreamHalted, exp_alerts: [] }
      - eval_time: 2m
        alertname: FuelcastStreamHalted
        exp_alerts:
          - exp_labels: { severity: critical, job: fuelcast, version: "0.1", stream: logs }
            exp_annotations:
              summary: logs of 0.1 has stopped until an operator acts
              runbook: docs/republishing.md#a-stream-stops

  - name: errors that go on count, and one error or a contested lease does not
    interval: 1m
    input_series:
      - series: fuelcast_errors_total{job="fuelcast", instance="a", version="0.1", stream="logs", cause="block"}
        values: 0+12x10
      - series: fuelcast_errors_total{job="fuelcast", instance="a", version="0.1", stream="blocks", cause="chain"}
        values: 0 1x9
      - series: fuelcast_errors_total{job="fuelcast", instance="a", version="0.1", stream="blocks", cause="conflict"}
        values: 0+1x10
    alert_rule_test:
      - { eval_time: 5m, alertname: FuelcastStreamKeepsFailing, exp_alerts: [] }
      - eval_time: 6m
        alertname: FuelcastStreamKeepsFailing
        exp_alerts:
          - exp_labels: { severity: critical, job: fuelcast, version: "0.1", stream: logs, cause: block }
            exp_annotations:
              summary: "logs of 0.1 keeps failing: block"
              runbook: docs/republishing.md#a-stream-stops
      - { eval_time: 6m, alertname: FuelcastRequestsKeepFailing, exp_alerts: [] }

  - name: a handover is quiet, and a stream that nobody takes is not
    interval: 1m
    input_series:
      - series: fuelcast_lease_held{job="fuelcast", instance="a", version="0.1", stream="blocks"}
        values: 1 1 stale
      - series: fuelcast_lease_held{job="fuelcast", instance="b", version="0.1", stream="blocks"}
        values: 0 0 0 1x7
      - series: fuelcast_lease_held{job="fuelcast", instance="b", version="0.1", stream="logs"}
        values: 1 1 0x8
    alert_rule_test:
      - { eval_time: 3m, alertname: FuelcastStreamHasNoOwner, exp_alerts: [] }
      - eval_time: 5m
        alertname: FuelcastStreamHasNoOwner
        exp_alerts:
          - exp_labels: { severity: critical, job: fuelcast, version: "0.1", stream: logs }
            exp_annotations:
              summary: No process owns logs of 0.1
              runbook: docs/republishing.md#a-stream-has-no-owner

  - name: one version vanishes while another runs
    interval: 1m
    input_series:
      - series: fuelcast_lease_held{job="fuelcast", instance="a", version="0.1", stream="logs"}
        values: 1x70
      - series: fuelcast_lease_held{job="fuelcast", instance="b", version="0.2", stream="logs"}
        values: 1 1 stale
      - series: fuelcast_build_info{job="fuelcast", instance="a", version="0.1"}
        values: 1x70
    alert_rule_test:
      - eval_time: 5m
        alertname: FuelcastStreamHasNoOwner
        exp_alerts:
          - exp_labels: { severity: critical, job: fuelcast, version: "0.2", stream: logs }
            exp_annotations:
              summary: No process owns logs of 0.2
              runbook: docs/republishing.md#a-stream-has-no-owner
      - { eval_time: 65m, alertname: FuelcastStreamHasNoOwner, exp_alerts: [] }
      - { eval_time: 65m, alertname: FuelcastAbsent, exp_alerts: [] }

  - name: the only process goes down
    interval: 1m
    input_series:
      - series: up{job="fuelcast", instance="a"}
        values: 1 0x10
      - series: up{job="other", instance="c"}
        values: 0x11
      - series: fuelcast_build_info{job="fuelcast", instance="a", version="0.1"}
        values: 1 stale
    alert_rule_test:
      - { eval_time: 5m, alertname: FuelcastProcessDown, exp_alerts: [] }
      - { eval_time: 5m, alertname: FuelcastAbsent, exp_alerts: [] }
      - eval_time: 6m
        alertname: FuelcastProcessDown
        exp_alerts:
          - exp_labels: { severity: warning, job: fuelcast, instance: a }
            exp_annotations:
              summary: a does not answer Prometheus
              runbook: docs/republishing.md#a-stream-has-no-owner
      - eval_time: 6m
        alertname: FuelcastAbsent
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Prometheus sees no fuelcast at all
              runbook: docs/republishing.md#a-stream-has-no-owner

  - name: audit faults show for an hour, also those from before the first scrape
    interval: 1m
    input_series:
      - series: fuelcast_audit_faults_total{job="fuelcast", instance="a", version="0.1", stream="logs"}
        values: 0x69 1x70
      - series: fuelcast_audit_faults_total{job="fuelcast", instance="a", version="0.1", stream="blocks"}
        values: 1x140
    alert_rule_test:
      - eval_time: 1m
        alertname: FuelcastAuditFoundFaults
        exp_alerts:
          - exp_labels: { severity: warning, job: fuelcast, version: "0.1", stream: blocks }
            exp_annotations:
              summary: blocks of 0.1 has records that differ from the node's
              runbook: docs/republishing.md#the-audit-found-faults
      - { eval_time: 65m, alertname: FuelcastAuditFoundFaults, exp_alerts: [] }
      - eval_time: 71m
        alertname: FuelcastAuditFoundFaults
        exp_alerts:
          - exp_labels: { severity: warning, job: fuelcast, version: "0.1", stream: logs }
            exp_annotations:
              summary: logs of 0.1 has records that differ from the node's
              runbook: docs/republishing.md#the-audit-found-faults
      - { eval_time: 135m, alertname: FuelcastAuditFoundFaults, exp_alerts: [] }

  - name: a failed check shows for an hour
    interval: 1m
    input_series:
      - series: fuelcast_failed_checks_total{job="fuelcast", instance="a", version="0.1", check="signer"}
        values: 0x69 2x70
    alert_rule_test:
      - { eval_time: 65m, alertname: FuelcastBlockFailedCheck, exp_alerts: [] }
      - eval_time: 71m
        alertname: FuelcastBlockFailedCheck
        exp_alerts:
          - exp_labels: { severity: warning, job: fuelcast, version: "0.1", check: signer }
            exp_annotations:
              summary: a node of 0.1 has sent a block that fails the check signer
              runbook: docs/republishing.md#a-block-fails-a-check
      - { eval_time: 135m, alertname: FuelcastBlockFailedCheck, exp_alerts: [] }

  - name: losses show for an hour, also those from before the first scrape
    interval: 1m
    input_series:
      - series: fuelcast_errors_total{job="fuelcast", instance="a", version="0.1", stream="logs", cause="loss"}
        values: 0x69 1x70
      - series: fuelcast_errors_total{job="fuelcast", instance="a", version="0.1", stream="blocks", cause="loss"}
        values: 1x140
      - series: fuelcast_errors_total{job="fuelcast", instance="a", version="0.1", stream="inputs", cause="conflict"}
        values: 0+1x140
    alert_rule_test:
      - eval_time: 1m
        alertname: FuelcastNatsLostData
        exp_alerts:
          - exp_labels: { severity: warning, job: fuelcast, version: "0.1", stream: blocks }
            exp_annotations:
              summary: NATS lost data of blocks of 0.1
              runbook: docs/republishing.md#nats-lost-data
      - { eval_time: 65m, alertname: FuelcastNatsLostData, exp_alerts: [] }
      - eval_time: 71m
        alertname: FuelcastNatsLostData
        exp_alerts:
          - exp_labels: { severity: warning, job: fuelcast, version: "0.1", stream: logs }
            exp_annotations:
              summary: NATS lost data of logs of 0.1
              runbook: docs/republishing.md#nats-lost-data
      - { eval_time: 135m, alertname: FuelcastNatsLostData, exp_alerts: [] }

  - name: a raise stays refused, while one that waits for a rollout is quiet
    interval: 1m
    input_series:
      - series: fuelcast_counters_held{job="fuelcast", instance="a", version="0.1", stream="logs", state="refused"}
        values: 1x35
      - series: fuelcast_counters_held{job="fuelcast", instance="a", version="0.1", stream="blocks", state="pending"}
        values: 1x20 0x14
    alert_rule_test:
      - { eval_time: 20m, alertname: FuelcastRaiseHeld, exp_alerts: [] }
      - eval_time: 31m
        alertname: FuelcastRaiseHeld
        exp_alerts:
          - exp_labels: { severity: warning, job: fuelcast, version: "0.1", stream: logs, state: refused }
            exp_annotations:
              summary: A counter or repair of logs of 0.1 is refused
              runbook: docs/republishing.md#a-raise-is-held

  - name: NATS is away
    interval: 1m
    input_series:
      - series: fuelcast_nats_connected{job="fuelcast", instance="a", version="0.1"}
        values: 1 0x5
      - series: fuelcast_nats_connected{job="fuelcast", instance="b", version="0.1"}
        values: 1 0 1x4
    alert_rule_test:
      - { eval_time: 2m, alertname: FuelcastNatsAway, exp_alerts: [] }
      - eval_time: 3m
        alertname: FuelcastNatsAway
        exp_alerts:
          - exp_labels: { severity: critical, job: fuelcast, version: "0.1", instance: a }
            exp_annotations:
              summary: a is not connected to NATS
              runbook: docs/republishing.md#nats-or-the-node-is-away

  - name: a node that is away makes one alert for all streams
    interval: 1m
    input_series:
      - series: fuelcast_errors_total{job="fuelcast", instance="a", version="0.1", stream="logs", cause="node"}
        values: 0+30x10
      - series: fuelcast_errors_total{job="fuelcast", instance="a", version="0.1", stream="blocks", cause="node"}
        values: 0+30x10
      - series: fuelcast_errors_total{job="fuelcast", instance="a", version="0.1", stream="blocks", cause="nats"}
        values: 0 3x9
    alert_rule_test:
      - { eval_time: 5m, alertname: FuelcastRequestsKeepFailing, exp_alerts: [] }
      - eval_time: 6m
        alertname: FuelcastRequestsKeepFailing
        exp_alerts:
          - exp_labels: { severity: warning, job: fuelcast, version: "0.1", instance: a, cause: node }
            exp_annotations:
              summary: "Requests of a keep failing: node"
              runbook: docs/republishing.md#nats-or-the-node-is-away

  - name: the env file stays broken
    interval: 1m
    input_series:
      - series: fuelcast_env_file_usable{job="fuelcast", instance="a", version="0.1"}
        values: 1 0x8
      - series: fuelcast_env_file_usable{job="fuelcast", instance="b", version="0.1"}
        values: 1 0 0 1x6
    alert_rule_test:
      - { eval_time: 5m, alertname: FuelcastEnvFileBroken, exp_alerts: [] }
      - eval_time: 6m
        alertname: FuelcastEnvFileBroken
        exp_alerts:
          - exp_labels: { severity: warning, job: fuelcast, version: "0.1", instance: a }
            exp_annotations:
              summary: a cannot use its ENV_FILE, and would not start again
              runbook: docs/republishing.md#the-env-file-is-broken

  - name: the archive's store fails for one stream, and hangs for another
    interval: 1m
    input_series:
      - series: fuelcast_archive_failing{job="fuelcast", instance="a", version="0.1", stream="logs"}
        values: 0 1x8
      - series: fuelcast_window_ratio{job="fuelcast", instance="a", version="0.1", stream="outputs"}
        values: 1.3 2.1+1x8
      - series: fuelcast_window_ratio{job="fuelcast", instance="a", version="0.1", stream="blocks"}
        values: 1.4x9
    alert_rule_test:
      - { eval_time: 5m, alertname: FuelcastArchiveFailing, exp_alerts: [] }
      - eval_time: 6m
        alertname: FuelcastArchiveFailing
        exp_alerts:
          - exp_labels: { severity: critical, job: fuelcast, version: "0.1", stream: logs }
            exp_annotations:
              summary: The archive of logs of 0.1 is not keeping up, so NATS fills
              runbook: docs/republishing.md#the-archive-is-failing
          - exp_labels: { severity: critical, job: fuelcast, version: "0.1", stream: outputs }
            exp_annotations:
              summary: The archive of outputs of 0.1 is not keeping up, so NATS fills
              runbook: docs/republishing.md#the-archive-is-failing

  - name: an archived file is found damaged
    interval: 1m
    input_series:
      - series: fuelcast_errors_total{job="fuelcast", instance="a", version="0.1", stream="logs", cause="damage"}
        values: 0 0 1x5
    alert_rule_test:
      - { eval_time: 1m, alertname: FuelcastArchiveFileDamaged, exp_alerts: [] }
      - eval_time: 2m
        alertname: FuelcastArchiveFileDamaged
        exp_alerts:
          - exp_labels: { severity: warning, job: fuelcast, version: "0.1", stream: logs }
            exp_annotations:
              summary: A file in the archive of logs of 0.1 was damaged or missing
              runbook: docs/republishing.md#an-archived-file-was-damaged

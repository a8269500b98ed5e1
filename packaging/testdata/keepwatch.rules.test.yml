# Run with: promtool test rules keepwatch.rules.test.yml
rule_files: [../keepwatch.rules.yml]
tests:
  - name: a restart is not told, and a death is
    interval: 1m
    input_series:
      - {series: 'up{job="keepwatch"}', values: 1 0 1 0x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: KeepwatchDown}
      - {eval_time: 4m, alertname: KeepwatchDown}
      - eval_time: 5m
        alertname: KeepwatchDown
        exp_alerts:
          - exp_labels: {severity: critical, job: keepwatch}
            exp_annotations: {summary: "Prometheus cannot reach keepwatch, so devices may be unwatched."}

  - name: a broker that is not scraped at all
    interval: 1m
    input_series: []
    alert_rule_test:
      - eval_time: 3m
        alertname: KeepwatchDown
        exp_alerts:
          - exp_labels: {severity: critical, job: keepwatch}
            exp_annotations: {summary: "Prometheus cannot reach keepwatch, so devices may be unwatched."}

  - name: a receiver that stays away
    interval: 1m
    input_series:
      - {series: 'keepwatch_alert_receiver_failing{name="on-call", receiver="webhook"}', values: 0 1x9}
    alert_rule_test:
      - {eval_time: 5m, alertname: KeepwatchReceiverFailing}
      - eval_time: 6m
        alertname: KeepwatchReceiverFailing
        exp_alerts:
          - exp_labels: {severity: critical, name: on-call, receiver: webhook}
            exp_annotations: {summary: "The webhook of on-call does not take its alerts. See `keepwatch alerts`."}

  - name: the audit fails, and later lags
    interval: 1m
    input_series:
      - {series: 'keepwatch_audit_failing', values: 1x3 0x9}
      - {series: 'keepwatch_audit_lag_seconds', values: 0x5 90x7}
      - {series: 'keepwatch_audit_lost_records_total', values: 0x5 7x30}
    alert_rule_test:
      - eval_time: 3m
        alertname: KeepwatchAuditFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The audit cannot be written, or is over a minute behind."}
      - {eval_time: 5m, alertname: KeepwatchAuditFailing}
      - eval_time: 9m
        alertname: KeepwatchAuditFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The audit cannot be written, or is over a minute behind."}
      - {eval_time: 5m, alertname: KeepwatchAuditLostRecords}
      - eval_time: 7m
        alertname: KeepwatchAuditLostRecords
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The audit has lost records, so its answers about this time may be wrong."}
      - {eval_time: 30m, alertname: KeepwatchAuditLostRecords}

  - name: trouble in the broker
    interval: 1m
    input_series:
      - {series: 'keepwatch_persistence_failing', values: 0x5 1x5}
      - {series: 'keepwatch_stalled_seconds_total', values: 0 2x5 60x5}
      - {series: 'keepwatch_sessions_over_device_limit_total', values: 0x5 1x5}
    alert_rule_test:
      - {eval_time: 5m, alertname: KeepwatchPersistenceFailing}
      - {eval_time: 5m, alertname: KeepwatchStalling}
      - {eval_time: 5m, alertname: KeepwatchDeviceLimitReached}
      - eval_time: 9m
        alertname: KeepwatchPersistenceFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "MQTT state cannot be saved, so publishes that need it are not acknowledged."}
      - eval_time: 9m
        alertname: KeepwatchStalling
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The broker did not run for over 30 s of the last 15 minutes."}
      - eval_time: 9m
        alertname: KeepwatchDeviceLimitReached
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "New devices are left out of presence, since too many are known."}

  - name: a mute of everything that was forgotten
    interval: 1m
    input_series:
      - {series: 'keepwatch_mutes{job="keepwatch", scope="all"}', values: 0x60 1x800}
      - {series: 'keepwatch_mutes{job="keepwatch", scope="group"}', values: 1x860}
    alert_rule_test:
      - {eval_time: 12h30m, alertname: KeepwatchEverythingMuted}
      - eval_time: 13h30m
        alertname: KeepwatchEverythingMuted
        exp_alerts:
          - exp_labels: {severity: warning, job: keepwatch}
            exp_annotations: {summary: "Everything has been muted for 12 hours. See `keepwatch mutes`."}

  - name: a dark group is told once by two brokers, when its mute is over
    interval: 1m
    input_series:
      - {series: 'keepwatch_group_devices{job="keepwatch", instance="a", group="north", state="offline"}', values: 6x20}
      - {series: 'keepwatch_group_devices{job="keepwatch", instance="b", group="north", state="offline"}', values: 6x20}
      - {series: 'keepwatch_group_devices{job="keepwatch", instance="a", group="north", state="online"}', values: 4x20}
      - {series: 'keepwatch_group_devices{job="keepwatch", instance="a", group="north", state="never_seen"}', values: 50x20}
      - {series: 'keepwatch_group_devices{job="keepwatch", instance="a", group="south", state="offline"}', values: 4x20}
      - {series: 'keepwatch_group_devices{job="keepwatch", instance="b", group="south", state="offline"}', values: 4x20}
      - {series: 'keepwatch_group_devices{job="keepwatch", instance="a", group="south", state="sleeping"}', values: 6x20}
      - {series: 'keepwatch_group_muted{job="keepwatch", instance="a", group="north"}', values: 1x9 0x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: KeepwatchGroupDown}
      - eval_time: 16m
        alertname: KeepwatchGroupDown
        exp_alerts:
          - exp_labels: {severity: warning, job: keepwatch, group: north}
            exp_annotations: {summary: "More than half of north is offline or overdue."}

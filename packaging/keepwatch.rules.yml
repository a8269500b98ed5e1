# Prometheus rules for keepwatch. List this file under rule_files, and scrape the
# brokers' /metrics in a job called keepwatch.
#
# keepwatch sends its own alerts about devices. These are mostly about keepwatch
# itself, which cannot tell anyone when it is gone or its receivers are.
groups:
  - name: keepwatch
    rules:
      - alert: KeepwatchDown
        expr: up{job="keepwatch"} == 0 or absent(up{job="keepwatch"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot reach keepwatch, so devices may be unwatched.

      - alert: KeepwatchReceiverFailing
        expr: keepwatch_alert_receiver_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.receiver }} of {{ $labels.name }} does not take its alerts. See `keepwatch alerts`."

      - alert: KeepwatchAuditFailing
        expr: keepwatch_audit_failing == 1 or keepwatch_audit_lag_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The audit cannot be written, or is over a minute behind.

      - alert: KeepwatchAuditLostRecords
        expr: increase(keepwatch_audit_lost_records_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The audit has lost records, so its answers about this time may be wrong.

      - alert: KeepwatchPersistenceFailing
        expr: keepwatch_persistence_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: MQTT state cannot be saved, so publishes that need it are not acknowledged.

      - alert: KeepwatchStalling
        expr: increase(keepwatch_stalled_seconds_total[15m]) > 30
        labels: {severity: warning}
        annotations:
          summary: The broker did not run for over 30 s of the last 15 minutes.

      - alert: KeepwatchDeviceLimitReached
        expr: increase(keepwatch_sessions_over_device_limit_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: New devices are left out of presence, since too many are known.

      - alert: KeepwatchEverythingMuted
        expr: max by (job) (keepwatch_mutes{scope="all"}) > 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: Everything has been muted for 12 hours. See `keepwatch mutes`.

      # Brokers that share an audit each count all devices, so this takes the most
      # and not the sum.
      - record: group_state:keepwatch_group_devices:max
        expr: max by (job, group, state) (keepwatch_group_devices)

      # Remove this one if keepwatch sends you its own alerts about incidents. It heeds
      # the mutes of a group and of everything, but not those of single devices.
      - alert: KeepwatchGroupDown
        expr: |
          sum by (job, group) (group_state:keepwatch_group_devices:max{group!="", state=~"offline|overdue"})
            > sum by (job, group) (group_state:keepwatch_group_devices:max{state!="never_seen"}) / 2
          unless on (job, group) keepwatch_group_muted == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "More than half of {{ $labels.group }} is offline or overdue."

# promtool test rules deploy/monitoring/rules.test.yml

rule_files: [rules.yml]

tests:
  - name: An alert fires for its own queue alone, outlasts missed scrapes, and clears with the gauge
    interval: 1m
    input_series:
      - series: waybill_alert{alert="queue_age", subject="leasing"}
        values: 0 1 stale _ 1 0
      - series: waybill_alert{alert="queue_age", subject="review"}
        values: 0x5
    alert_rule_test:
      - {alertname: WaybillQueueAge, eval_time: 0m, exp_alerts: []}
      - alertname: WaybillQueueAge
        eval_time: 1m
        exp_alerts: &late
          - exp_labels: {alert: queue_age, subject: leasing, severity: critical}
            exp_annotations:
              summary: The oldest form in leasing has waited longer than the queue's objective.
              runbook: docs/runbook.md#queue_age
      - {alertname: WaybillQueueAge, eval_time: 3m, exp_alerts: *late}
      - {alertname: WaybillQueueAge, eval_time: 5m, exp_alerts: []}

  - name: A restart is no alarm, and two minutes without a scrape is
    interval: 1m
    input_series:
      - series: up{job="waybill", instance="admin:8081"}
        values: 1 0 0 1 0 0 0 1
    alert_rule_test:
      - {alertname: WaybillDown, eval_time: 2m, exp_alerts: []}
      - {alertname: WaybillDown, eval_time: 5m, exp_alerts: []}
      - alertname: WaybillDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: waybill, instance: "admin:8081", severity: critical}
            exp_annotations: &down
              summary: Waybill's admin role cannot be scraped, so its alerts may be silent.
              runbook: docs/runbook.md#waybill_down
      - {alertname: WaybillDown, eval_time: 7m, exp_alerts: []}

  - name: A job that is not scraped at all is an alarm
    interval: 1m
    input_series:
      - series: up{job="another"}
        values: 1x5
    alert_rule_test:
      - alertname: WaybillDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: waybill, severity: critical}
            exp_annotations: *down
      - alertname: WaybillIntakeUnwatched
        eval_time: 5m
        exp_alerts: &unwatched
          - exp_labels: {job: waybill-intake, severity: warning}
            exp_annotations:
              summary: Nothing probes intake. Check the blackbox exporter and the waybill-intake job.
              runbook: docs/runbook.md#waybill_down

  - name: Intake being down is an alarm while admin is well
    interval: 1m
    input_series:
      - series: up{job="waybill"}
        values: 1x3
      - series: probe_success{job="waybill-intake"}
        values: 1 0 0 1
    alert_rule_test:
      - {alertname: WaybillIntakeDown, eval_time: 1m, exp_alerts: []}
      - alertname: WaybillIntakeDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: waybill-intake, severity: critical}
            exp_annotations:
              summary: Intake is down or not ready, so forms are being refused.
              runbook: docs/runbook.md#waybill_down
      - {alertname: WaybillIntakeDown, eval_time: 3m, exp_alerts: []}

  - name: An exporter that is down is not taken for intake being down
    interval: 1m
    input_series:
      - series: up{job="waybill-intake"}
        values: 1 0x6
      - series: probe_success{job="waybill-intake"}
        values: 1 stale
    alert_rule_test:
      - {alertname: WaybillIntakeDown, eval_time: 6m, exp_alerts: []}
      - {alertname: WaybillIntakeUnwatched, eval_time: 6m, exp_alerts: *unwatched}

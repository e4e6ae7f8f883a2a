# Waybill decides its own alerts, with their thresholds and grace periods, so the first group only relays them.
# `last_over_time` keeps an alert firing through a missed scrape or a restart.

groups:
  - name: waybill
    rules:
      - alert: WaybillUnanswered
        expr: last_over_time(waybill_alert{alert="unanswered"}[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: Nobody has acknowledged a report, and its chain of escalation has ended.
          runbook: docs/runbook.md#unanswered

      - alert: WaybillOverdueAfterRestore
        expr: last_over_time(waybill_alert{alert="overdue_after_restore"}[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: A report's deadline had passed when the log was restored or repaired, and nobody has acknowledged it.
          runbook: docs/runbook.md#overdue_after_restore

      - alert: WaybillFailedCopies
        expr: last_over_time(waybill_alert{alert="failed_copies"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: A copy that copy_to made is a dead letter, or bounced in the last day.
          runbook: docs/runbook.md#failed_copies

      - alert: WaybillReceiptsCapped
        expr: last_over_time(waybill_alert{alert="receipts_capped"}[5m]) == 1
        labels: {severity: info}
        annotations:
          summary: The day's cap on receipts is reached.
          runbook: docs/runbook.md#receipts_capped

      - alert: WaybillQueueAge
        expr: last_over_time(waybill_alert{alert="queue_age"}[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: The oldest form in {{ $labels.subject }} has waited longer than the queue's objective.
          runbook: docs/runbook.md#queue_age

      - alert: WaybillBacklogGrowth
        expr: last_over_time(waybill_alert{alert="backlog_growth"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: The backlog of {{ $labels.subject }} has grown for five minutes.
          runbook: docs/runbook.md#backlog_growth

      - alert: WaybillDeadLetters
        expr: last_over_time(waybill_alert{alert="dead_letters"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: Deliveries in {{ $labels.subject }} have failed, and wait for a person.
          runbook: docs/runbook.md#dead_letters

      - alert: WaybillRefusedOutside
        expr: last_over_time(waybill_alert{alert="refused_outside"}[5m]) == 1
        labels: {severity: info}
        annotations:
          summary: Emails to visitors or customers in {{ $labels.subject }} were rejected or suppressed.
          runbook: docs/runbook.md#refused_outside

      - alert: WaybillUnknownOutcomes
        expr: last_over_time(waybill_alert{alert="unknown_outcomes"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: Deliveries in {{ $labels.subject }} may or may not have been sent.
          runbook: docs/runbook.md#unknown_outcomes

      - alert: WaybillBounces
        expr: last_over_time(waybill_alert{alert="bounces"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: Mail to the staff of {{ $labels.subject }} has bounced in the last day.
          runbook: docs/runbook.md#bounces

      - alert: WaybillProviderHold
        expr: last_over_time(waybill_alert{alert="provider_hold"}[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: Nothing goes through the provider {{ $labels.subject }}.
          runbook: docs/runbook.md#provider_hold

      - alert: WaybillNoWorker
        expr: last_over_time(waybill_alert{alert="no_worker"}[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: No worker is sending for at least one shard.
          runbook: docs/runbook.md#no_worker

      - alert: WaybillKafkaDown
        expr: last_over_time(waybill_alert{alert="kafka_down"}[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: Kafka does not answer, so forms are being refused.
          runbook: docs/runbook.md#kafka_down

      - alert: WaybillAuditDown
        expr: last_over_time(waybill_alert{alert="audit_down"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: The audit is down or behind. Delivery goes on, but most queue alerts cannot change.
          runbook: docs/runbook.md#audit_down

      - alert: WaybillUndefinedQueue
        expr: last_over_time(waybill_alert{alert="undefined_queue"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: Forms are parked because their queue does not exist.
          runbook: docs/runbook.md#undefined_queue

      - alert: WaybillSuspectEmergencies
        expr: last_over_time(waybill_alert{alert="suspect_emergencies"}[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: Emergencies in {{ $labels.subject }} look like spam, and wait for a person to read them.
          runbook: docs/runbook.md#suspect_emergencies

      - alert: WaybillQuarantineExpiring
        expr: last_over_time(waybill_alert{alert="quarantine_expiring"}[5m]) == 1
        labels: {severity: info}
        annotations:
          summary: Unread forms in the quarantine of {{ $labels.subject }} will soon be discarded.
          runbook: docs/runbook.md#quarantine_expiring

      - alert: WaybillPossibleHazards
        expr: last_over_time(waybill_alert{alert="possible_hazards"}[5m]) == 1
        labels: {severity: info}
        annotations:
          summary: Forms that may report a hazard went to their usual queues.
          runbook: docs/runbook.md#possible_hazards

      - alert: WaybillSpamCheck
        expr: last_over_time(waybill_alert{alert="spam_check"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: The spam check is failing, or forms that it could not judge wait in quarantine.
          runbook: docs/runbook.md#spam_check

      - alert: WaybillDiskSpace
        expr: last_over_time(waybill_alert{alert="disk_space"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: The disk of data_dir is running out of space.
          runbook: docs/runbook.md#disk_space

      - alert: WaybillDiskFull
        expr: last_over_time(waybill_alert{alert="disk_full"}[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: The disk of data_dir is all but full.
          runbook: docs/runbook.md#disk_full

      - alert: WaybillRestartLoop
        expr: last_over_time(waybill_alert{alert="restart_loop"}[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: The process {{ $labels.subject }} keeps ending.
          runbook: docs/runbook.md#restart_loop

      - alert: WaybillLogDamaged
        expr: last_over_time(waybill_alert{alert="log_damaged"}[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: Records were missing from the log, and forms may have been lost.
          runbook: docs/runbook.md#log_damaged

      - alert: WaybillUnreadableRecords
        expr: last_over_time(waybill_alert{alert="unreadable_records"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: Records could not be decoded, and were set aside.
          runbook: docs/runbook.md#unreadable_records

      - alert: WaybillDeletionFailing
        expr: last_over_time(waybill_alert{alert="deletion_failing"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: Expired and erased content is not being deleted.
          runbook: docs/runbook.md#deletion_failing

      - alert: WaybillAdminFault
        expr: last_over_time(waybill_alert{alert="admin_fault"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: The admin role's {{ $labels.subject }} job keeps failing.
          runbook: docs/runbook.md#admin_fault

  # What Waybill cannot say of itself.
  - name: waybill-down
    rules:
      - alert: WaybillDown
        expr: up{job="waybill"} == 0 or absent(up{job="waybill"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Waybill's admin role cannot be scraped, so its alerts may be silent.
          runbook: docs/runbook.md#waybill_down

      - alert: WaybillIntakeDown
        expr: probe_success{job="waybill-intake"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Intake is down or not ready, so forms are being refused.
          runbook: docs/runbook.md#waybill_down

      - alert: WaybillIntakeUnwatched
        expr: up{job="waybill-intake"} == 0 or absent(up{job="waybill-intake"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Nothing probes intake. Check the blackbox exporter and the waybill-intake job.
          runbook: docs/runbook.md#waybill_down

# An example to merge into your own. docs/monitoring.md explains it.

rule_files:
  - rules.yml

scrape_configs:
  - job_name: waybill
    # While ClickHouse or Kafka hangs, an answer can take longer than the default timeout of 10 s.
    scrape_interval: 30s
    scrape_timeout: 30s
    authorization:
      credentials_file: waybill-token  # waybill token create prometheus --role auditor > waybill-token
    static_configs:
      - targets: ["127.0.0.1:8081"]

  # Intake is a process of its own and has no metrics, so the blackbox exporter asks it whether it is ready.
  - job_name: waybill-intake
    scrape_interval: 30s
    metrics_path: /probe
    params:
      module: [http_2xx]
    static_configs:
      - targets: ["http://127.0.0.1:8080/readyz"]  # best by the address that your forms post to
    relabel_configs:
      - {source_labels: [__address__], target_label: __param_target}
      - {source_labels: [__address__], target_label: instance}
      - {target_label: __address__, replacement: "127.0.0.1:9115"}  # the exporter

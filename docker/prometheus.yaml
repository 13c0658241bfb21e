global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files: [rules.yaml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # The rules select on this name.
  - job_name: evenhand
    authorization:
      credentials_file: /keys/metrics-key
    static_configs:
      - targets: ["proxy:8000"]

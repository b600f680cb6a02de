# For a Prometheus on the host that runs compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: fuelcast
    static_configs:
      - targets: ["127.0.0.1:8081", "127.0.0.1:8082", "127.0.0.1:8083"]

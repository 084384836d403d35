global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: exitgate-proxy
    static_configs: [{targets: ["exitgate-admin:9464"]}]
  - job_name: exitgate-worker
    dns_sd_configs: [{names: [worker], type: A, port: 9464}] # Finds every replica.

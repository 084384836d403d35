apiVersion: 1
providers:
  - {name: Exitgate, type: file, options: {path: /etc/dashboards}}

# Calls to Claude, and nothing else of its API: no hosted search or fetch, no files and no batches.
version: 1
allow:
  - host: api.anthropic.com
    schemes: [https]
    paths: [/v1]
    model: {remote_fetch: false}
    limits: {idle_timeout: 1h, total_timeout: 4h}

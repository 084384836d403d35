# Calls to Gemini, and nothing else of its API: no hosted search or fetch, no files, no caches and no Live API.
version: 1
allow:
  - host: generativelanguage.googleapis.com
    schemes: [https]
    model: {remote_fetch: false}
    limits: {idle_timeout: 1h, total_timeout: 4h}

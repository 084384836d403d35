# The Claude API. A long generation that is not streamed is silent until it ends.
version: 1
allow:
  - host: api.anthropic.com
    schemes: [https]
    paths: [/v1]
    limits: {idle_timeout: 1h, total_timeout: 4h}

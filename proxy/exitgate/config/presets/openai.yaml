# The OpenAI API, with its WebSockets. A model that reasons can be silent for a long time.
version: 1
allow:
  - &api
    host: api.openai.com
    schemes: [https]
    paths: [/v1]
    limits: {idle_timeout: 1h, total_timeout: 4h}
  # The regional endpoints for data residency, such as eu.api.openai.com.
  - {<<: *api, host: "*.api.openai.com"}

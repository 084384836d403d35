# The Gemini API, not Vertex AI. Its versions, file transfers, Live API and gRPC each have paths of their own.
version: 1
allow:
  - host: generativelanguage.googleapis.com
    schemes: [https]
    limits: {idle_timeout: 1h, total_timeout: 4h}

use_default_settings: true
server:
  secret_key: "SECRET_KEY" # setup.sh puts a random one here.
  limiter: false
  image_proxy: false # It would fetch URLs for the sandbox, past the policy.
search:
  formats: [json]

# Clone, fetch and download from GitHub. A push is a POST to git-receive-pack, which no rule admits.
# Git LFS and GraphQL are left out: each reads and writes through one POST endpoint.
version: 1
allow:
  - host: github.com
    schemes: [https]
    methods: [GET, HEAD]
  - host: github.com
    schemes: [https]
    methods: [POST]
    paths: [/*/*/git-upload-pack]
  - {host: api.github.com, schemes: [https], methods: [GET, HEAD]}
  # Where archives, raw files and release assets are redirected to.
  - {host: codeload.github.com, schemes: [https], methods: [GET, HEAD]}
  - {host: raw.githubusercontent.com, schemes: [https], methods: [GET, HEAD]}
  - {host: media.githubusercontent.com, schemes: [https], methods: [GET, HEAD]}
  - {host: objects.githubusercontent.com, schemes: [https], methods: [GET, HEAD]}
  - {host: release-assets.githubusercontent.com, schemes: [https], methods: [GET, HEAD]}

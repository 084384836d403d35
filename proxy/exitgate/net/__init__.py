"""The resolver and the one dialer."""

import dns._features

# dnspython imports an HTTP client and a QUIC stack if it finds them, which doubles the gate's start-up time.
for _transport in ("doh", "doq"):
    dns._features.force(_transport, enabled=False)

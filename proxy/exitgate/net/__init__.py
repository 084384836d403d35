"""The resolver and the one dialer."""

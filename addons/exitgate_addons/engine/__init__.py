"""The embedding of mitmproxy, and the only code that touches its internals."""

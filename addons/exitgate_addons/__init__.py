"""The gate process: one small mitmproxy addon per concern."""

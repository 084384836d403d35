"""Reads other proxies' rules. What cannot be carried over is reported, and never widens the result."""

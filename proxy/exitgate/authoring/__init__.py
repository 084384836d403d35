"""Helps to write a policy: from traffic, from other proxies' rules, and by finding its mistakes."""

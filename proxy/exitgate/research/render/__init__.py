"""Runs a page's scripts in headless Chromium, whose only way out is the gate."""

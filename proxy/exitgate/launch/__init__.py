"""Starts and supervises gate and worker processes."""

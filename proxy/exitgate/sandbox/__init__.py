"""Runs one command whose only way out is a private gate."""

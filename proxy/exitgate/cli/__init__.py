"""The `exitgate` command."""

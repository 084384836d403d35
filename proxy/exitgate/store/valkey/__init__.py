"""The shared store, on Valkey or Redis. Each operation is one command or one script, and so atomic."""

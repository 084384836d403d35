"""State that processes share: SQLite on one host, Valkey among replicas."""

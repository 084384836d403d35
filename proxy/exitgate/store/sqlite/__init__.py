"""The embedded store: two SQLite files that the processes of one host share."""

"""The audit log: a hash chain of records in SQLite, and evidence that expires."""

"""Enrolled travellers: their storage, the exact search among them, and the thresholds for a gallery of their size."""

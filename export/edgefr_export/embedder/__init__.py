"""Training embedders."""

"""Lists of labelled data, error rates, and their plots."""

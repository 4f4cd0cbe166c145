"""Benchmarks. Each row times edgefr beside its strongest alternative, in one run: `python -m bench`."""

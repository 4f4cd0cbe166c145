"""Rewrites of ONNX graphs, and their precision. `loading` gives the graph that a backend runs."""

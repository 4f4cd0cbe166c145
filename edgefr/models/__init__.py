"""Manifests, packs, downloads and the preparation of ONNX graphs."""

"""PyTorch networks, their training, the import of published checkpoints, and the export to ONNX."""

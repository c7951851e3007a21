"""ONNX export, quantization and bundle writing."""

"""The TensorRT engine, its builder and its plan cache."""

"""Training and ONNX export of the models that semcam ships."""

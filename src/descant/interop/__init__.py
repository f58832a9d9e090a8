"""Other toolkits' checkpoints in, ONNX out."""

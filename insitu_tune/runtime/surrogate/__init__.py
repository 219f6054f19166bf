"""The trained model on rank 0: its ONNX session, the oracles and the lookup table."""

"""Train surrogate models on a corpus, and export them as ONNX files and lookup tables."""

"""The `cuda` kernel: the active queue stays on an NVIDIA GPU, and a thread takes each step."""

"""The `cpu` kernel: one core, float64, and the caller's arrays read in place."""

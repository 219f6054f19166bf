"""The `cpu` kernel: a rank's cores, float64, and the caller's arrays read in place."""

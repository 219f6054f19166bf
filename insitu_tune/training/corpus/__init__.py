"""The corpus of timed runs: its rows, its CSV file, and the samples that models learn from."""

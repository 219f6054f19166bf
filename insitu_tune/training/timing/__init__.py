"""Time workloads on our engine or on the user's program, and write the runs to a corpus."""

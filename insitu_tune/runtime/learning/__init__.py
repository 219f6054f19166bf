"""Learning from measured cycles: workloads and times in, settings out. No MPI and no clock."""

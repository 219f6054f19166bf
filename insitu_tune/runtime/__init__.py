"""The tuner, which runs inside a simulation. Start at `tuner`, or for C at `embedded`."""

"""One particle, one step: a velocity, RK4 and an observer. No MPI and no device."""

"""What is worked out round an advection: paths, FTLE and the check for walls."""

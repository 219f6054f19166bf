"""Analyses of an advection: paths, FTLE and the check for walls."""

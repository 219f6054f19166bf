"""Blocks, the domain that they form, and its halo cells. `interface.py` says what a mesh is."""

"""Meshes in the formats of flow solvers, each through VTK's reader of it."""

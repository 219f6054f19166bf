"""Meshes that list their cells: curvilinear and unstructured ones.

`blocks.py` has what the caller gives, and `pieces.py` checks it. `../cell_layout.py` sets a mesh
up, in order. `mesh.py` is what a step then asks.
"""

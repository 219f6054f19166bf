"""Meshes that list their cells: curvilinear and unstructured ones.

`blocks.py` has the blocks that a caller gives, and `pieces.py` checks them. `../cell_layout.py`
sets the mesh up. The result is the `CellMesh` of `mesh.py`, in which `search.py` finds points.
"""

"""From the pieces of a mesh file to each rank's blocks.

`sharing.py` says which rank takes which part of which piece, `cutting.py` makes those parts, and
`reading.py` converts them as the hook would. `interfaces.py` joins point values between pieces.
"""

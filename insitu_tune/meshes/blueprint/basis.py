"""MFEM's fields, which name a finite element `basis` in place of an association.

MFEM numbers the degrees of freedom of a continuous (H1) space with the vertices first, in their own
order, and each of those is the field's value at its vertex. So any order is exact at the vertices.
"""

import re

from insitu_tune.core.errors import InputError

_OLD_NAMES = {"Linear": 1, "Quadratic": 2, "QuadraticPos": 2, "Cubic": 3}


def basis_order(basis: str, name: str) -> int:
    """Return the order of a continuous basis, or 0 for one value an element. Refuse the rest."""
    if continuous := re.fullmatch(r"H1(?:Pos|Ser|@\w)?_[23]D_P([1-9]\d*)", basis):
        return int(continuous[1])
    if basis in _OLD_NAMES:
        return _OLD_NAMES[basis]
    if re.fullmatch(r"L2(_T\d)?_[23]D_P0", basis):
        return 0
    raise InputError(
        f"{name} has MFEM's basis {basis}, whose values are not those at the vertices; project it "
        "onto an H1 space"
    )

"""The OpenFOAM function object on cyclic patches and in regions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.adaptors.test_solvers import _ends, _write, case, foam  # noqa: F401

pytestmark = pytest.mark.slow

# A unit cube that wraps along x and y. Its cut across x makes those patches processorCyclic.
CUBE = """
vertices ((0 0 0) (1 0 0) (1 1 0) (0 1 0) (0 0 1) (1 0 1) (1 1 1) (0 1 1));
blocks (hex (0 1 2 3 4 5 6 7) (4 4 4) simpleGrading (1 1 1));
boundary (
    west { type cyclic; neighbourPatch east; faces ((0 4 7 3)); }
    east { type cyclic; neighbourPatch west; faces ((1 2 6 5)); }
    south { type cyclic; neighbourPatch north; faces ((0 1 5 4)); }
    north { type cyclic; neighbourPatch south; faces ((3 7 6 2)); }
    lids { type patch; faces ((0 3 2 1) (4 5 6 7)); }
);
"""
WIND = """
dimensions [0 1 -1 0 0 0 0]; internalField uniform (1 0.5 0);
boundaryField { ".*" { type zeroGradient; } "(west|east|south|north)" { type cyclic; } }
"""


def _write_functions(path, **entries):
    ours = "type insituTune; libs (insituTuneFunctionObject);"
    functions = "".join(f"{name} {{ {ours} {entry} }}" for name, entry in entries.items())
    _write(path, f"functions {{ {functions} }}")


def test_cyclic_patches_wrap_in_a_region_and_rotated_ones_are_refused(foam, case):  # noqa: F811
    system, cut = case / "system", "numberOfSubdomains 2; method simple; coeffs { n (2 1 1); }"
    _write(system / "box/blockMeshDict", CUBE)
    for path in system / "decomposeParDict", system / "box/decomposeParDict":
        _write(path, cut)
    for name in "fvSchemes", "fvSolution":
        (system / "box" / name).write_text((system / name).read_text())
    _write(case / "0/box/U", WIND, "volVectorField")
    seeds = np.random.default_rng(0).uniform(0.1, 0.9, (20, 3))
    options = f"steps = 50\nstep_size = 0.05\nseeds = {seeds.tolist()}\n"
    for name in "wrapped", "ignored":
        (case / f"{name}.toml").write_text(f"{options}output = '{name}.csv'")
    _write_functions(
        system / "boxes",
        wrapped="region box; config wrapped.toml;",
        ignored="region box; config ignored.toml; ignorePatches (west east);",
    )
    printed = foam(
        case,
        "blockMesh -region box\ndecomposePar -region box\n"
        "mpiexec -n 2 postProcess -parallel -region box -time 0 -field U -dict system/boxes",
    )
    assert "FOAM Warning" not in printed
    assert_allclose(_ends(*case.glob("wrapped_*.csv")), seeds + np.array([2.5, 1.25, 0]))
    assert_allclose(_ends(*case.glob("ignored_*.csv"))[:, 0], 0.975, atol=0.025)

    bend = (system / "blockMeshDict").read_text()
    for name, other in ("inlet ", "outlet"), ("outlet", "inlet"):
        turn = "transform rotational; rotationAxis (0 0 1); rotationCentre (0 0 0);"
        bend = bend.replace(
            f"{name} {{ type patch;", f"{name} {{ type cyclic; neighbourPatch {other}; {turn}"
        )
    (system / "blockMeshDict").write_text(bend)
    printed = foam(case, "blockMesh\npostProcess -dict system/controlDict")
    assert "add the entry: ignorePatches (inlet outlet);" in printed

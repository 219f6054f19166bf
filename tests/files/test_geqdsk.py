"""Equilibria in G-EQDSK files."""

import math
import os
import re
from pathlib import Path

import numpy as np
import pytest
from freeqdsk import geqdsk

from insitu_tune.advection import poincare
from insitu_tune.files import load_field
from insitu_tune.files.loading import open_field
from tests.files.test_mesh_files import refusal
from tests.files.writers import EVERYTHING

AXIS, X_POINT, EDGE = 3.0, -0.6, 0.012


def flux(r, z):
    """Closed surfaces round the axis, and an X-point under it, where the flux is `EDGE`."""
    return 0.1 * ((r - AXIS) ** 2 + z**2 - 2 * z**3 / (3 * X_POINT))


def equilibrium(path, factor=1.0, current=1.0, points=33):
    r, z = np.meshgrid(np.linspace(2, 4, points), np.linspace(-1, 1, points), indexing="ij")
    inside = np.mgrid[2:4:400j, X_POINT:1:320j]
    density = 0.1 * (4 - 4 * inside[1] / X_POINT - 2 * (inside[0] - AXIS) / inside[0]) / inside[0]
    amperes = density[flux(*inside) < EDGE].sum() * 0.005**2 / (4e-7 * math.pi)
    data = {"nx": points, "ny": points, "rdim": 2, "zdim": 2, "rleft": 2, "zmid": 0, "rcentr": 3}
    data |= {"rmagx": AXIS, "zmagx": 0, "simagx": 0, "sibdry": factor * EDGE, "bcentr": 0.3}
    data |= {"cpasma": current * amperes, "psi": factor * flux(r, z), "pres": np.zeros(points)}
    data |= {"fpol": np.linspace(1.2, 1, points), "qpsi": np.full(points, 2.0)}
    with path.open("w") as file:
        geqdsk.write(data | {"rlim": [2.1, 3.9, 3], "zlim": [-0.9, -0.9, 0.9]}, file)
    return path


def field_at(field, r, z):
    i, k = (int(np.abs(field.coords[n] - value).argmin()) for n, value in ((0, r), (2, z)))
    return field.read(np.s_[i : i + 1, :, k : k + 1]).ravel()


@pytest.mark.parametrize("current", [1, -1])
@pytest.mark.parametrize("factor", [1, -1, 2 * math.pi, -2 * math.pi])
def test_the_field_is_the_same_in_each_convention(tmp_path, factor, current):
    field = open_field(equilibrium(tmp_path / "no_known_name", factor, current))
    assert (field.coordinates, field.caveats) == ("cylindrical", [])
    f = 1.2 - 0.2 * flux(3.25, 0) / EDGE  # on the outer midplane, a current along phi turns B down
    np.testing.assert_allclose(3.25 * field_at(field, 3.25, 0), [0, f, -0.05 * current], 0, 1e-6)
    assert flux(3, -0.875) < 0.3 * EDGE  # in the private flux region
    for r, z in (3, -0.875), (3.75, 0.5):
        assert r * field_at(field, r, z)[1] == pytest.approx(1)


def test_landmarks_and_scalars(tmp_path):
    field = load_field(path := equilibrium(tmp_path / "g012345.00100"), scalars=["psi_n"])
    boundary, limiter = field.outlines
    np.testing.assert_allclose(flux(*boundary.T[::2]), EDGE, 0.02)
    assert limiter.tolist() == [[2.1, 0, -0.9], [3.9, 0, -0.9], [3, 0, 0.9], [2.1, 0, -0.9]]
    assert (field.magnetic_axis.tolist(), field.name) == ([AXIS, 0, 0], path.name)
    section = poincare(
        field.domain, field.default_seeds, crossings=3, step_size=0.3, sample="psi_n"
    )
    crossings = section.gather()
    expected = flux(field.default_seeds[:, 0], 0).repeat(3) / EDGE
    np.testing.assert_allclose(crossings.samples["psi_n"], expected, 0, 1e-3)
    assert len(expected) == 60
    assert 0.9 < expected.max() < 1


def test_doubtful_and_damaged_files(tmp_path):
    wrong = open_field(equilibrium(path := tmp_path / "a.geqdsk", current=0.5))
    assert wrong.caveats == [
        "its flux is taken as per radian, though its current does not bear that out"
    ]
    no_current = open_field(equilibrium(path, 2 * math.pi, current=0))
    np.testing.assert_allclose(no_current.read(EVERYTHING), wrong.read(EVERYTHING), 0, 1e-6)
    assert "leave out --coordinates" in refusal(path, coordinates="cartesian")
    assert "its scalars: psi, psi_n" in refusal(path, scalars=["T"])
    whole = path.read_text()
    path.write_text(whole.replace("\n", "\r\n  ").replace(" 0.", "  0."))
    np.testing.assert_array_equal(open_field(path).read(EVERYTHING), no_current.read(EVERYTHING))
    path.write_text(re.sub(r" (0\.\d+)E", r"\g<1>0E", whole))  # Fortran's E16.10 leaves no gaps
    np.testing.assert_array_equal(open_field(path).read(EVERYTHING), no_current.read(EVERYTHING))
    for text in (whole[:40], whole[:5000], whole[:-30], whole.replace("  33  33", "  32  33")):
        path.write_text(text)
        assert "truncated or damaged" in refusal(path)


def test_the_safety_factors_of_a_real_equilibrium():
    if not (folder := os.environ.get("INSITU_TUNE_TEST_FIELDS")):
        pytest.skip("INSITU_TUNE_TEST_FIELDS is not set")
    field = load_field(Path(folder, "g145419.02100"))
    seeds = [[r, 0, -0.008817] for r in (1.9, 2.1, 2.2)]
    crossings = poincare(field.domain, seeds, crossings=200, step_size=0.02).gather()
    np.testing.assert_allclose(np.abs(crossings.q[199::200]), [1.2154, 1.9125, 2.6010], 2e-3)

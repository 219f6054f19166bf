"""Scalars beside the velocity, in files of grids and in hosts' meshes."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection import Domain, Threshold, advect
from insitu_tune.files import load_field
from insitu_tune.hooks import to_blocks
from insitu_tune.meshes.convert import to_scalar_blocks
from tests.files import writers
from tests.files.test_mesh_files import refusal
from tests.files.writers import GRID, write, write_hdf5, write_netcdf
from tests.support import host_cells
from tests.support.meshes import SEEDS, blueprint, vtk_grid

PLACES = np.array([[1.4, 2.3, 3.3], [2.5, 2.7, 3.6]])
WEIGHTS = np.array([1, 10, 100])


def linear(coords):
    return np.stack(np.meshgrid(*coords, indexing="ij"), axis=-1) @ WEIGHTS


def sampled(path, name="T", **options):
    domain = load_field(path, scalars=[name], **options).domain
    return advect(domain, PLACES, 0, 1.0, sample=[name]).gather().samples[name]


def test_each_format_of_grids_holds_a_scalar(tmp_path):
    heat, loose = linear(GRID.coords), dict(zip("xyz", GRID.coords, strict=True))
    loose |= writers.components(GRID.velocity) | {"T": heat.T}
    np.savez(tmp_path / "a.npz", **loose)
    centres = linear([(line[1:] + line[:-1]) / 2 for line in GRID.coords])
    write(tmp_path / "cells.vti", data := writers.image(), v=GRID.velocity)
    files = [
        tmp_path / "a.npz",
        write_hdf5(tmp_path / "a.h5", loose),
        write(tmp_path / "cells.vti", data, cells=True, T=centres),
        write(tmp_path / "both.vtk", data, T=heat + 0),
        writers.write_series(tmp_path / "a.pvd", [(0, "cells.vti")]),
    ]
    for path in files:
        np.testing.assert_allclose(sampled(path, blocks=(8, 1, 2)), PLACES @ WEIGHTS, 1e-6)
        assert refusal(path, scalars=["salt"]).count("no scalar 'salt'; its scalars: ") == 1
        assert load_field(path, scalars="speed").domain.scalars == {}
    domain, stop = load_field(files[3], scalars=["T"]).domain, [Threshold("T", above=370)]
    assert advect(domain, PLACES, 1, 1e-3, stop=stop).gather().status.tolist() == [
        "done",
        "stopped",
    ]
    assert "its scalars: none" in refusal("tank:4", scalars=["T"])


def test_a_scalar_may_lack_an_axis_or_have_its_own_order(tmp_path):
    heat = linear(GRID.coords)
    holed = np.where(heat > 380, -999, heat)
    variables = writers.netcdf_variables(GRID, steps=2) | {
        "T": ("time x z y", [0 * heat.swapaxes(1, 2), heat.swapaxes(1, 2)], {"units": "km"}),
        "surface": ("y x", heat[..., 0].T),
        "holed": ("z y x", holed.T, {"_FillValue": -999.0}),
        "bands": ("band y x", np.ones((4, 6, 9))),
    }
    path = write_netcdf(tmp_path / "a.nc", variables, "NETCDF3_CLASSIC")
    np.testing.assert_allclose(sampled(path, time=1), PLACES @ WEIGHTS, 1e-6)
    np.testing.assert_allclose(sampled(path, "surface", time=1), PLACES @ [1, 10, 0] + 300, 1e-6)
    assert np.isnan(sampled(path, "holed", time=0)).tolist() == [False, True]
    assert "bands (band=4, y=6, x=9) is no scalar on" in refusal(path, time=0, scalars=["bands"])
    assert refusal(path, time=0, scalars=["salt"]).endswith("u, v, w, T, surface, holed")
    cube = dict.fromkeys("uvw", np.ones((4, 4, 4))) | {"T": np.ones((4, 4))}
    np.savez(path := tmp_path / "cube.npz", **cube)
    assert "does not name its axes" in refusal(path, axes="zyx", spacing=1, scalars=["T"])


@pytest.mark.parametrize(
    "make", [blueprint, host_cells.blueprint_structured, vtk_grid, host_cells.vtk_structured]
)
def test_a_hosts_scalar_is_read_in_place(make):
    """The scalar is the velocity's first component, under another name."""
    mesh = [make(half) for half in (0, 1)]
    for part in mesh:
        if isinstance(part, dict):
            velocity = part["fields"]["velocity"]
            part["fields"]["T"] = velocity | {"values": (given := velocity["values"]["u"])}
        else:
            given = np.array(part.GetPointData().GetArray("velocity"))[:, 0]
            host_cells.add_array(part.GetPointData(), "T", given)
    domain, blocks = Domain(to_blocks(mesh)), to_scalar_blocks(mesh, "T")
    assert not isinstance(part, dict) or np.shares_memory(blocks[1].velocity[2], given)
    domain.add_scalar("T", blocks)
    found = advect(domain, SEEDS, 0, 1.0, sample=["T"]).gather().samples["T"]
    np.testing.assert_allclose(found, host_cells.velocity_at(np.array(SEEDS))[:, 0], atol=1e-6)
    with pytest.raises(InputError, match=r"domain 0 .*no scalar 'velocity'; its scalars: T$"):
        to_scalar_blocks(mesh, "velocity")


def test_the_scalars_of_real_meshes():
    if not (folder := os.environ.get("INSITU_TUNE_TEST_FIELDS")):
        pytest.skip("INSITU_TUNE_TEST_FIELDS is not set")
    rows = list(csv.DictReader(Path(folder, "mesh-end-points.csv").read_text().splitlines()))
    for file, array, name in dict.fromkeys((r["file"], r["array"], r["scalar"]) for r in rows):
        own = [row for row in rows if row["file"] == file]
        places = [[float(row[f"end_{axis}"]) for axis in "xyz"] for row in own]
        domain = load_field(Path(folder, file), array=array, scalars=[name]).domain
        found = advect(domain, places, 0, 1.0, sample=[name]).gather().samples[name]
        expected = [float(row["scalar_at_end"]) for row in own]
        np.testing.assert_allclose(found, expected, 1e-3, err_msg=file)

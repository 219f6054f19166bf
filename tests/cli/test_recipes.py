"""The recipes run as they are printed; and the commands' samples, stops and sections."""

import json
import shlex

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose

from tests.cli.commands import here, in_one_job
from tests.support.analyses import EARTH
from tests.support.jobs import succeeded
from tests.support.pages import code_blocks
from tests.support.results import read_vtk, values

TOKAMAK, OCEAN, REACTOR = (
    shlex.split(block.replace("\\\n", ""))[1:]
    for block in code_blocks("recipes/from-files.md", "sh")
    if not block.startswith("pip install")
)


def _table(path):
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")


def _run_beside(words, real_fields, folder):
    (folder / words[1]).symlink_to(real_fields / words[1])
    done = succeeded(here(*words, cwd=folder))
    assert (folder / words[words.index("--plot") + 1]).read_bytes().startswith(b"\x89PNG")
    assert "warning" not in done.stderr


def test_the_tokamak(real_fields, tmp_path):
    _run_beside(TOKAMAK, real_fields, tmp_path)
    table = _table(tmp_path / "crossings.csv")
    assert table.dtype.names == ("id", "crossing", "x", "y", "z", "time", "q")
    assert set(np.bincount(table["id"])) == {200}
    assert 1 < table["q"].min() < 1.3 < 3 < table["q"][-1] < 6


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.mpi)])
def test_safety_factors_agree_with_the_files_own_profile(real_fields, tmp_path, ranks):
    (tmp_path / "s.csv").write_text(
        "Z,R,phi\n" + "".join(f"-0.008817,{r},0\n" for r in (1.9, 2.1, 2.2))
    )
    words = ["poincare", real_fields / TOKAMAK[1], "--seeds=s.csv", "--crossings=40", "--out=q.csv"]
    succeeded(*in_one_job(ranks, [[*words, "--log=log.jsonl"]], cwd=tmp_path))
    assert_allclose(_table(tmp_path / "q.csv")["q"][::40], [1.2154, 1.9125, 2.6010], 0.005)
    assert json.loads((tmp_path / "log.jsonl").read_text().splitlines()[0])["name"] == "poincare"


def test_the_ocean(tmp_path):
    axes = {
        "time": ("time", [0, 1, 2], {"units": "days since 2020-01-01"}),
        "lat": ("lat", np.arange(-70, -49.0), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(170, 291.0), {"units": "degrees_east"}),
    }
    sea = np.ones((3, 21, 121))
    sea[:, 15:, 50:70] = np.nan
    arrays = {
        name: ([*axes], speed * sea, {"units": "m/s"}) for name, speed in (("u", 0.1), ("v", 0))
    }
    arrays["temperature"] = [*axes], sea * np.reshape([4, 5, 6], (3, 1, 1))
    xarray.Dataset(arrays, axes).to_netcdf(tmp_path / "currents.nc")
    (tmp_path / "drifters.csv").write_text("lat,lon\n-60,-170\n")
    assert "warning" not in succeeded(here(*OCEAN, cwd=tmp_path)).stderr
    track = _table(tmp_path / "tracks.csv")
    assert_allclose(track["x"][-1] - 190, np.degrees(2 * 8640 / (EARTH / 2)))
    assert_allclose(track["temperature"], np.linspace(4, 6, len(track)))
    assert (tmp_path / "tracks.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow  # it compiles a kernel of its own
def test_the_reactor(real_fields, tmp_path):
    _run_beside(REACTOR, real_fields, tmp_path)
    lines = read_vtk(tmp_path / "lines.vtp")
    offsets = np.array(memoryview(lines.GetLines().GetOffsetsArray()))
    ends = offsets[1:][values(lines.GetCellData(), "status")[lines.GetNumberOfVerts() :] == 5] - 1
    ends = np.array(memoryview(lines.GetLines().GetConnectivityArray()))[ends]
    is_hot = np.abs(values(lines.GetPointData(), "Temp")[ends] - 400) < 0.01
    is_low = np.abs(np.array([lines.GetPoint(n)[2] for n in ends]) + 2) < 1e-9
    assert is_hot.any()
    assert is_low.any()
    assert (is_hot | is_low).all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("advect --steps 1 --sample T", "no scalar 'T'"),
        ("advect --steps 1 --stop 0,0,0:0,0,0", "needs a normal"),
        ("advect --steps 1 --sample speed --plot a.png --colour-by T", "'T'"),
        ("advect --steps 1 --coordinates polar", "cartesian"),
        ("poincare", "give the section"),
        ("poincare --section speed>1", "must be a plane"),
        ("poincare --section y=0.5 --plot a.png --colour-by q", "'q'"),
        ("poincare --section y=0.5 --kernel cuda", "does not take"),
    ],
)
def test_bad_flags_are_refused_in_one_line(tmp_path, flags, message):
    done = here(
        *flags.split(), "tokamak:8", "--particles=2", "--step-size=0.1", "--out=a.csv", cwd=tmp_path
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert message in done.stderr
    assert not [*tmp_path.iterdir()]

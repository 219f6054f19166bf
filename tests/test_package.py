"""The wheel and the examples, as a user meets them."""

import importlib.util
import json
import re
import sys
import zipfile

import numpy as np
import pytest

from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.jobs import ROOT, cli, launcher, run, succeeded
from tests.support.results import listed, read_vtk, values


def test_the_wheel_carries_its_model_and_adaptors(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    succeeded(run(build, cwd=ROOT))
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    outside = {"env": {"PYTHONPATH": str(tmp_path / "site")}, "cwd": tmp_path}
    folder = succeeded(cli("adaptor", "path", "viskores", **outside)).stdout.strip()
    assert folder == str(tmp_path / "site/insitu_tune/data/adaptors/viskores")
    answer = succeeded(cli("suggest", "--particles", 5000, "--steps", 500, "--json", **outside))
    assert json.loads(answer.stdout)["predicted_speedup"] >= 1


def _example(name, folder):
    example = [sys.executable, "-m", "mpi4py", ROOT / "examples" / name]
    return succeeded(run([*launcher(2), *example], cwd=folder))


def test_the_example_with_the_engine(tmp_path):
    done = _example("tuned_hook.py", tmp_path)
    assert (len(done.stdout.splitlines()), done.stderr) == (5, "")
    assert [record["work"] for record in read_cycle_log(tmp_path / "cycles.jsonl")] == [25e5] * 5


def test_the_example_with_ones_own_advection(tmp_path):
    assert re.match(r"\{\d+\} particles", _example("own_advection.py", tmp_path).stdout)
    assert {r["extra"]["layout"] for r in read_cycle_log(tmp_path / "cycles.jsonl")} == {"C", "F"}


def test_the_example_with_pylbm(tmp_path):
    if not importlib.util.find_spec("pylbm"):
        pytest.skip("pylbm is not installed")
    assert "6 cycles took" in _example("cavity.py", tmp_path).stdout
    first, *_, last = (
        np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2, 3))
        for path in sorted(tmp_path.glob("ends_*.csv"))
    )
    # The seeds lie under the lid, and the eddy that it drives grows to carry them down.
    assert last[:, 2].min() < first[:, 2].min() - 0.05
    assert (last[:, 0] < 0.4).any()
    assert (last[:, 0] > 0.6).any()


def test_the_example_of_ftle(tmp_path):
    assert "accumulated from time 0 to 15" in _example("double_gyre.py", tmp_path).stdout
    (written,) = listed(tmp_path / "ftle.pvd").values()
    assert 0.3 < values(read_vtk(written).GetPointData(), "ftle").max() < 0.5
    assert (tmp_path / "ftle_000030.png").exists()

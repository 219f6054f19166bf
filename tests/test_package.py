"""The wheel and the examples, as a user meets them."""

import importlib.util
import json
import re
import shlex
import sys
import zipfile
from importlib import metadata

import numpy as np
import pytest
from packaging.requirements import Requirement

from insitu_tune import MissingExtraError
from insitu_tune.core.imports import needs_extra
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


@pytest.mark.parametrize("extra", ["advect", "train", "cuda"])
def test_the_remedy_for_a_missing_extra_names_its_requirements(extra):
    with pytest.raises(MissingExtraError) as caught, needs_extra(extra, "this"):
        importlib.import_module("absent")
    advised = map(Requirement, shlex.split(str(caught.value).partition("pip install")[2]))
    applying = {(r.name, r.specifier) for r in advised if not r.marker or r.marker.evaluate()}
    declared = [r for r in map(Requirement, metadata.requires("insitu-tune")) if r.marker]
    assert applying == {
        (r.name, r.specifier)
        for r in declared
        if r.marker.evaluate({"extra": extra}) and not r.marker.evaluate({"extra": ""})
    }
    assert applying
    assert "insitu-tune" not in dict(applying)


def test_the_remedy_names_the_checkout_if_nothing_is_installed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [])
        with pytest.raises(MissingExtraError) as caught, needs_extra("files", "this"):
            raise ImportError
    assert shlex.split(str(caught.value))[-1] == f"{ROOT}[files]"


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_without_mpi_an_example_says_what_to_install(example, tmp_path):
    done = run([sys.executable, example], {"MPI4PY_LIBMPI": str(tmp_path / "absent.so")})
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line.endswith("pip install mpich")) == (1, True)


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


@pytest.mark.slow  # pylbm compiles its scheme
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


@pytest.mark.slow  # a whole simulation
def test_the_example_of_ftle(tmp_path):
    assert "accumulated from time 0 to 15" in _example("double_gyre.py", tmp_path).stdout
    (written,) = listed(tmp_path / "ftle.pvd").values()
    assert 0.3 < values(read_vtk(written).GetPointData(), "ftle").max() < 0.5
    assert (tmp_path / "ftle_000030.png").exists()

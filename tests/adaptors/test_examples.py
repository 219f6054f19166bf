"""The recipes for C++ and Fortran, from the package as its wheel installs it, under each MPI."""

import shutil
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.adaptors.recipes import commands
from tests.support.building import SYSTEM, prefix_of
from tests.support.jobs import ROOT, cli, run, succeeded, system_launcher
from tests.support.results import listed, read_vtk, values

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("installed")]  # that one, for its skip
RESULTS = "build", "cycles.jsonl", "ftle*"  # of a reader who has followed a recipe in this clone


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    succeeded(
        run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT)
    )
    zipfile.ZipFile(*folder.glob("*.whl")).extractall(folder)
    return folder


@pytest.fixture(scope="module", params=["Open MPI", "MPICH"])
def mpi(request, site, tmp_path_factory):
    env, flags, launcher = SYSTEM | {"PYTHONPATH": str(site)}, [], system_launcher(2)
    if request.param == "MPICH":
        programs = prefix_of("INSITU_TUNE_TEST_MPICH", "MPICH") / "bin"
        env |= {"MPICH_CC": "gcc", "MPICH_CXX": "g++", "MPICH_FC": "gfortran"}
        wrappers = {"C": "mpicc", "CXX": "mpicxx", "Fortran": "mpifort"}
        flags = [
            f"-DMPI_{language}_COMPILER={programs / name}" for language, name in wrappers.items()
        ]
        launcher = [programs / "mpiexec", "-n", 2]
    home = {"$HOME": tmp_path_factory.mktemp("home")}
    library = commands("fortran", "cmake -B", home)[0]
    succeeded(cli(*library[1:], *(f"--cmake-arg={flag}" for flag in flags[:1]), env=env, cwd=site))

    def follow(recipe, folder, places=None):
        """Build and run a copy of the recipe's example in `folder`. Return what it prints."""
        first, (_, example), configure, build, start = commands(
            recipe, "cmake -B", (places or {}) | home
        )
        assert (first, start[:3]) == (library, ["mpiexec", "-n", "2"])
        shutil.copytree(
            ROOT / example, folder, ignore=shutil.ignore_patterns(*RESULTS), dirs_exist_ok=True
        )
        for words in ([*configure, *flags], build):
            succeeded(run(words, env, cwd=folder))
        return succeeded(run([*launcher, *start[3:]], env, cwd=folder)).stdout

    return SimpleNamespace(name=request.param, follow=follow)


def _rk4(velocity, at, steps, size):
    """Yield the positions after each step."""
    for step in range(steps):
        time = step * size
        a = velocity(at, time)
        b = velocity(at + size / 2 * a, time + size / 2)
        c = velocity(at + size / 2 * b, time + size / 2)
        at = at + size / 6 * (a + 2 * b + 2 * c + velocity(at + size * c, time + size))
        yield at


def _jet_counts(time):
    def velocity(at, _):
        x, y, z = at[0], at[1] - 0.5, at[2] - 0.5
        return np.array([0.3 + np.exp(-((y - 0.1 * np.sin(time - x)) ** 2 + z**2) / 0.05), -z, y])

    y, z = np.mgrid[0.25:0.75:0.005, 0.25:0.75:0.005].reshape(2, -1)
    *_, ends = _rk4(velocity, np.array([0 * y + 0.05, y, z]), 100, 0.04)
    return (ends[0] > 4).sum(), (ends[0] > 2).sum()


def test_the_cpp_recipe_with_one_toolkit_for_each_mpi(mpi, tmp_path):
    toolkit = {"Open MPI": "VTKm", "MPICH": "Viskores"}[mpi.name]
    places = {"$HOME/toolkit": prefix_of(f"INSITU_TUNE_TEST_{toolkit.upper()}", toolkit)}
    *lines, summary = mpi.follow("cpp-vtk-m", tmp_path, places).splitlines()
    found = [[int(word) for word in line.split() if word.isdigit()][:2] for line in lines]
    np.testing.assert_allclose(found, [_jet_counts(0.2 * n) for n in range(8)], atol=100)
    assert 500 < np.min(found) < np.max(found) < 9500
    assert summary.startswith("8 cycles")
    records = list(read_cycle_log(tmp_path / "cycles.jsonl"))
    assert [(r["ranks"], r["model"], r["particles"]) for r in records] == [
        (2, "default", 10**4)
    ] * 8


def _gyre_ftle(start):
    def velocity(at, time):
        (x, y), sway = at, 0.25 * np.sin(0.2 * np.pi * (start + time))
        f, slope = np.pi * (sway * x * x + (1 - 2 * sway) * x), 2 * sway * x + 1 - 2 * sway
        u, v = -np.sin(f) * np.cos(np.pi * y), np.cos(f) * np.sin(np.pi * y) * slope
        return 0.1 * np.pi * np.array([u, v])

    *_, ends = _rk4(velocity, np.mgrid[0:2:201j, 0:1:101j], 50, 0.2)
    gradient = np.array(np.gradient(ends, 0.01, axis=(1, 2))).transpose(2, 3, 0, 1)
    return np.log(np.linalg.norm(gradient, 2, axis=(2, 3))) / 10


def test_the_fortran_recipe(mpi, tmp_path):
    assert mpi.follow("fortran", tmp_path) == ""
    series = listed(tmp_path / "ftle.pvd")
    assert list(series) == [0, 10]
    for start, path in series.items():
        found = values(read_vtk(path).GetPointData(), "ftle").reshape(101, 201).T
        errors = np.abs(found - _gyre_ftle(start))[1:-1, 1:-1]
        assert np.percentile(errors, 90) < 0.005 < found[1:-1, 1:-1].std()

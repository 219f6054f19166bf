"""The examples of the pages on the engine and its files run as they are printed."""

import itertools
import re
import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import typer
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal

from insitu_tune import Settings
from insitu_tune.advection import Block, advect
from insitu_tune.cli.main import app
from insitu_tune.training import read_corpus
from tests.cli.commands import here
from tests.files import mesh_writers
from tests.manual.examples import logged, read_table, run_examples
from tests.manual.shell import commands
from tests.support.jobs import succeeded
from tests.support.pages import code_blocks, page
from tests.support.results import listed, read_vtk, values


def _analyses(names):
    ends, crossings = names["ends"], names["crossings"]
    assert_allclose(ends.samples["T"], [400, 380], atol=1e-3)
    assert_allclose(names["paths"].samples["T"], 350 + 100 * names["paths"].positions[:, 1])
    assert_allclose(crossings.times, 2 * np.pi * np.arange(1, 4), 1e-6)


def _coordinates(names):
    assert_allclose(names["after_a_day"].positions, [[-169.8446, -60, 0]], atol=1e-4)


def _balance(names):
    result = names["result"]
    assert result.gather().ids.tolist() == list(range(20_000))
    assert result.counters.copied_bytes == 0  # a rank alone has nobody to copy from


def _engine(names):
    assert names["particles"].ids.tolist() == list(range(1000))
    start = advect(names["domain"], names["seeds"], 0, 1.0).gather()
    assert_allclose(names["particles"].positions, -start.positions, atol=1e-6)


def _fields(names):
    field = names["field"]
    assert (field.levels, field.times, field.time_unit) == (1, None, "")
    assert_allclose(field.domain.bounds, [[0, 0, 0], [0.5, 0.4, 0.3]])
    assert names["result"].gather().status.tolist() == ["left_domain"] * 100


def _formats(names):
    assert len(names["seconds"]) == 3
    assert min(names["seconds"]) > 0
    table = page("formats.md").partition("## Cycle log")[2].partition("###")[0]
    described = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| (.*?) \|", table)))
    assert set(described) == set(next(names["read_cycle_log"]("cycles.jsonl")))


def _meshes(names):
    assert_allclose(names["turned"].positions, [[-1.5, 0, 0]], atol=1e-6)
    assert_allclose(names["left"].positions, 1 / 3, atol=1e-3)
    assert_allclose(names["faster"].positions, [[0.65, 0.65, 0]])


def _paths(names):
    assert read_vtk("lines.pvtp").GetNumberOfLines() == 50
    assert Path("lines.png").read_bytes().startswith(b"\x89PNG")
    assert names["paths"].times.min() < 0 < names["paths"].times.max()
    times = values(read_vtk("pathlines.vtp").GetPointData(), "time")
    assert_allclose(np.unique(times), [0, 0.05, 0.08])
    assert names["frozen"].local.description == "forward FTLE of a frozen field, over a time of 1"
    assert names["grid"].description == "forward FTLE accumulated from time 0 to 0.08"
    written = values(read_vtk("ftle.vti").GetPointData(), "ftle").reshape(20, 40, 40).T
    assert_array_equal(written, names["grid"].exponent)


def _output(names):
    table, lines = read_table("drift.csv"), read_vtk("drift.vtp")
    assert_allclose(table["T"], 20 + 5 * table["y"])
    assert table["x"].max() > 2 > lines.GetBounds()[1]
    assert values(lines.GetCellData(), "id").tolist() == [0, 0, 1, 1, 2]
    assert Path("drift.png").read_bytes().startswith(b"\x89PNG")


def _python(names):
    assert_array_equal(read_table("a.csv")["x"], names["ends"].gather().positions[:, 0])
    assert names["stretching"].local.description == "forward FTLE accumulated from time 0 to 1"
    assert logged("name", "work") == [("streamlines", 5000), ("pathlines", 400)] * 2
    assert names["streamlines"].paths.sizes.tolist() == [11] * 100
    assert_allclose(names["pathlines"].paths.times, [0, 0.05, 0.08] * 100)


# What each page's examples promise, given the names that they leave behind.
PROMISES = {
    "analyses.md": _analyses,
    "coordinates.md": _coordinates,
    "balance.md": _balance,
    "engine.md": _engine,
    "fields.md": _fields,
    "formats.md": _formats,
    "meshes.md": _meshes,
    "paths.md": _paths,
    "output.md": _output,
    "python.md": _python,
}


@pytest.mark.parametrize("name", PROMISES)
def test_python_examples(name, folder):
    PROMISES[name](run_examples(name))


def _commands(*names):
    """Every line of the pages' shell blocks, apart from those that install Viskores."""
    lines = [line for name in names for line in commands(name)]
    return [line for line in lines if not re.match("micromamba |insitu-tune adaptor build ", line)]


def _run_and_check(line, folder):
    program, *words = shlex.split(line, comments=True)
    assert program == "insitu-tune"
    succeeded(here(*words))
    flags = dict(itertools.pairwise(words))
    out = folder / flags["--out"]
    if words[0] == "ftle":
        assert "x".join(map(str, read_vtk(out).GetDimensions())) == flags["--lattice"]
        assert np.isfinite(values(read_vtk(out).GetPointData(), "ftle")).any()
        return
    count = len(_RAKE) if "--seeds" in flags else int(float(flags["--particles"]))
    if out.suffix == ".csv":
        assert read_table(out)["id"].tolist() == list(range(count))
        assert 0 < read_table(out)["steps"].max() <= float(flags.get("--steps", "inf"))
    else:
        (lines,) = listed(out).values() if out.suffix == ".pvd" else [out]
        assert read_vtk(lines).GetNumberOfLines() == count
    if "--plot" in flags:
        assert (folder / flags["--plot"]).read_bytes().startswith(b"\x89PNG")


_RAKE = [[0.3, 0.5, 0.5], [0.4, 0.5, 0.5]]
_ON_GRIDS = _commands(*PROMISES, "commands.md")
_ON_GRIDS += [line for line in _commands("../README.md") if line.startswith("insitu-tune advect")]
_CPU, _VISKORES = _commands("kernels.md")


@pytest.mark.parametrize("line", [*_ON_GRIDS, _CPU])
def test_commands(line, folder):
    _run_and_check(line, folder)


@pytest.mark.parametrize("kernel", ["viskores"], indirect=True)
def test_the_command_for_viskores(kernel, folder):
    _run_and_check(_VISKORES, folder)


@pytest.mark.parametrize("line", _commands("mesh-files.md"))
def test_commands_on_mesh_files(line, folder):
    mesh_writers.openfoam(folder / "pitzDaily")
    mesh_writers.plot3d(folder / "combxyz.bin", folder / "combq.bin")
    np.savetxt("rake.csv", _RAKE, delimiter=",")
    for n in (1, 2, 3):
        mesh_writers.amrex(folder / f"plt00{n}00", time=n / 10)
        mesh_writers.plot3d(folder / "wing.xyz", folder / f"q.{n}00")
    _run_and_check(line, folder)


def test_the_warning_of_a_wall(caplog):
    flow = np.full((21, 2, 2), [1.0, 0.0])
    flow[10] = np.nan
    comm = MPI.COMM_SELF.Dup()  # the warning comes once for each grid of a communicator
    advect([Block(flow)], [[1, 0.5]], steps=3, step_size=6, comm=comm)
    comm.Free()
    (shown,) = code_blocks("engine.md", "text")
    assert caplog.messages == [" ".join(shown.split())]


def test_the_corpus(tmp_path):
    (path := tmp_path / "corpus.csv").write_text(*code_blocks("formats.md", "csv"))
    runs, notes = read_corpus([path])
    assert [(run.settings, run.seconds) for run in runs] == [
        (Settings(), 2.5),
        (Settings(20, delay_send=False), 2.0),
    ]
    assert not notes


def test_the_listed_commands_and_flags_are_the_real_ones():
    commands, text = typer.main.get_command(app).commands, page("commands.md")
    assert set(re.findall(r"(?m)^\| `([a-z]+) ", text)) == set(commands)
    table = text.partition("## advect, ftle and poincare")[2].partition("###")[0]
    three = (commands[name] for name in ("advect", "ftle", "poincare"))
    flags = {each.opts[0] for command in three for each in command.params} - {"field", "--ranks"}
    assert set(re.findall(r"--(?:no-|\[no-\])?([a-z-]+)", table.replace("---", ""))) == {
        flag.removeprefix("--") for flag in flags
    }


def test_the_listed_interface_is_what_the_packages_export():
    listed = {}
    for module, names in re.findall(r"(?m)^\| `(insitu_tune.*?)` \| (.*?) \|", page("python.md")):
        listed.setdefault(module, set()).update(re.findall(r"`(\w+)`", names))
    for module, names in listed.items():
        found = import_module(module)
        assert [name for name in names if not hasattr(found, name)] == []
        if hasattr(found, "__path__"):
            assert set(found.__all__) == names

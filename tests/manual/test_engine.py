"""The examples of the pages on the engine and its files run as they are printed."""

import itertools
import re
import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from insitu_tune.cli.main import app
from insitu_tune.cli.options import spread_lists
from tests.manual.examples import logged, read_table, run_examples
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
    assert names["particles"].steps.max() == 1000


def _fields(names):
    field = names["field"]
    assert (field.levels, field.times, field.time_unit) == (1, None, "")
    assert_allclose(field.domain.bounds, [[0, 0, 0], [0.5, 0.4, 0.3]])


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
    "meshes.md": _meshes,
    "paths.md": _paths,
    "output.md": _output,
    "python.md": _python,
}


@pytest.mark.parametrize("name", PROMISES)
def test_python_examples(name, folder):
    PROMISES[name](run_examples(name))


def _commands(name):
    lines = "".join(code_blocks(name, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if re.match("insitu-tune (advect|ftle) ", line)]


@pytest.mark.parametrize(
    "line", [line for name in ("../README.md", "paths.md", "fields.md") for line in _commands(name)]
)
def test_commands(line, folder):
    words = shlex.split(line, comments=True)[1:]
    assert not app(spread_lists(words, ["--until"]), standalone_mode=False)
    flags = dict(itertools.pairwise(words))
    out = folder / flags["--out"]
    if words[0] == "ftle":
        assert "x".join(map(str, read_vtk(out).GetDimensions())) == flags["--lattice"]
    elif out.suffix == ".csv":
        assert read_table(out)["id"].tolist() == list(range(int(float(flags["--particles"]))))
        assert 0 < read_table(out)["steps"].max() <= int(flags["--steps"])
    else:
        (lines,) = listed(out).values() if out.suffix == ".pvd" else [out]
        assert read_vtk(lines).GetNumberOfLines() == int(flags["--particles"])
    if "--plot" in flags:
        assert (folder / flags["--plot"]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("kernel", ["viskores"], indirect=True)
def test_the_command_for_viskores(kernel, folder):
    test_commands(*_commands("kernels.md"), folder)


def test_the_listed_interface_is_what_the_packages_export():
    listed = {}
    for module, names in re.findall(r"(?m)^\| `(insitu_tune.*?)` \| (.*?) \|", page("python.md")):
        listed.setdefault(module, set()).update(re.findall(r"`(\w+)`", names))
    for module, names in listed.items():
        found = import_module(module)
        assert [name for name in names if not hasattr(found, name)] == []
        if hasattr(found, "__path__"):
            assert set(found.__all__) == names

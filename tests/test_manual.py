"""The manual's examples run as they are printed, and its links and names exist."""

import itertools
import re
import shlex
from importlib import import_module
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal
from vtkmodules.util.numpy_support import vtk_to_numpy

from insitu_tune import Settings
from insitu_tune.advection import Block, Domain
from insitu_tune.cli.main import app
from insitu_tune.cli.options import spread_lists
from insitu_tune.hooks import AdvectionHook
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.cli.commands import here
from tests.support.flows import sampled, swirl
from tests.support.jobs import ROOT
from tests.support.meshes import blueprint
from tests.support.pages import code_blocks, page
from tests.support.results import listed, read_vtk, values

PAGES = ["../README.md", *sorted(path.name for path in ROOT.glob("docs/*.md"))]
# Their examples need hosts or training, and are run beside the tests of those.
RUN_ELSEWHERE = "hosts.md", "launching.md", "training.md"


class _Mesh(list):
    seed_count = 1000


def _given():
    """What the examples leave to the reader's simulation."""
    velocity = sampled(swirl).velocity
    mesh, cell = _Mesh([Block(velocity, spacing=0.1)]), (0.1, 0.1, 0.1)
    names = {"comm": MPI.COMM_WORLD, "simulation": range(2), "mesh": mesh, "time": None}
    names |= {"my_advection": lambda batch_size, delay_send: 100, "settings": Settings()}
    names |= {"velocity": velocity, "corner": (0, 0, 0), "spacing": cell, "domain": Domain(mesh)}
    names |= dict(zip("uvw", np.moveaxis(velocity, 3, 0), strict=True))
    return names | dict(zip(("dx", "dy", "dz", "Lx", "Lz"), (*cell, 2.1, 1.1), strict=True))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the files that the examples read."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "insitu-tune.toml").write_text(_fewer(code_blocks("hook.md", "toml")[0]))
    with h5py.File("box.h5", "w") as file:
        file["velocity"] = np.ones((3, 4, 5, 6))
    wind = ("time", "y", "x"), np.ones((2, 4, 5))
    xarray.Dataset({"U": wind, "V": wind}, {"x": range(5), "y": range(4)}).to_netcdf("winds.nc")
    return tmp_path


def _fewer(code):
    return code.replace("100_000", "1_000")


def _logged(*keys):
    return [tuple(record[key] for key in keys) for record in read_cycle_log("cycles.jsonl")]


def _table(path):
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")


def _readme(names):
    assert [_table(f"ends_00000{n}.csv")["id"].tolist() for n in (0, 1)] == [[*range(1000)]] * 2
    assert _logged("particles", "steps") == [(1000, 1000)] * 2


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


def _checkpoints(names):
    assert (names["resumed"].start_time, names["resumed"].duration) == pytest.approx((0, 0.3))
    assert names["resumed"].local.steps.max() == 120
    assert names["tracers"].result_with_paths().paths.sizes.max() == 5


def _engine(names):
    assert names["particles"].ids.tolist() == list(range(1000))
    assert names["particles"].steps.max() == 1000


def _fields(names):
    field = names["field"]
    assert (field.levels, field.times, field.time_unit) == (1, None, "")
    assert_allclose(field.domain.bounds, [[0, 0, 0], [0.5, 0.4, 0.3]])


def _hook(names):
    assert read_vtk("ends_000000.vtp").GetNumberOfPoints() == 1000
    assert names["result"] is None  # cycle 1 is not due
    assert _logged("particles", "steps") == [(1000, 1000)] * 2  # of the two hooks


def _meshes(names):
    assert_allclose(names["turned"].positions, [[-1.5, 0, 0]], atol=1e-6)
    assert_allclose(names["left"].positions, 1 / 3, atol=1e-3)
    assert_allclose(names["faster"].positions, [[0.65, 0.65, 0]])


def _savings(names):
    assert str(names["summary"]).startswith("2 cycles took")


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
    table, lines = _table("drift.csv"), read_vtk("drift.vtp")
    assert_allclose(table["T"], 20 + 5 * table["y"])
    assert table["x"].max() > 2 > lines.GetBounds()[1]
    assert values(lines.GetCellData(), "id").tolist() == [0, 0, 1, 1, 2]
    assert Path("drift.png").read_bytes().startswith(b"\x89PNG")


def _prediction(names):
    few, many = names["few"], names["many"]
    assert many.seconds < few.seconds <= few.default_seconds


def _python(names):
    assert_array_equal(_table("a.csv")["x"], names["ends"].gather().positions[:, 0])
    assert names["stretching"].local.description == "forward FTLE accumulated from time 0 to 1"
    assert _logged("name", "work") == [("streamlines", 5000), ("pathlines", 400)] * 2
    assert names["streamlines"].paths.sizes.tolist() == [11] * 100
    assert_allclose(names["pathlines"].paths.times, [0, 0.05, 0.08] * 100)


def _tuner(names):
    assert _logged("particles", "work", "name") == [(1000, 100, None)] * 3 + [(5000, None, "wake")]
    waits = [(r["simulation_cycle"], r["idle_share"] > 0) for r in read_cycle_log("waiting.jsonl")]
    assert waits == [(0, True), (1, True)]


# What each page's examples promise, given the names that they leave behind.
PROMISES = {"../README.md": _readme, "engine.md": _engine, "fields.md": _fields, "hook.md": _hook}
PROMISES |= {"output.md": _output, "analyses.md": _analyses, "coordinates.md": _coordinates}
PROMISES |= {"savings.md": _savings, "paths.md": _paths, "python.md": _python, "tuner.md": _tuner}
PROMISES |= {"balance.md": _balance, "prediction.md": _prediction, "meshes.md": _meshes}
PROMISES |= {"checkpoints.md": _checkpoints}


@pytest.mark.parametrize(
    "name", [name for name in PAGES if name not in RUN_ELSEWHERE and code_blocks(name, "python")]
)
def test_python_examples(name, folder):
    names = _given()
    for code in code_blocks(name, "python"):
        if "hook(Block" in code:
            names["hook"] = AdvectionHook("insitu-tune.toml")
        exec(_fewer(code), names)
    PROMISES[name](names)


@pytest.mark.parametrize("text", code_blocks("hook.md", "toml"))
def test_the_hooks_files(text, tmp_path):
    (tmp_path / "a.toml").write_text(_fewer(text).replace("64, 64, 32", "4, 4, 4"))
    with AdvectionHook(tmp_path / "a.toml") as hook:
        made = [hook([blueprint(0), blueprint(1)], cycle, cycle / 1000) for cycle in (0, 100)]
    (path,) = tmp_path.rglob("*_000100.vt?")
    if "ftle" in text:
        assert made[0] is None
        assert made[1].local.description == "forward FTLE accumulated from time 0 to 0.1"
        assert abs(np.nanmax(made[1].local.exponent)) < 1e-6  # the flow is a rigid screw
        assert read_vtk(path).GetDimensions() == (4, 4, 4)
    else:
        written = vtk_to_numpy(read_vtk(path).GetPoints().GetData())
        assert_array_equal(written, made[1].gather().positions)
        assert (len(written), made[1].duration) == (1000, 1)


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
        assert _table(out)["id"].tolist() == list(range(int(float(flags["--particles"]))))
        assert 0 < _table(out)["steps"].max() <= int(flags["--steps"])
    else:
        (lines,) = listed(out).values() if out.suffix == ".pvd" else [out]
        assert read_vtk(lines).GetNumberOfLines() == int(flags["--particles"])
    if "--plot" in flags:
        assert (folder / flags["--plot"]).read_bytes().startswith(b"\x89PNG")


def test_the_predicted_table_is_what_the_command_prints(folder):
    words = shlex.split(code_blocks("prediction.md", "sh")[0].replace("\\\n", ""))[1:]
    printed, shown = here(*words).stdout, code_blocks("prediction.md", "text")[0]
    assert printed.splitlines()[:2] == shown.splitlines()[:2]
    # Of launch sizes that are nearly as fast, another processor may round its way to another.
    figures = [re.findall(r"\| ([\d.]+)", text) for text in (printed, shown)]
    assert_allclose(*np.array(figures, float), rtol=0.05)


@pytest.mark.parametrize("kernel", ["viskores"], indirect=True)
def test_the_command_for_viskores(kernel, folder):
    test_commands(*_commands("kernels.md"), folder)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    source = ROOT / "docs" / name
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page(name)):
        path = source.parent / target if target else source
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w-]", "", t.replace(" ", "-")) for t in titles], anchor


def test_the_listed_interface_is_what_the_packages_export():
    listed = {}
    for module, names in re.findall(r"(?m)^\| `(insitu_tune.*?)` \| (.*?) \|", page("python.md")):
        listed.setdefault(module, set()).update(re.findall(r"`(\w+)`", names))
    for module, names in listed.items():
        found = import_module(module)
        assert [name for name in names if not hasattr(found, name)] == []
        if hasattr(found, "__path__"):
            assert set(found.__all__) == names

"""The manual's examples run as they are printed, and its links and names exist."""

import re
import shlex
from importlib import import_module

import h5py
import numpy as np
import pytest
import xarray
from mpi4py import MPI

from insitu_tune import Settings
from insitu_tune.advection import Block, Domain
from insitu_tune.cli.main import app
from insitu_tune.cli.options import spread_lists
from insitu_tune.hooks import AdvectionHook
from tests.support.flows import sampled, swirl
from tests.support.jobs import ROOT
from tests.support.meshes import blueprint
from tests.support.pages import code_blocks, page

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


@pytest.mark.parametrize(
    "name", [name for name in PAGES if name not in RUN_ELSEWHERE and code_blocks(name, "python")]
)
def test_python_examples(name, folder):
    names = _given()
    if name == "learning.md":  # it goes on from the tuner's page
        exec(code_blocks("tuner.md", "python")[0], names)
    for code in code_blocks(name, "python"):
        if "hook(Block" in code:
            names["hook"] = AdvectionHook("insitu-tune.toml")
        exec(_fewer(code), names)
        for written in re.findall(r'(?:log=|_result\(|Series\()"(.*?)"', code):
            assert (folder / written).stat().st_size


@pytest.mark.parametrize("text", code_blocks("hook.md", "toml"))
def test_the_hooks_files(text, tmp_path):
    (tmp_path / "a.toml").write_text(_fewer(text).replace("64, 64, 32", "4, 4, 2"))
    with AdvectionHook(tmp_path / "a.toml") as hook:
        made = [hook([blueprint(0), blueprint(1)], cycle, cycle / 1000) for cycle in (0, 100)]
    assert made[-1]
    assert list(tmp_path.rglob("*_000100.vt?"))


def _commands(name):
    lines = "".join(code_blocks(name, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if re.match("insitu-tune (advect|ftle) ", line)]


@pytest.mark.parametrize(
    "line", [line for name in ("../README.md", "paths.md", "fields.md") for line in _commands(name)]
)
def test_commands(line, folder):
    words = shlex.split(line, comments=True)[1:]
    assert not app(spread_lists(words, ["--until"]), standalone_mode=False)
    assert (folder / words[words.index("--out") + 1]).stat().st_size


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
        assert all(getattr(found, name) for name in names)
        if hasattr(found, "__path__"):
            assert set(found.__all__) == names

"""The examples of the pages on the hook run as they are printed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from vtkmodules.util.numpy_support import vtk_to_numpy

from insitu_tune.hooks import AdvectionHook
from tests.manual.examples import fewer, logged, run_examples
from tests.support.meshes import blueprint
from tests.support.pages import code_blocks
from tests.support.results import read_vtk


def _hook(names):
    assert [read_vtk(f"ends_0000{n}0.vtp").GetNumberOfPoints() for n in (0, 1)] == [1000] * 2
    assert logged("simulation_cycle", "particles", "steps") == [(0, 1000, 1000), (10, 1000, 1000)]
    ends = names["result"].gather()
    assert ends.positions[ends.status == "done", 0].min() == pytest.approx(0.11, abs=0.01)


def _host_meshes(names):
    u, given = names["block"].velocity[0], names["mesh"]["fields/velocity"]["values"]["u"]
    assert np.shares_memory(u, given)
    assert_array_equal(u.squeeze(), [[0, 3], [1, 4], [2, 5]])


def _checkpoints(names):
    assert (names["resumed"].start_time, names["resumed"].duration) == pytest.approx((0, 0.3))
    assert names["resumed"].local.steps.max() == 120
    assert names["tracers"].result_with_paths().paths.sizes.max() == 5


# What each page's examples promise, given the names that they leave behind.
PROMISES = {"hook.md": _hook, "host-meshes.md": _host_meshes, "checkpoints.md": _checkpoints}


@pytest.mark.parametrize("name", PROMISES)
def test_python_examples(name, folder):
    PROMISES[name](run_examples(name))


@pytest.mark.parametrize("text", code_blocks("hook.md", "toml"))
def test_the_hooks_files(text, tmp_path):
    (tmp_path / "a.toml").write_text(fewer(text).replace("64, 64, 32", "4, 4, 4"))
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

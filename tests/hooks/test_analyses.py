"""The hook's samples, stops, coordinates and sections."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from insitu_tune import InputError
from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook
from insitu_tune.hooks.c_result import CResult
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.analyses import grid, heat, tokamak, turning
from tests.support.results import listed


def _mesh(warmer=0.0):
    """A Blueprint mesh with T on its vertices, and P on its elements."""
    line = np.linspace(-2, 2, 9)
    points, centres = grid(line, line), grid(*[line[1:] - 0.25] * 2)

    def field(values, association="vertex"):
        return {"association": association, "topology": "mesh", "values": values}

    flow = dict(zip("uv", turning(points).T.reshape(2, -1), strict=True))
    fields = {"velocity": field(flow), "T": field(heat(points).T.ravel() + warmer)}
    return {
        "coordsets": {"coords": {"type": "rectilinear", "values": {"x": line, "y": line}}},
        "topologies": {"mesh": {"type": "rectilinear", "coordset": "coords"}},
        "fields": fields | {"P": field(heat(centres).T.ravel() - warmer, "element")},
    }


def test_a_hosts_scalars_are_sampled_and_stop_particles(tmp_path):
    (tmp_path / "a.toml").write_text(
        'seeds = [[1, 0]]\nsteps = 50\nstep_size = 0.02\nsample = ["T", "P", "speed"]\n'
        'stop = ["P>312", "x=-1"]\noutput = "ends.csv"\nbudget = 1.0'
    )
    with AdvectionHook(tmp_path / "a.toml") as hook:
        assert hook(_mesh()).gather().status == ["stopped"]
    table = np.genfromtxt(tmp_path / "ends_000000.csv", delimiter=",", names=True)
    assert_allclose([table[name] for name in ("T", "P", "speed")], [312, 312, 1], 1e-6)


def test_pathlines_sample_between_the_cycles():
    how = {"seeds": [[1, 0]], "steps": 4, "record_every": 1, "sample": ["T", "P"]}
    with AdvectionHook(compute="pathlines", **how) as hook:
        paths = [hook(_mesh(3.0 * cycle), cycle, cycle / 2) for cycle in range(3)][-1].paths
    assert_allclose(paths.times, np.linspace(0.5, 1, 5))
    assert_allclose(paths.samples["T"], heat(paths.positions) + 6 * paths.times)
    assert_allclose(paths.samples["P"], heat(paths.positions) - 6 * paths.times)


def test_a_hosts_own_speed_counts():
    block = Block(np.ones((3, 3, 2)), scalars={"speed": np.full((3, 3), 7.0)})
    with AdvectionHook(particles=1, steps=0, step_size=1.0, sample="speed") as hook:
        assert hook(block).local.samples["speed"] == [7]


def test_the_checkpoint_of_a_run_with_other_times_is_refused(tmp_path):
    how = {"compute": "pathlines", "particles": 3, "steps": 1, "checkpoint": tmp_path}
    with AdvectionHook(checkpoint_every=2, **how) as hook:
        for cycle in range(3):
            hook(_mesh(), cycle, cycle / 10)
    with pytest.raises(InputError, match="another run"), AdvectionHook(strict=True, **how) as hook:
        hook(_mesh(), 2, 1.0)


def test_a_section_is_one_tuned_cycle(tmp_path):
    lines = np.linspace(2, 4, 9), np.zeros(1), np.linspace(-1, 1, 9)
    files = {"output": tmp_path / "a.pvd", "plot": tmp_path / "a.png", "log": tmp_path / "a.jsonl"}
    how = {"coordinates": "cylindrical", "seeds": [[3.8, 0], [3.2, 0]], "crossings": 30}
    with AdvectionHook(colour_by="q", **how, **files) as hook:
        for cycle in range(2):
            section = hook(Block(tokamak(grid(*lines)), coords=lines), cycle)
    assert_allclose(section.local.q[::30], 5 / np.sqrt([9 - 0.64, 9 - 0.04]), 5e-3)
    assert [record["name"] for record in read_cycle_log(files["log"])] == ["poincare"] * 2
    assert len(listed(files["output"])) == len([*tmp_path.glob("a_*.png")]) == 2
    assert CResult.gathered(section).path_count == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample": "Q"}, "no scalar 'Q'; its scalars: T, P"),
        ({"stop": "phi=0"}, "phi is none of the axes"),
        ({"compute": "poincare"}, "give the section"),
        ({"compute": "ends", "crossings": 3}, "crossings is for compute = poincare"),
        ({"coordinates": "geographic", "kernel": "cuda"}, "does not take geographic coordinates"),
    ],
)
def test_bad_options_are_refused(options, message):
    with (
        pytest.raises(InputError, match=message),
        AdvectionHook(particles=1, steps=1, step_size=0.1, **options) as hook,
    ):
        hook(_mesh())


def test_a_seed_file_is_read_in_the_hooks_coordinates(tmp_path):
    (seeds := tmp_path / "seeds.csv").write_text("Z,R,phi\n0.25,3.25,0.5\n")
    block = Block(np.ones((2, 2, 2, 3)), origin=(3, 0, 0))
    with AdvectionHook(seeds=seeds, steps=0, step_size=1, coordinates="cylindrical") as hook:
        assert hook(block).gather().positions.tolist() == [[3.25, 0.5, 0.25]]

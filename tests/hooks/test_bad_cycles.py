"""A cycle in which a block is missing, time leaps, or one rank's state is garbage."""

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook
from tests.support.flows import along_x, sampled
from tests.support.jobs import on_ranks
from tests.support.meshes import OPTIONS, assert_ends, blueprint

SEED = [[0.1, 0.5, 0.5]]
COMPUTES = {
    "ends": {"seeds": SEED},
    "streamlines": {"seeds": SEED},
    "pathlines": {"seeds": SEED},
    "ftle": {"lattice": (3, 2, 2)},
}
EVEN, UNEVEN = sampled(along_x), sampled(along_x, stretch=1.2)


def _run(meshes, compute="ends", **options):
    options |= COMPUTES[compute] | {"steps": 2, "step_size": 0.05, "model": None}
    with AdvectionHook(compute=compute, **options) as hook:
        return [hook(mesh) for mesh in meshes]


def _without(blocks, number):
    return blocks[:number] + blocks[number + 1 :]


@pytest.mark.parametrize("compute", COMPUTES)
@pytest.mark.parametrize(
    ("blocks", "missing", "words"),
    [
        (UNEVEN.cut((3, 1, 1)), 1, "no rank has points between x = 0.47"),
        (EVEN.cut((3, 1, 1), 0, listed=True), 1, "between x = 0.5 and 1.3, and the velocity is"),
        (UNEVEN.cut((3, 1, 1)), 2, "along x it has 13 cells from 0 to 1.19"),
        (EVEN.cut((3, 1, 1)), 1, "a block is missing"),
        (UNEVEN.cut((3, 3, 1)), 4, "a block is missing"),
    ],
)
def test_each_time_that_a_block_is_missing_gets_one_warning(
    compute, blocks, missing, words, caplog
):
    short = _without(blocks, missing)
    results = _run([blocks, blocks, short, blocks, blocks, short], compute)
    assert len(caplog.messages) == 2
    for cycle, message in zip((2, 5), caplog.messages, strict=True):
        assert f"the grid changed in cycle {cycle}" in message
        assert words in message
        assert ("the tracers start again" in message) == (compute == "pathlines")
    if compute == "pathlines":
        xs = [result and round(result.local.positions[0, 0], 9) for result in results]
        assert xs == [None, 0.2, None, None, 0.2, None]


def test_a_new_block_on_the_same_grid_does_not_restart_the_tracers(caplog):
    blocks = EVEN.cut((3, 3, 1))
    results = _run([blocks[:-1], blocks[:-1], blocks], "pathlines")
    assert results[-1].local.positions[0, 0] == pytest.approx(0.3)
    assert not caplog.messages


def test_a_gap_in_the_first_cycle_gets_a_warning(caplog):
    _run([_without(UNEVEN.cut((3, 1, 1)), 1)] * 3)
    assert ["seems to be missing in cycle 0" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("compute", ["ends", "pathlines"])
@pytest.mark.parametrize("grid", [EVEN, UNEVEN])
def test_another_cut_of_the_grid_gets_no_warning(compute, grid, caplog):
    cuts = [((3, 1, 1), 1), ((2, 2, 2), 0), ((1, 1, 1), 1), ((4, 3, 1), 3), ((20, 1, 1), 0)]
    results = _run([grid.cut(*cut, listed=n % 2) for n, cut in enumerate(cuts)], compute)
    assert results[-1].local.positions[0, 0] == pytest.approx(0.2 if compute == "ends" else 0.5)
    assert caplog.messages == []


@pytest.mark.parametrize("period", [None, (3, None, None)])
def test_cell_centres_of_any_widths_are_no_gap(period, caplog):
    edges = np.append(0, np.cumsum(np.random.default_rng(0).exponential(size=21)))
    edges *= 3 / edges[-1]
    grid = EVEN._replace(coords=[(edges[1:] + edges[:-1]) / 2, *EVEN.coords[1:]])
    _run([grid.cut((10, 1, 1), 0)], period=period)
    assert [message for message in caplog.messages if "no particle moved" not in message] == []


def test_a_grid_that_keeps_moving_gets_few_warnings(caplog):
    for cycles_at_rest, count in ((1, 1), (2, 10)):
        lefts = np.repeat(np.arange(15) / -100, cycles_at_rest)
        _run(Block(EVEN.velocity, (left, 0, 0), 0.1) for left in lefts)
        assert len(caplog.messages) == count
        assert all("the grid changed in cycle" in message for message in caplog.messages)
        assert ("later changes get no warning" in caplog.messages[-1]) == (count == 10)
        caplog.clear()


def _tracer(times, speed=1e-9, **options):
    """Return how long the tracer has travelled after each call."""
    block = sampled(lambda x, y, z: (speed, 0, 0)).block()
    with AdvectionHook(compute="pathlines", seeds=SEED, model=None, **options) as hook:
        made = [hook(block, time=time) for time in times]
    return [result and round((result.local.positions[0, 0] - 0.1) / speed) for result in made]


@pytest.mark.parametrize(
    ("times", "options", "travelled", "warnings"),
    [
        ([0, 3e7, 3e7 + 1, 3e7 + 2], {}, [None, None, 1, 2], ["3e+09 steps of 0.01, so the"]),
        ([0, 1, 2, 3e7, 3e7 + 1], {}, [None, 1, 2, None, 1], ["leaps forward from 2 to 3e+07"]),
        ([0, 1, 1e300, 2, 3], {}, [None, 1, None, None, 1], ["leaps", "went back"]),
        ([0, 1, 2e3, 2001, 4e3, 4001], {}, [None, 1, None, 1, None, 1], ["cycle 2", "cycle 4"]),
        ([0, 1, 1e6, 1e6 + 1], {"step_size": None, "steps": 4}, [None, 1, None, 1], ["leaps"]),
        ([0, 1e-9, 1, 50], {}, [None, 0, 1, 50], []),  # a time step that starts small
        ([0, 1e-5, 0.1, 1], {"step_size": None, "steps": 4}, [None, 0, 0, 1], []),
        ([0, 1, 2e3, 4e3], {}, [None, 1, None, 2e3], ["leaps"]),  # longer from then on
        ([0, 1.1e4, 2.2e4], {}, [None, None, 1.1e4], ["1.1e+06 steps"]),
        ([0, 1.1e4], {"steps": 1_100_000}, [None, 1.1e4], []),
        ([0, 1e6, 2e6, 3e6], {}, [None] * 4, ["leaps", "limit is 10,000,000", "before the first"]),
    ],
)
def test_a_jump_in_time_gets_a_warning_and_new_tracers(times, options, travelled, warnings, caplog):
    assert _tracer(times, **{"step_size": 0.01} | options) == travelled
    assert len(caplog.messages) == len(warnings)
    assert all(map(str.__contains__, caplog.messages, warnings))


@pytest.mark.parametrize("times", [[None] * 4, [0, 0.1, 0.2, 0.3]])
def test_tracers_cross_a_skipped_cycle(times, caplog):
    meshes = [EVEN.block(), EVEN.block(), "nonsense", EVEN.block()]
    with AdvectionHook(
        compute="pathlines", seeds=SEED, steps=2, step_size=0.05, model=None
    ) as hook:
        *_, last = map(hook.call_or_skip, meshes, range(4), times)
    assert (last.local.positions[0, 0], last.local.steps[0]) == (pytest.approx(0.4), 6)
    assert ["cycle 2 is skipped" in message for message in caplog.messages] == [True]


_NO_NUMBERS = np.nan, np.inf, "noon", b"7", np.arange(3), [], {"a": 1}, 1j, 10**400, object()
_CYCLES = *_NO_NUMBERS, np.uint64(2**64 - 1), 2**63, 2**62, -(2**63), -1, 2.5, 1e300
_TIMES = *_NO_NUMBERS, -np.inf, 1e300


def _one_rank_goes_wrong(comm, folder):
    def same_error(call, *arguments, **options):
        with pytest.raises(InputError) as caught:
            call(*arguments, **options)
        assert len(set(comm.allgather(str(caught.value)))) == 1

    mesh = blueprint(comm.rank) if comm.rank < 2 else {}
    with AdvectionHook(comm=comm, output=folder / "ends.pvd", **OPTIONS) as hook:
        cycles = iter(range(1, 1000))
        for name, values in (("cycle", _CYCLES), ("time", _TIMES)):
            for wrong, value in enumerate(values):
                for is_argument in (False, True):
                    state = {"cycle": next(cycles), "time": 0.5}
                    state |= {name: value} if comm.rank == wrong % comm.size else {}
                    if is_argument:
                        same_error(hook, mesh, **state)
                    else:
                        same_error(hook, mesh | {"state": state})
        for value in (np.nan, np.inf, "noon", np.arange(3), 2**64 - 1, -1e300):
            for path in ("dims/i", "origin/x", "spacing/dy"):
                wrong = {f"coordsets/coords/{path}": value} if comm.rank == 1 else {}
                same_error(hook, mesh | wrong)
        times = [np.float32(0.7), 0.7, 0]  # a rank with no mesh may know neither
        assert_ends(hook(mesh, [500, 500, 0][comm.rank], times[comm.rank]))
        assert_ends(hook(mesh, 501 + comm.rank % 2, 0.8 + comm.rank))

    blocks = UNEVEN.cut((3, 1, 1))
    _run([blocks[comm.rank], None if comm.rank == 1 else blocks[comm.rank]], comm=comm)
    blocks = EVEN.cut((3, 1, 1))
    _run([blocks[comm.rank], blocks[comm.rank - 1], blocks[::2] if comm.rank else None], comm=comm)


@pytest.mark.mpi
def test_garbage_on_one_rank_is_raised_on_all_and_a_missing_block_is_told_once(tmp_path):
    told = on_ranks(3, _one_rank_goes_wrong, tmp_path).stderr
    assert told.count("\n") == 4, told
    cycles, times, gap, hole = told.splitlines()
    assert "disagree on the cycle: from 501 to 502; the latest counts" in cycles
    assert "disagree on the time: from 0.8 to 2.8; the latest counts" in times
    assert "the grid changed in cycle 1: no rank has points between x" in gap
    assert "the grid changed in cycle 2: a block is missing" in hole

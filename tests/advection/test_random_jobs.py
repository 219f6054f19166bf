"""Random cuts, owners, settings and rank counts give the answer of one block on one rank."""

import numpy as np
import pytest
from mpi4py import MPI

from insitu_tune import Settings
from insitu_tune.advection import Domain, Tracers, advect, ftle
from insitu_tune.advection.analysis import ftle as ftle_module
from insitu_tune.advection.analysis import path_recorder
from tests.support.flows import assert_same, assert_same_paths, rotation, sampled, scattered, swirl
from tests.support.jobs import on_ranks

CASES = 20


def _random_domain(random, grid, period, comm):
    windows = [[(0, len(line)) for line in grid.coords]]
    for _ in range(random.integers(0, 16)):
        window, axis = windows[random.integers(len(windows))], random.integers(3)
        low, high = window[axis]
        if high - low > 1:
            middle = random.integers(low + 1, high)
            windows.append([*window[:axis], (middle, high), *window[axis + 1 :]])
            window[axis] = low, min(middle + random.integers(3), high)
    owners, ghosts = random.integers(comm.size, size=len(windows)), random.integers(2)
    own = [window for window, rank in zip(windows, owners, strict=True) if rank == comm.rank]
    blocks = [grid.block([slice(*pair) for pair in window], ghosts) for window in own]
    return Domain(blocks, comm=comm, period=period)


def _random_case(random, comm):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    stretch, period = pick(
        (1.0, None), (1.2, None), (1.0, (2.1, None, 1.1)), (1.2, (2.15, None, 1.1))
    )
    grids = [sampled(flow, stretch=stretch, dtype=pick("f4", "f8")) for flow in (swirl, rotation)]
    wholes = [Domain([grid.block()], comm=MPI.COMM_SELF, period=period) for grid in grids]
    cuts = [_random_domain(random, grid, period, comm) for grid in grids]
    unsteady, work = pick(False, True), (int(random.integers(1, 25)), pick(0.03, 0.2, -0.1))
    settings = Settings(pick(None, 1, 3, 50), pick(True, False), pick(None, 17, 100))
    theirs = {"until": wholes[1] if unsteady else None}
    ours = {"until": cuts[1] if unsteady else None, "settings": settings}

    seeds = scattered(pick(1, 3, 80), (-0.1, 0, 0))
    lines = {"record_every": pick(1, 2, 7), "direction": None if unsteady else pick(None, "both")}
    expected = advect(wholes[0], seeds, *work, **theirs, **lines)
    found = advect(cuts[0], seeds, *work, **ours, **lines)
    assert_same(found.gather(), expected.gather())
    assert_same_paths(found.gather_paths(), expected.paths)
    assert (found.paths.ids % comm.size == comm.rank).all()

    both = [
        Tracers(levels[0], seeds, record_every=lines["record_every"]) for levels in (wholes, cuts)
    ]
    for level, forget in ((1, pick(False, True)), (0, False)):
        both[0].advance(wholes[level], *work)
        both[1].advance(cuts[level], *work, settings=settings)
        expected, found = (tracers.result_with_paths(forget) for tracers in both)
        assert_same_paths(found.gather_paths(), expected.paths)

    shape = pick(2, 3, 8), pick(1, 2, 5), pick(1, 4)
    expected = ftle(wholes[0], shape, *work, **theirs).local
    if found := ftle(cuts[0], shape, *work, **ours).gather():
        for name in ("exponent", "flow_map", "status"):
            np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)


def _random_cases(world):
    path_recorder.ROUND_RECORDS = ftle_module.ROUND_RECORDS = (
        50  # so that delivery takes many rounds
    )
    for seed in range(CASES):
        comm = world.Split(world.rank <= seed % world.size)  # both parts work, side by side
        try:
            _random_case(np.random.default_rng(seed), comm)
        except Exception as error:
            error.add_note(f"with seed {seed}, on {comm.size} ranks")
            raise
        comm.Free()


@pytest.mark.mpi
def test_end_points_paths_and_ftle_are_the_same_to_the_bit():
    on_ranks(4, _random_cases, synchronous=True)

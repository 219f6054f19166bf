"""Random cuts, owners, settings, plans, threads and ranks give the answer of one block on one rank."""

import numpy as np
import pytest
from mpi4py import MPI

from insitu_tune import Settings
from insitu_tune.advection import Domain, Tracers, advect, ftle
from insitu_tune.advection.analysis import ftle as ftle_module
from insitu_tune.advection.analysis import path_recorder
from insitu_tune.advection.kernels.cpu import slices
from insitu_tune.advection.parallel.balance import router
from tests.support.balancing import assert_held_alike, forced
from tests.support.flows import assert_same, assert_same_paths, rotation, sampled, scattered, swirl
from tests.support.jobs import on_ranks

CASES = 32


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
    spare_memory = (None, 0, 5000, 1e9)[random.integers(4)]
    return Domain(blocks, comm=comm, period=period, spare_memory=spare_memory)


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
    sizes = pick(None, 1, 3, 50), pick(True, False), pick(None, 17, 100)
    how = {"settings": Settings(*sizes, balance=pick(False, True, True)), "threads": pick(1, 3)}
    theirs = {"until": wholes[1] if unsteady else None}
    ours = {"until": cuts[1] if unsteady else None, **how}

    seeds = scattered(pick(1, 3, 80), (-0.1, 0, 0))
    lines = {"record_every": pick(1, 2, 7), "direction": None if unsteady else pick(None, "both")}
    expected = advect(wholes[0], seeds, *work, **theirs, **lines)
    found = advect(cuts[0], seeds, *work, **ours, **lines)
    assert_same(found.gather(), expected.gather())
    assert_same_paths(found.gather_paths(), expected.paths)
    assert (found.paths.ids % comm.size == comm.rank).all()
    assert_held_alike(found, advect(cuts[0], seeds, *work, **lines, until=ours["until"]))
    copied = found.counters.copied_bytes

    both = [
        Tracers(levels[0], seeds, record_every=lines["record_every"]) for levels in (wholes, cuts)
    ]
    for level, forget in ((1, pick(False, True)), (0, False)):
        both[0].advance(wholes[level], *work)
        both[1].advance(cuts[level], *work, **how)
        expected, found = (tracers.result_with_paths(forget) for tracers in both)
        assert_same_paths(found.gather_paths(), expected.paths)

    shape = pick(2, 3, 8), pick(1, 2, 5), pick(1, 4)
    expected = ftle(wholes[0], shape, *work, **theirs).local
    if found := ftle(cuts[0], shape, *work, **ours).gather():
        for name in ("exponent", "flow_map", "status"):
            np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)
    return copied


def _random_cases(world):
    # Delivery takes many rounds, and threads share the smallest launch.
    path_recorder.ROUND_RECORDS = ftle_module.ROUND_RECORDS = router.ROUND_RECORDS = 50
    slices._SHARED_WORK = slices._START_WORK = slices._LEAST_SLICE_WORK = slices._FULL_SLICE = 1
    copying_cases = 0
    for seed in range(CASES):
        comm = world.Split(world.rank <= seed % world.size)  # both parts work, side by side
        try:
            with forced(seed if seed % 3 else None):
                copying_cases += _random_case(np.random.default_rng(seed), comm) > 0
        except Exception as error:
            error.add_note(f"with seed {seed}, on {comm.size} ranks")
            raise
        comm.Free()
    assert world.rank or copying_cases >= CASES // 4


@pytest.mark.mpi
def test_end_points_paths_and_ftle_are_the_same_to_the_bit():
    on_ranks(4, _random_cases, synchronous=True)

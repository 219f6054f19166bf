"""Seeds and steps that the host sets between cycles."""

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.jobs import on_ranks

WIND = Block(np.ones((5, 5, 5, 3)) * [1, 0, 0])


def test_seeds_are_copied_and_replace_the_options(tmp_path):
    seeds = np.array([[0.0, 1, 1], [0.5, 1.5, 1.5]])
    with AdvectionHook(particles=9, steps=2, step_size=0.25, log=tmp_path / "log") as hook:
        assert len(hook(WIND).local) == 9
        hook.set_seeds(seeds, [7, 3])
        hook.set_steps(4, 0.5)
        seeds[:] = np.nan
        ends = hook(WIND).gather()
    assert (ends.ids.tolist(), ends.positions[:, 0].tolist()) == ([3, 7], [2.5, 2])
    logged = [(r["particles"], r["steps"], r["seeding"]) for r in read_cycle_log(tmp_path / "log")]
    assert logged == [(9, 2, "whole"), (2, 4, "region")]


def test_tracers_start_again_from_new_seeds():
    with AdvectionHook(compute="pathlines", step_size=0.5, set_seeds=True) as hook:
        hook.set_seeds([[0, 1, 1]])
        assert hook(WIND, 0, 0.0) is None
        assert hook(WIND, 1, 1.0).local.positions.tolist() == [[1, 1, 1]]
        hook.set_seeds([[0, 2, 2]])
        assert hook(WIND, 2, 2.0) is None
        assert hook(WIND, 3, 2.5).local.positions.tolist() == [[0.5, 2, 2]]
        with pytest.raises(InputError, match="follow the simulation's time"):
            hook.set_steps(3, 0.1)


def test_ftle_takes_no_seeds():
    with (
        AdvectionHook(compute="ftle", steps=1, step_size=0.1) as hook,
        pytest.raises(InputError, match="lattice"),
    ):
        hook.set_seeds([[0, 1, 1]])


def _on_two(comm):
    mesh = None if comm.rank else WIND
    with AdvectionHook(steps=1, step_size=1, set_seeds=True, every=5) as hook:
        bad = [([[0, 1, 1]], [1] if comm.rank else None), ("far" if comm.rank else [], None)]
        for (positions, ids), cause in zip(bad, ("ids", "list of points"), strict=True):
            with pytest.raises(InputError, match=cause):
                hook.set_seeds(positions, ids)
        with pytest.raises(InputError, match="step"):
            hook.set_steps(1, comm.rank)  # rank 0's value counts
        hook.set_seeds([[0, 1, 1]] * 3 * comm.rank)
        assert hook.next_due is None
        assert len(hook(mesh, 5).local) == (0 if comm.rank else 3)
        assert hook.next_due == 10


@pytest.mark.mpi
def test_one_ranks_bad_seeds_raise_on_all():
    on_ranks(2, _on_two)

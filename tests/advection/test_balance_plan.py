"""The planner of `balance`, on made-up routes."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.balance_planning import made_up_job
from insitu_tune.advection.mesh.interface import LOTS, lot_of
from insitu_tune.advection.mesh.rectilinear import HELD_COLUMNS, RANK, RectilinearGrid
from insitu_tune.advection.parallel.balance.copy_layout import CopyLayout
from insitu_tune.advection.parallel.balance.plan import Costs, make_plan


def _job(seed):
    random = np.random.default_rng(seed)
    routes, cut = made_up_job(int(random.integers(2, 7)), random)
    return random, routes, cut, cut.bytes_by_rank(cut.blocks, len(cut.blocks))


def _layout(plan, cut, rank):
    """The job has a block a rank, and a layout reads no coordinates."""
    slots = np.where(cut.blocks[:, RANK] == rank, 0, -1)
    given = {"boxes": cut.blocks, "slots": slots, "held": np.zeros((1, HELD_COLUMNS), int)}
    grid = RectilinearGrid(**dict.fromkeys(RectilinearGrid._fields) | given)
    return CopyLayout(grid, plan, cut, rank)


@pytest.mark.parametrize("seed", range(12))
def test_a_plan_gives_each_lot_to_one_rank_and_keeps_within_each_ranks_memory(seed):
    random, routes, cut, shares = _job(seed)
    cut, ranks = replace(cut, whole_blocks=seed % 4 == 0), len(shares)
    memory = shares * random.choice([0, 0.6, 1, 5], ranks, p=[0.1, 0.2, 0.5, 0.2])
    plan = make_plan(routes, cut, memory, Costs())
    sizes = cut.bytes_by_rank(cut.windows(plan.boxes), ranks)
    lots = np.array([plan.lots_of(rank) for rank in range(ranks)])  # [holder, owner, first or stop]
    holds = lots[:, :, 0] >= 0
    assert holds.diagonal().all()
    needed = holds @ sizes - sizes
    assert (needed <= memory).all()
    layout = _layout(plan, cut, fullest := needed.argmax())
    assert layout.suits(cut, needed[fullest])
    assert not layout.suits(cut, needed[fullest] - 1)
    for owner in range(ranks):
        first, stop = lots[holds[:, owner], owner].T
        assert sorted([*first, LOTS]) == sorted([0, *stop])
        assert (first <= stop).all()
        assert sorted(plan.holders_of(owner)) == np.flatnonzero(holds[:, owner]).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_a_plan_brings_the_busiest_rank_within_twice_the_mean(seed):
    _, routes, cut, shares = _job(seed)
    plan, ranks = make_plan(routes, cut, shares, Costs()), len(shares)
    boxes = plan.boxes[routes.rank]
    inside = ((boxes[:, :3] <= routes.cell) & (routes.cell < boxes[:, 3:])).all(axis=1)
    before, shared = (np.bincount(routes.rank, routes.steps * m, ranks) for m in (1, inside))
    fractions = np.array([np.diff(plan.lots_of(rank))[:, 0] for rank in range(ranks)]) / LOTS
    after = before - shared + fractions @ shared
    assert after.sum() == pytest.approx(before.sum())
    assert after.max() < 2 * after.mean() < before.max() / 2


def test_there_is_no_plan_without_memory_or_for_a_call_too_short_to_repay_a_copy():
    _, routes, cut, shares = _job(0)
    assert make_plan(routes, cut, 0 * shares, Costs()) is None
    assert make_plan(routes._replace(steps=routes.steps / 1e6), cut, shares, Costs()) is None


def test_there_is_no_plan_for_particles_that_cost_more_to_move_than_to_advect():
    _, routes, cut, shares = _job(0)
    steps = int(routes.steps.sum())
    assert make_plan(routes, cut, shares, Costs(), seeds=steps // 1000)
    assert make_plan(routes, cut, shares, Costs(), seeds=steps // 2) is None


@pytest.mark.parametrize("stride", [1, 2, 64, 1000, 2**20, 2**32, -3])
def test_evenly_spaced_ids_fall_evenly_among_the_lots(stride):
    lots = np.array([lot_of(n * stride) for n in range(4000)])
    assert np.bincount(lots * 4 // LOTS) == pytest.approx([1000] * 4, rel=0.1)

"""Make `balance` copy in calls that are far too small to repay it."""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np

from insitu_tune.advection.parallel.balance import balancer, copies, plan
from insitu_tune.advection.parallel.balance.history import CallHistory
from insitu_tune.advection.parallel.balance.shares import Shares
from tests.support.flows import assert_same


def random_plan(random, routes, cut, memory, *_costs):
    """Any boxes, pools, borrowers and shares, however foolish."""
    ranks = len(memory)
    top = cut.blocks[:, 3:6].max(axis=0)
    low = random.integers(-2, top // 2 + 1, (ranks, 3))
    boxes = np.hstack([low, random.integers(top // 2, top + 3, (ranks, 3))])
    labels = random.integers(ranks + 1, size=ranks).tolist()
    pools, rows = np.array([labels.index(label) for label in labels]), []
    for pool in np.unique(pools):
        holders = np.flatnonzero((pools == pool) | (random.random(ranks) < 0.6))
        rows += zip(holders * 0 + pool, holders, random.dirichlet(holders * 0 + 0.5), strict=True)
    return plan.as_plan(boxes, pools, Shares(*map(np.array, zip(*rows, strict=True))))


def _has_steps(history, _costs):
    return history.particles * history._call.steps > 0


@contextmanager
def forced(seed=None):
    """With a seed, plans are random. Without, they are the planner's for very slow steps."""
    make = partial(random_plan, np.random.default_rng(seed))
    if seed is None:

        def make(routes, cut, memory, costs, seeds):
            return plan.make_plan(routes, cut, memory, costs._replace(step=1.0), seeds)

    with ExitStack() as stack:
        stack.enter_context(patch.object(balancer, "make_plan", make))
        stack.enter_context(patch.object(CallHistory, "is_worth_a_pilot", _has_steps))
        stack.enter_context(patch.object(copies, "_PIECE", 100))  # a copy takes many messages
        yield


def assert_held_alike(first, second):
    """This rank holds the same particles in both results, to the bit."""
    assert_same(*(each.local.take(np.argsort(each.local.ids)) for each in (first, second)))

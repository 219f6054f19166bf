"""The trial budget, against its closed form."""

import random

import pytest

from insitu_tune.runtime.learning.budget import TrialBudget


@pytest.mark.parametrize("seed", range(5))
def test_the_balance_is_the_income_less_the_charges_since_it_was_last_full(seed):
    draw, budget, changes, misses = random.Random(seed), TrialBudget(), [], []
    for cycle in range(300):
        budget.earn(lead := draw.uniform(-0.1, 0.5))
        changes.append(0.02 + 0.03 * max(lead, 0))
        if draw.random() < 0.05:
            budget.pay(loss := draw.uniform(-0.5, 1.5))
            changes.append(-min(max(loss, 0), 1))
            misses += [cycle] * (loss > -0.1)
        since_full = [3 + sum(changes[n:]) for n in range(1, len(changes) + 1)]
        assert budget.tokens == pytest.approx(min(0.7 + sum(changes), *since_full))
        assert budget.misses == pytest.approx(sum((299 / 300) ** (cycle - at) for at in misses))


def test_trials_that_keep_within_the_balance_lose_no_more_than_the_income():
    draw, budget, lost = random.Random(0), TrialBudget(), 0.0
    for cycle in range(1, 2_000):
        budget.earn(0)
        if (loss := draw.random()) <= budget.tokens:
            budget.pay(loss)
            lost += loss
        assert lost <= 0.7 + 0.02 * cycle + 1e-9
    assert lost > 0.019 * cycle


def test_misses_cut_the_income_where_waiting_is_reported_until_a_change():
    budget = TrialBudget()
    for _ in range(4):
        budget.pay(0.15)
    budget.earn(0, waiting_reported=True)
    assert budget.tokens == pytest.approx(0.1 + 0.02 / 2)
    budget.renew(1)
    assert (budget.tokens, budget.fee) == pytest.approx((0.7, 0))


def test_the_fee_rises_with_misses_only_and_then_fades():
    budget = TrialBudget()
    budget.pay(-0.3)
    assert budget.fee == 0
    for _ in range(32):
        budget.pay(0)
    assert budget.fee == pytest.approx(0.8)
    for _ in range(1_000):
        budget.earn(0)
    assert budget.fee < 0.001

"""What the public tuner reaches on simulated costs, and the limits that it keeps meanwhile."""

import random
from itertools import pairwise

import pytest

from benchmarks import surfaces
from benchmarks.choosers import RIVALS
from benchmarks.learning_simulated import Row, misled, shipped, tallies, unaided
from benchmarks.surfaces import DECLARED, FLAT, STEADY, total
from insitu_tune import ENGINE_KNOBS, Settings, Tuner
from tests.runtime.test_learner import USUAL, valley

SEED = 2
SEVERAL = ["broad dip", "pipeline", "bowl"]


def public(seed, case):
    return Tuner(None, knobs=case.knobs, seed=seed)


def pooled(families, count, waiting=False, make=public, **how):
    each = -(-count // len(families))
    return total(tallies(Row("", families, make, **how), each, SEED, waiting))


# The slack is for sampling: even 140 cases give a share only to about a point either way.
sampled = pytest.mark.parametrize(
    ("count", "slack"), [(6, 0.1), pytest.param(140, 0.01, marks=pytest.mark.slow)]
)


@sampled
@pytest.mark.parametrize(
    ("families", "noise", "waiting", "share"),
    [
        (STEADY, "usual", False, 0.9),
        (STEADY, "usual", True, 0.93),
        (["a gain appears"], "usual", False, 0.6),
        (["a gain vanishes"], "usual", False, 0.7),
        (["a gain appears"], "usual", True, 0.8),
        (["a gain vanishes"], "usual", True, 0.8),
        (SEVERAL, "heavy tails", False, 0.75),
        (SEVERAL, "period 2", False, 0.75),
        (DECLARED, "usual", True, 0.8),
    ],
)
def test_its_share_of_the_attainable_saving(families, noise, waiting, share, count, slack):
    make = public if waiting else unaided  # one rank tries `balance` only if it reports waiting
    assert pooled(families, count, waiting, make, noise=noise).share >= share - slack


@sampled
def test_it_loses_little_where_nothing_is_to_be_had(count, slack):
    assert pooled(["no gain, much waiting"], count, waiting=True).slowdown <= 0.005 + slack / 50
    assert pooled(FLAT, count).slowdown <= 0.015


@pytest.mark.parametrize("make", [shipped, misled])
def test_a_model_that_is_wrong_about_launches_costs_a_short_job_little(make):
    assert pooled(["dear launches"], 12, make=make, cycles=20).slowdown <= 0.08


def test_it_beats_random_search():
    def rival(seed, _):
        return RIVALS["random, 20 trials"](seed)

    assert pooled(SEVERAL, 6).tuned < pooled(SEVERAL, 6, make=rival).tuned


def run(tuner, cost, cycles, waiting=None, limit=None, seed=0):
    """Return each cycle's settings. `waiting` gives the share of waiting, from the settings."""
    draw, chosen = random.Random(seed), []
    for _ in range(cycles):
        chosen.append(settings := tuner.choose(USUAL))
        seconds = cost(settings) * draw.lognormvariate(0, surfaces.NOISE)
        if limit and seconds > limit:
            seconds = limit
            tuner.cut_off()
        tuner.record(seconds, idle=waiting and seconds * waiting(settings))
    return chosen


def mean(cost, chosen):
    return sum(map(cost, chosen)) / len(chosen)


def test_it_makes_no_trial_until_the_ranks_wait():
    with Tuner(None, knobs=ENGINE_KNOBS) as tuner:
        assert set(run(tuner, lambda _: 0.6, 300, lambda _: 0.01)) == {Settings()}
        later = run(tuner, valley, 60, lambda settings: 1 - 0.59 / valley(settings))
    assert set(later[:6]) != {Settings()}
    assert mean(valley, later[30:]) < 0.66


def test_it_finds_a_gain_in_each_of_many_knobs():
    def cost(settings):
        return 0.85 ** sum(settings.extra[name] == "b" for name in ("k1", "k3", "k5"))

    knobs = {**ENGINE_KNOBS, **{f"k{n}": ["a", "b"] for n in range(6)}}
    for waiting in (None, lambda _: 0.0):
        with Tuner(None, knobs=knobs) as tuner:
            assert mean(cost, run(tuner, cost, 200, waiting)[100:]) < 1.05 * 0.85**3


def test_it_finds_settings_that_finish_while_the_baseline_is_cut_off(tmp_path):
    with Tuner(None, log=tmp_path / "log") as tuner:
        chosen = run(tuner, valley, 300, limit=0.8)
    assert mean(lambda settings: valley(settings) > 0.8, chosen[30:]) < 0.05
    with Tuner(None, log=tmp_path / "log") as tuner:
        assert valley(tuner.choose(USUAL)) < 0.75


def test_a_limit_that_nothing_meets_bars_no_settings():
    with Tuner(None) as tuner:
        assert len(set(run(tuner, valley, 100, limit=0.1))) > 10
        assert mean(valley, run(tuner, valley, 200)[100:]) < 0.68


def test_few_trials_run_into_a_time_limit():
    def cost(settings):
        return 3 if settings.batch_size else 1

    with Tuner(None) as tuner:
        assert mean(cost, run(tuner, cost, 300, limit=1.5)) < 1 + 2 * 0.05


def gaps(chosen):
    at = [-1, *(n for n, settings in enumerate(chosen) if settings == Settings()), len(chosen)]
    return [later - earlier for earlier, later in pairwise(at)]


def test_the_baseline_runs_at_least_every_hundred_cycles_and_in_either_phase():
    with Tuner(None) as tuner:
        between = gaps(run(tuner, valley, 1_500))
    assert 50 < max(between) <= 100
    assert {gap % 2 for gap in between[-12:-1]} == {0, 1}


def test_jobs_too_short_for_a_trial_run_the_baseline_too(tmp_path):
    chosen = []
    for job, cycles in enumerate([60] + [3] * 45):
        with Tuner(None, log=tmp_path / "log") as tuner:
            chosen += run(tuner, valley, cycles, seed=job)
    assert 50 < max(gaps(chosen)) <= 100


def test_a_machine_whose_waiting_wanders_does_not_keep_it_searching():
    trials = 0
    for seed in range(5):
        draw, speeds = random.Random(seed), [1.0, 1.0]
        with Tuner(None, knobs=ENGINE_KNOBS, seed=seed) as tuner:
            for _ in range(300):
                speeds = [draw.uniform(1, 1.45) if draw.random() < 0.04 else s for s in speeds]
                trials += (tried := tuner.choose(USUAL) != Settings())
                seconds = 0.05 * (1 + 0.05 * tried) * max(speeds) * draw.lognormvariate(0, 0.04)
                tuner.record(seconds, idle=seconds * (1 - sum(speeds) / 2 / max(speeds)))
    assert trials < 0.12 * 5 * 300

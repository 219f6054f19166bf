"""What the public tuner does after cycles that fail, are cut off, or take far too long."""

import logging
import random

import pytest

from insitu_tune import Settings, Tuner
from tests.runtime.test_learner import USUAL, valley


def job(cost, cycles, seed=0, limit=None, model=None, **options):
    """Run `cost(settings, cycle)`. Return the cycles and summary."""
    draw, ran = random.Random(seed), []
    with Tuner(model, seed=seed, strict=True, **options) as tuner:
        for cycle in range(cycles):
            settings = tuner.choose(USUAL)
            seconds = cost(settings, cycle) * draw.lognormvariate(0, 0.03)
            if limit and seconds > limit:
                seconds = limit
                tuner.cut_off()
            tuner.record(seconds)
            ran.append((settings, seconds))
    return ran, tuner.summary()


@pytest.mark.parametrize("knobs", [None, {"batch_size": [None, 2]}, {"solver": ["a", "b"]}])
def test_a_disastrous_trial_is_not_taken_for_a_spike(knobs):
    def cost(settings, _):
        return 20 if settings.batch_size or settings.extra.get("solver") == "b" else 1

    for seed in range(3):
        ran, _ = job(cost, 300, seed, knobs=knobs)
        assert sum(seconds > 10 for _, seconds in ran) == 1


def test_the_best_settings_are_tried_again_after_a_great_spike():
    def cost(settings, cycle):
        return (0.5 if settings.extra["solver"] == "b" else 1) * (14 if cycle == 3 else 1)

    ran, _ = job(cost, 400, knobs={"solver": ["a", "b"]})
    assert ran[3][1] > 6
    assert sum(seconds for _, seconds in ran[-100:]) < 55


def test_a_trial_that_is_cut_off_deters_more_launches_and_counts_as_lost():
    def cost(settings, _):
        return 99 if (settings.batch_size or 1_000) < 100 else valley(settings)

    for seed in range(3):
        ran, summary = job(cost, 250, seed, limit=10)
        assert sum(seconds == 10 for _, seconds in ran) == 1
        truth = 250 - sum(seconds for _, seconds in ran)
        assert summary.saved_seconds == pytest.approx(truth, abs=8)
        assert summary.interval[0] < truth < summary.interval[1]


def test_trials_that_were_all_cut_off_are_told_as_a_loss():
    _, summary = job(lambda s, _: 9 if s.extra["x"] else 1, 50, limit=3, knobs={"x": [0, 1]})
    assert summary.saved_seconds == pytest.approx(-3, abs=0.5)


def test_a_baseline_that_is_cut_off_leads_to_a_far_value_that_finishes():
    ran, _ = job(lambda s, _: 1 / s.extra["n"], 40, limit=0.2, knobs={"n": [1, 2, 4, 8]})
    assert ran[-1][0].extra["n"] == 8


def test_an_outage_does_not_bar_the_incumbent():
    def cost(settings, cycle):
        return 9 if 100 <= cycle < 104 else 1 / settings.extra["n"]

    ran, _ = job(cost, 200, limit=3, knobs={"n": [1, 2]})
    assert sum(settings.extra["n"] == 2 for settings, _ in ran[-50:]) > 45


def test_an_opening_that_lost_is_in_the_interval_and_is_not_repeated(tmp_path):
    options = {"model": "default", "kernel": "cuda", "log": tmp_path / "log"}
    jobs = [job(lambda s, _: 1 if s == Settings() else 3, 10, n, **options) for n in range(5)]
    assert [ran[0][0] != Settings() for ran, _ in jobs] == [True, False, False, False, False]
    ran, summary = jobs[0]
    assert summary.interval[0] < 10 - sum(seconds for _, seconds in ran)


def test_cycles_without_a_time_get_one_warning(caplog):
    with caplog.at_level(logging.WARNING):
        job(lambda *_: 0, 50)
    assert caplog.text.count("nothing is learned") == 1

"""The estimate of what the baseline would have cost: in all, and for each cycle."""

import math
import random

import pytest

from benchmarks.choosers import ConfidentModel
from insitu_tune import Settings
from insitu_tune.runtime.learning.learner import Learner
from insitu_tune.runtime.savings import Summary, measured_speedups, summarise
from insitu_tune.runtime.surrogate.oracle import Oracle
from tests.runtime.test_learner import USUAL, drive, timed, valley

BASELINE, TUNED = Settings(), Settings(8)


def test_the_summarys_interval_holds_the_true_saving():
    held, conclusive = [], []
    for seed in range(60):
        cycles = drive(Learner(seed=seed), valley, [USUAL] * 300, seed)
        truth = sum(cycle.seconds * (1 / valley(cycle.settings) - 1) for cycle in cycles)
        summary = summarise(cycles)
        held.append(summary.interval[0] <= truth <= summary.interval[1])
        conclusive.append(summary.conclusive)
    assert sum(held) >= 54
    assert sum(conclusive) >= 54


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ([Settings()] * 20, "saved nothing"),
        ([Settings(8)] * 20, "Cannot tell what"),
        ([Settings(), Settings(), Settings(8), Settings(8)] * 20, "Cannot tell whether"),
        ([Settings(), Settings(), Settings(2), Settings(2)] * 20, "Tuning cost"),
    ],
)
def test_the_summary_says_when_it_cannot_tell(settings, words):
    draw = random.Random(0)
    times = [draw.lognormvariate(0, 0.1) * (1 + (s == Settings(2))) for s in settings]
    cycles = [timed(USUAL, s, t) for s, t in zip(settings, times, strict=True)]
    assert words in str(summarise(cycles))


@pytest.mark.parametrize("noise", [0.1, 0.3])
def test_noise_alone_is_not_called_a_saving(noise):
    claims = 0
    for seed in range(60):
        draw = random.Random(seed)
        settings = [Settings(None if n < 6 or n % 20 == 0 else 8) for n in range(300)]
        cycles = [timed(USUAL, s, draw.lognormvariate(0, noise)) for s in settings]
        claims += summarise(cycles).conclusive
    assert claims <= 6


def test_a_first_cycle_that_compiles_is_not_charged_to_tuning():
    cycles = drive(Learner(oracle=Oracle(ConfidentModel(64, False))), valley, [USUAL] * 100)
    cold = [cycles[0]._replace(seconds=500 * cycles[0].seconds), *cycles[1:]]
    assert summarise(cold).saved_seconds == pytest.approx(summarise(cycles).saved_seconds)


def _speedups(*pairs):
    return measured_speedups([timed(USUAL, settings, seconds) for settings, seconds in pairs])


def test_a_speedup_is_over_the_baseline_interpolated_between_its_cycles():
    speedups = _speedups((BASELINE, 99), (BASELINE, 2), (TUNED, 1), (TUNED, 1), (BASELINE, 2.4))
    assert speedups == pytest.approx([math.nan, 1, 2.1, 2.3, 1], nan_ok=True)


def test_a_spike_of_the_baseline_is_replaced_by_its_next_cycle():
    speedups = _speedups(*[(BASELINE, 2)] * 2, (TUNED, 1), (BASELINE, 9), (BASELINE, 2))
    assert speedups[2] == pytest.approx(2)


@pytest.mark.parametrize(
    "times",
    [[2, 9, None, 2], [2, 2, 9, None], [2, None, 9, None], [None, 9, None, 2], [None, 9, 2]],
    ids=str,
)
def test_a_lone_spike_of_the_baseline_gives_no_speedup(times):
    pairs = [(BASELINE, seconds) if seconds else (TUNED, 1) for seconds in [2, *times]]
    speedups = _speedups(*pairs)[1:]
    assert speedups == pytest.approx([1 if seconds else 2 for seconds in times])


def test_a_baseline_that_has_drifted_far_is_no_spike():
    speedups = _speedups(*[(BASELINE, 2)] * 3, (TUNED, 1), *[(BASELINE, 4)] * 2)
    assert speedups[3] == pytest.approx(3)


def test_a_loss_is_told_as_a_cost():
    assert str(Summary(9, 4, 2.07, -0.07, (-0.1, -0.03))).endswith(
        "Tuning cost 0.07 s, or 3.5% of the baseline's time, exploration included "
        "(95% interval 0.03 to 0.1 s)."
    )


@pytest.mark.parametrize(("count", "speedup"), [(120, 2), (121, math.nan)])
def test_the_baseline_is_not_extrapolated_far(count, speedup):
    speedups = _speedups(*[(BASELINE, 2)] * 2, *[(TUNED, 1)] * count)
    assert speedups[2:] == pytest.approx([speedup] * count, nan_ok=True)


def test_without_spikes_the_cycles_speedups_add_up_to_the_summarys_saving():
    draw, cycles = random.Random(0), []
    for n in range(200):
        settings, work = BASELINE if n < 5 or n % 9 == 0 else TUNED, draw.uniform(1, 9)
        unit_cost = draw.uniform(1, 1.1) * (1 + n / 100) * (0.7 if settings == TUNED else 1)
        cycles.append(timed(USUAL, settings, unit_cost * work, work=work))
    pairs = zip(cycles[1:], measured_speedups(cycles)[1:], strict=True)
    saved = sum(cycle.seconds * (speedup - 1) for cycle, speedup in pairs)
    assert summarise(cycles).saved_seconds == pytest.approx(saved)

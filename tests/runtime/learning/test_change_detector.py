"""The change detector, against the definition of a CUSUM: the largest sum over any last stretch."""

import random
from statistics import median

import pytest

from benchmarks.surfaces import disturbance
from insitu_tune.runtime.learning.change_detector import ChangeDetector

NOISE = 0.05


def first_alarm(values):
    """Return the index of the first alarm and how long ago its shift began, or None."""
    detector = ChangeDetector(least=0.03, memory=8)
    alarms = ((n, detector.add(value, NOISE)) for n, value in enumerate(values))
    return next(((n, ago) for n, ago in alarms if ago), None)


def reference(values):
    level, count, scores = median(values[:3]), 3, []
    for n, value in enumerate(values[3:], 3):
        z = (value - level) / (NOISE * (1 + 1 / count) ** 0.5)
        scores.append(min(max(z, -3.5), 3.5))
        for sign in (1, -1):
            sums = [sum(sign * s - 1.25 for s in scores[-k:]) for k in range(1, len(scores) + 1)]
            if max(sums) > 6.3:
                return n, sums.index(max(sums)) + 1
        if abs(z) < 3.5:
            count += 1
            level += (value - level) / min(count, 8)
    return None


def test_it_raises_the_alarms_of_the_definition():
    alarms = []
    for seed in range(100):
        draw = random.Random(seed)
        shift, at = draw.uniform(-0.4, 0.4), draw.randrange(5, 25)
        values = [draw.gauss(shift * (n >= at), NOISE) for n in range(35)]
        alarms.append(first_alarm(values))
        assert alarms[-1] == reference(values)
    assert 20 < alarms.count(None) < 80


@pytest.mark.parametrize("shift", [0.3, -0.3, 2])
def test_a_shift_is_found_in_three_cycles_and_dated(shift):
    assert first_alarm([0] * 20 + [shift] * 10) == (22, 3)


def test_two_spikes_and_a_slow_trend_are_no_change():
    assert first_alarm([0] * 20 + [2, 2] + [0] * 20) is None
    assert first_alarm([0.004 * n for n in range(500)]) is None


def test_noise_with_spikes_rarely_raises_an_alarm():
    draws = map(random.Random, range(100))
    alarms = [first_alarm([disturbance(draw) - 1 for _ in range(100)]) for draw in draws]
    assert alarms.count(None) >= 92

"""The estimate of what the baseline would have cost: in all, and for each cycle."""

import math
import pickle
import random
from dataclasses import replace

import pytest

from benchmarks.choosers import ConfidentModel
from benchmarks.savings import SCENARIOS, Scenario, disturbances, measure
from insitu_tune import Settings, Tuner, Workload
from insitu_tune.runtime.learning.learner import Learner
from insitu_tune.runtime.savings import Savings, Summary, measured_speedups, summarise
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


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "heavy tails, 15%",
        "a random walk, 2% a cycle",
        "every 2nd cycle slow",
        "particles alternate by 1.8",
        "15 jobs of 10, own speeds, spikes",
    ],
)
def test_a_tuners_interval_holds_the_truth_and_says_something(name):
    for trials in measure(SCENARIOS[name], range(20)).values():
        figures = [trial for trial in trials if trial.summary.interval]
        assert len(figures) >= 0.9 * len(trials)
        assert sum(trial.held for trial in figures) >= 0.9 * len(figures)
        assert min(trial.half_width for trial in figures) < 0.05


def _scheduled(scenario, seed, count=200):
    """Return cycles that gain 30% but for every 30th, always in one phase; and the truth."""
    cycles, truth = [], 0.0
    for n, factor in zip(range(count), disturbances(scenario, random.Random(seed)), strict=False):
        size, baseline = scenario.sizes ** (n % 2), n < 3 or n % 30 == 5
        default, workload = factor * size**0.5, Workload(round(10_000 * size), 1_000)
        seconds = default * (1 if baseline else 0.7)
        run_id = str(n // scenario.cycles)
        cycles.append(timed(workload, BASELINE if baseline else TUNED, seconds, run_id=run_id))
        truth += default - seconds
    return cycles, truth


@pytest.mark.parametrize(
    ("scenario", "widest"),
    [
        *((Scenario(period=period), 0.07) for period in (2, 3, 5)),
        *((Scenario(sizes=factor), 0.08) for factor in (1.8, 3)),
        (Scenario(period=3, cycles=10), 0.11),
        (Scenario(spikes=0.05), 0.07),
        (Scenario(walk=0.02), 0.07),
    ],
)
def test_a_baseline_that_keeps_to_one_phase_or_size_misleads_no_one(scenario, widest):
    held, widths = 0, []
    for seed in range(30):
        cycles, truth = _scheduled(scenario, seed)
        low, high = (summary := summarise(cycles)).interval
        held += low <= truth <= high
        widths.append((high - low) / 2 / (summary.seconds + truth))
    assert held >= 27
    assert sorted(widths)[15] < widest


@pytest.mark.parametrize("added", [False, True])
@pytest.mark.parametrize("period", [5, None], ids=["a period", "spikes"])
def test_a_slow_cycle_may_cost_a_factor_or_a_fixed_time(added, period):
    """The run is long and quiet, so that noise does not hide the difference."""
    draw, cycles, truth = random.Random(0), [], 0.0
    for n in range(3_000):
        cost = 1 if n < 4 or n % 23 == 0 else 0.6
        slow = n % period == 1 if period else draw.random() < 0.05 and cost < 1
        seconds, default = (cost + slow, 1 + slow) if added else (cost * (1 + slow), 1 + slow)
        noise = draw.lognormvariate(0, 0.005)
        cycles.append(timed(USUAL, BASELINE if cost == 1 else TUNED, seconds * noise))
        truth += (default - seconds) * noise
    low, high = summarise(cycles).interval
    assert 0.7 * truth < low < truth < high < 1.3 * truth


def test_a_small_spike_of_the_baseline_in_a_quiet_run_is_no_gain():
    cycles, _ = _scheduled(Scenario(0.005), 0)
    spiked = [c._replace(seconds=c.seconds * (1.6 if n == 95 else 1)) for n, c in enumerate(cycles)]
    saved = summarise(cycles).saved_seconds
    assert summarise(spiked).saved_seconds == pytest.approx(saved, rel=0.01)


def test_a_spike_of_a_short_jobs_only_baseline_cycle_is_no_gain():
    cycles, _ = _scheduled(Scenario(0.01, cycles=10), 0, 90)
    cycles = [c._replace(seconds=c.seconds * (1 + int(c.run_id) % 3)) for c in cycles]
    spiked = [c._replace(seconds=c.seconds * (3 if n == 65 else 1)) for n, c in enumerate(cycles)]
    saved = summarise(cycles).saved_seconds
    assert summarise(spiked).saved_seconds == pytest.approx(saved, rel=0.05)


def test_without_tuned_cycles_only_the_time_to_decide_is_lost():
    summary = summarise([timed(USUAL, BASELINE, 1, decision_seconds=0.25)] * 8)
    assert (summary.saved_seconds, summary.interval, summary.conclusive) == (-2, (-4, 0), False)


def test_a_period_runs_on_through_failed_cycles():
    cycles, _ = _scheduled(Scenario(0.01, period=2), 0)
    cycles = [c._replace(seconds=None) if n % 23 == 9 else c for n, c in enumerate(cycles)]
    truth = sum(c.seconds * 3 / 7 for c in cycles if c.seconds and not c.baseline)
    low, high = summarise(cycles).interval
    assert 0.9 * truth < low < truth < high < 1.1 * truth


def test_a_job_without_a_baseline_cycle_gets_its_figure_from_the_log(tmp_path):
    def job(count, speed, modes):
        with Tuner(None, log=tmp_path / "cycles.jsonl", knobs={"mode": modes}) as tuner:
            for _ in range(count):
                tuner.record(
                    speed * {"a": 100, "b": 60, "c": 80}[tuner.choose(USUAL).extra["mode"]]
                )
        return tuner.summary()

    job(40, 1, ["a", "b"])
    summary = job(3, 2, ["a", "b"])
    assert summary.cycles == 3
    assert summary.saved_seconds == pytest.approx(80 * summary.tuned_cycles, rel=0.02)
    other = job(3, 1, ["c", "b"])  # what "b" saved over "a" says nothing of "c"
    assert other.saved_seconds in (None, pytest.approx(20 * other.tuned_cycles, abs=5))


@pytest.mark.parametrize("change", [{"machine": "other"}, {"ranks": 64}, {"kernel": "cuda"}])
def test_another_set_ups_cycles_are_no_evidence(change):
    savings = Savings()
    for cycle in _scheduled(Scenario(), 0, 40)[0]:
        savings.recall(cycle._replace(**change))
    for _ in range(10):
        savings.add(timed(Workload(10_000, 1_000), TUNED, 1, run_id="new"))
    assert savings.summary().saved_seconds is None


def test_jobs_with_different_baselines_are_each_held_against_their_own():
    def job(baseline, seconds):
        pairs = [(TUNED, 1) if n % 4 > 1 else (baseline, seconds) for n in range(40)]
        return [timed(USUAL, s, t, baseline=s is baseline, run_id=str(seconds)) for s, t in pairs]

    saved = summarise(job(BASELINE, 2) + job(Settings(500), 4)).saved_seconds
    assert saved == pytest.approx(20 * 1 + 20 * 3, rel=0.01)


def test_endless_jobs_and_settings_take_bounded_memory():
    savings, sizes = Savings(), []
    for n in range(2_700):
        settings = Settings(None if n % 3 else 1 + n)
        savings.add(timed(USUAL, settings, 1 + n % 7 / 100, run_id=str(n // 5)))
        if n % 900 == 899:
            sizes.append(len(pickle.dumps(savings)))
    assert sizes[-1] < 1.05 * sizes[0]


@pytest.mark.filterwarnings("error")
def test_any_credible_times_give_a_finite_figure_or_none():
    figures = 0
    for seed in range(150):
        draw = random.Random(seed)
        spread, jobs, kinds = draw.choice((0, 0.01, 29)), draw.choice((1, 9)), draw.choice((2, 40))
        cycles = [
            timed(
                replace(USUAL, particles=draw.choice((10_000, 10_000 + seed % 2 * 9_000))),
                Settings(draw.randrange(kinds) * draw.randrange(2) or None),
                10 ** draw.uniform(-spread, spread),
                work=10 ** draw.uniform(-spread, spread),
                run_id=str(draw.randrange(jobs)),
            )
            for _ in range(draw.choice((1, 2, 3, 5, 8, 30, 100)))
        ]
        assert all(math.isnan(s) or 0 < s < math.inf for s in measured_speedups(cycles))
        if interval := summarise(cycles).interval:
            assert all(map(math.isfinite, interval))
            figures += 1
    assert figures > 30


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


def test_a_speedup_is_over_the_baseline_on_either_side():
    speedups = _speedups((BASELINE, 99), (BASELINE, 2), (TUNED, 1), (TUNED, 1), (BASELINE, 2.4))
    assert speedups == pytest.approx([math.nan, 1, 2.2, 2.2, 1], rel=0.02, nan_ok=True)


@pytest.mark.parametrize(
    "times",
    [
        [2, 9, None, 2],
        [2, 2, 9, None],
        [2, None, 9, None],
        [2, None, 9, 2],
        [None, 9, None, 2],
    ],
    ids=str,
)
def test_a_lone_spike_of_the_baseline_gives_no_speedup(times):
    pairs = [(BASELINE, seconds) if seconds else (TUNED, 1) for seconds in [2, *times]]
    speedups = _speedups(*pairs)[1:]
    assert speedups == pytest.approx([1 if seconds else 2 for seconds in times], rel=0.03)


def test_of_two_baseline_cycles_that_disagree_the_faster_counts_most():
    assert 2 <= _speedups((BASELINE, 2), (TUNED, 1), (BASELINE, 9), (BASELINE, 2))[1] < 2.5


def test_a_tuned_cycles_speedup_keeps_its_own_noise():
    speedups = _speedups(*[(BASELINE, 2)] * 5, *[(TUNED, 1)] * 4, (TUNED, 4), (TUNED, 1))
    assert speedups[-3:] == pytest.approx([2, 0.5, 2], rel=0.03)


def test_a_baseline_that_has_drifted_far_is_no_spike():
    speedups = _speedups(*[(BASELINE, 2)] * 3, (TUNED, 1), *[(BASELINE, 4)] * 2)
    assert 2.5 < speedups[3] < 3.2


def test_a_loss_is_told_as_a_cost():
    assert str(Summary(9, 4, 2.07, -0.07, (-0.1, -0.03))).endswith(
        "Tuning cost 0.07 s, or 3.5% of the baseline's time, exploration included "
        "(95% interval 0.03 to 0.1 s)."
    )


def test_the_baseline_is_not_extrapolated_far():
    speedups = _speedups(*[(BASELINE, 2)] * 2, *[(TUNED, 1)] * 130)
    assert speedups[2:] == pytest.approx([2] * 120 + [math.nan] * 10, rel=1e-3, nan_ok=True)


@pytest.mark.parametrize("count", [200, 1_000])
def test_the_cycles_speedups_add_up_to_the_summarys_saving(count):
    draw, cycles = random.Random(0), []
    for n in range(count):
        settings, work = BASELINE if n < 5 or n % 9 == 0 else TUNED, draw.uniform(1, 9)
        unit_cost = draw.uniform(1, 1.1) * (1 + n / 100) * (0.7 if settings == TUNED else 1)
        cycles.append(timed(USUAL, settings, unit_cost * work, work=work))
    pairs = zip(cycles[1:], measured_speedups(cycles)[1:], strict=True)
    saved = sum(cycle.seconds * (speedup - 1) for cycle, speedup in pairs)
    assert summarise(cycles).saved_seconds == pytest.approx(saved, rel=0.005)

"""The learner, on simulated costs. Nothing here reads a clock."""

import enum
import math
import pickle
import random
from collections import Counter
from dataclasses import replace

import pytest

from benchmarks import surfaces
from benchmarks.choosers import BalancingModel, ConfidentModel, Ours
from insitu_tune import ENGINE_KNOBS, Settings, Workload
from insitu_tune.runtime.cycle_log.schema import Cycle
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.learning.learner import Learner, Origin
from insitu_tune.runtime.savings import Savings
from insitu_tune.runtime.surrogate.oracle import Oracle

USUAL = Workload(10_000, 1_000, "region")
HERE = Origin("here", 2, "cpu")


def valley(settings, centre=64):
    """0.6 at `centre` without delay send."""
    apart = math.log((settings.batch_size or 1_000) / centre)
    return 1 - 0.4 * (not settings.delay_send) * math.exp(-(apart**2) / 3)


def timed(workload, settings, seconds, **more):
    more.setdefault("baseline", settings == Settings())
    return Cycle(workload=workload, settings=settings, seconds=seconds, **more)


def drive(learner, cost, workloads, seed=0, origin=HERE):
    draw, cycles = random.Random(seed), []
    for workload in workloads:
        settings, reason, speedup, _ = learner.decide(workload)
        seconds = cost(settings) * surfaces.disturbance(draw) * workload.particles
        learner.observe(settings, seconds)
        described = {"reason": reason, "predicted_speedup": speedup, **origin._asdict()}
        cycles.append(timed(workload, settings, seconds, run_id="a", **described))
    return cycles


def mean_cost(cycles, cost=valley):
    return sum(cost(cycle.settings) for cycle in cycles) / len(cycles)


def engine_learner(model=None, origin=HERE):
    knobs = Knobs(ENGINE_KNOBS)
    return Learner(knobs, model and Oracle(model, knobs=knobs, ranks=origin.ranks), origin=origin)


def _sample(quick, full):
    """A small sample for every run, and a large one that takes long to simulate."""
    return pytest.mark.parametrize("count", [quick, pytest.param(full, marks=pytest.mark.slow)])


def test_equal_settings_under_noise_leave_it_on_the_default():
    last = Counter()
    for seed in range(20):
        learner, draw = Ours(seed), random.Random(seed)
        for cycle in range(300):
            last[learner.choose(USUAL) == Settings()] += cycle >= 100
            learner.record(draw.lognormvariate(0, 0.1))
    assert last[True] > 0.85 * last.total()


def test_it_never_leaps_to_a_terrible_setting_on_a_models_word():
    def cost(settings):
        return 1 + 200 / settings.batch_size if settings.batch_size else 1

    cycles = drive(Learner(oracle=Oracle(ConfidentModel(2, False))), cost, [USUAL] * 300)
    assert max(cost(cycle.settings) for cycle in cycles) < 8


def test_a_good_model_is_followed_at_once_and_less_far_if_it_is_foreign():
    model = ConfidentModel(64, False)
    model.card = replace(
        model.card, machine={"processor": ["here"], "ranks": [2], "kernel": ["cpu"]}
    )
    own = drive(Learner(oracle=Oracle(model), origin=HERE), valley, [USUAL] * 30)
    assert (own[0].reason, own[0].settings.batch_size) == ("model", pytest.approx(64, abs=4))
    assert mean_cost(own) < mean_cost(drive(Learner(), valley, [USUAL] * 30))
    foreign = Learner(oracle=Oracle(model), origin=Origin("there", 64, "cuda")).decide(USUAL)
    assert foreign.settings.batch_size >= 250


def test_work_makes_unequal_cycles_comparable():
    learner, draw, costs = Learner(), random.Random(0), []
    for _ in range(150):
        settings, work = learner.decide(USUAL).settings, draw.uniform(1, 20)
        learner.observe(settings, work * valley(settings) * surfaces.disturbance(draw), work)
        costs.append(valley(settings))
    assert sum(costs[50:]) / 100 < 0.66


def test_a_count_that_creeps_does_not_start_over():
    workloads = [replace(USUAL, particles=round(1_000 * 1.015**n)) for n in range(400)]
    cycles = drive(Learner(), valley, workloads)
    assert mean_cost(cycles[60:]) < 0.68
    assert "inherited" in {cycle.reason for cycle in cycles}


def test_names_keep_workloads_apart():
    learner, draw, costs = Learner(), random.Random(0), {"a": [], "b": []}
    for name, centre, scale in [("a", 128, 1), ("b", 8, 50)] * 200:
        settings = learner.decide(replace(USUAL, name=name)).settings
        costs[name].append(valley(settings, centre))
        learner.observe(settings, scale * costs[name][-1] * surfaces.disturbance(draw))
    assert all(sum(each[100:]) / 100 < 0.66 for each in costs.values())


def test_it_finds_a_launch_size_that_pays_only_without_delay_send():
    def cost(settings):
        share = (settings.launch_size or 10_000) / 10_000
        overhead = 0.001 / share * 1_000 / (settings.batch_size or 1_000)
        return overhead + (1 if settings.delay_send else 0.55 + 0.45 * share)

    runs = [drive(engine_learner(), cost, [USUAL] * 150, seed) for seed in range(5)]
    assert sum(mean_cost(cycles, cost) for cycles in runs) / len(runs) < 0.68


def test_the_reasons_tell_of_a_gain_and_of_its_loss():
    learner = Learner()
    before = drive(learner, valley, [USUAL] * 80)
    after = drive(learner, lambda s: 1 + 0.2 * (s != Settings()), [USUAL] * 40)
    assert {"measure", "explore", "confirm", "learned", "recheck"} <= {c.reason for c in before}
    reasons = [cycle.reason for cycle in after]
    assert reasons.index("drift") < reasons.index("reverted") < 10
    assert reasons.count("no_evidence") > 20


def test_a_restart_keeps_what_was_learned_but_not_another_machines_word():
    log = drive(Learner(origin=HERE), valley, [USUAL] * 100)
    same = Learner(origin=HERE)
    same.resume(log)
    cycles = drive(same, valley, [USUAL] * 20)
    assert (cycles[0].reason, valley(cycles[0].settings) < 0.63) == ("resumed", True)
    assert mean_cost(cycles) < 0.68
    for origin in (HERE._replace(machine="there"), HERE._replace(ranks=64)):
        other = Learner(origin=origin)
        other.resume(log)
        cycles = drive(other, lambda s: 2 - valley(s), [USUAL] * 100)
        assert cycles[0].settings == Settings()
        assert "learned" not in {cycle.reason for cycle in cycles}


@_sample(3_000, 12_000)
def test_memory_stays_bounded_whatever_comes(count):
    knobs = Knobs({**ENGINE_KNOBS, "threads": range(1, 65), "mode": list("abcde")})
    learner, savings, draw, sizes = (
        Learner(knobs, on_model_error=print),
        Savings(),
        random.Random(0),
        [],
    )
    for cycle in range(1, count + 1):
        workload = USUAL if cycle % 4 else replace(USUAL, name=str(cycle))
        settings = learner.decide(workload).settings
        learner.observe(settings, seconds := draw.lognormvariate(0, 0.1))
        savings.add(timed(workload, settings, seconds, baseline=settings == knobs.baseline))
        if cycle % (count // 3) == 0:
            sizes.append(len(pickle.dumps((learner, savings))))
    assert sizes[-1] < 1.2 * sizes[0]


class Mode(enum.Enum):
    SLOW, BROKEN, FAST = 1.0, None, 0.5


def test_a_setting_that_fails_is_not_tried_again_even_after_a_restart():
    knobs, log = Knobs({"mode": list(Mode)}), []
    for run in range(2):
        learner = Learner(knobs)
        learner.resume(list(log))
        for _ in range(60):
            settings, reason, _, _ = learner.decide(USUAL)
            learner.observe(settings, seconds := (mode := settings.extra["mode"]).value)
            logged = Settings(extra={"mode": repr(mode)})
            log.append(timed(USUAL, logged, seconds, reason=reason, run_id=str(run)))
    assert [cycle.seconds for cycle in log].count(None) == 1
    assert (log[60].reason, log[60].seconds) == ("resumed", 0.5)


def test_jobs_of_one_cycle_that_share_a_log_all_follow_the_model():
    log = []
    for job in range(3):
        learner = Learner(oracle=Oracle(ConfidentModel(64, False)), origin=HERE)
        learner.resume(log)
        log += [cycle._replace(run_id=str(job)) for cycle in drive(learner, valley, [USUAL])]
    assert [cycle.reason for cycle in log] == ["model"] * 3


def test_a_job_after_an_untuned_one_times_the_baseline_beside_the_models_choice():
    untuned = {"reason": "off", "run_id": "before", **HERE._asdict()}
    learner = engine_learner(BalancingModel(1.7))
    learner.resume([timed(USUAL, Settings(), USUAL.particles, **untuned)] * 60)
    cycles = drive(learner, balancing, [USUAL] * 12)
    assert [cycle.reason for cycle in cycles if not cycle.settings.balance] == ["recheck"]


def test_a_row_of_spikes_does_not_condemn_the_best_settings_for_good():
    learner = Learner(Knobs(ENGINE_KNOBS))
    drive(learner, valley, [USUAL] * 200)
    drive(learner, lambda settings: 3 * valley(settings), [USUAL] * 3)
    assert mean_cost(drive(learner, valley, [USUAL] * 3_000)[2_000:]) < 0.68


def balancing(settings):
    return 0.55 if settings.balance else valley(settings)


@pytest.mark.parametrize("model", [None, BalancingModel(0.9)])
def test_balance_alone_is_the_first_trial_whatever_the_model_says(model):
    cycles = drive(engine_learner(model), balancing, [USUAL] * 30)
    assert next(c.settings for c in cycles if c.reason == "explore") == Settings(balance=True)
    assert mean_cost(cycles[10:], balancing) < 0.6


def test_balance_runs_from_the_first_cycle_on_a_models_word_and_the_default_is_timed_once():
    cycles = drive(engine_learner(BalancingModel(1.7)), balancing, [USUAL] * 30)
    assert cycles[0].reason == "model"
    assert [(c.settings, c.reason) for c in cycles if not c.settings.balance] == [
        (Settings(), "recheck")
    ]


def test_balance_is_given_up_if_the_model_was_wrong():
    cycles = drive(engine_learner(BalancingModel(1.7)), lambda s: 1 + s.balance / 4, [USUAL] * 40)
    assert [cycle.reason for cycle in cycles].index("reverted") < 8
    assert sum(cycle.settings.balance for cycle in cycles[8:]) <= 2


def test_balance_that_fails_is_given_up():
    learner, chosen = engine_learner(BalancingModel(1.7)), []
    for _ in range(30):
        chosen.append(settings := learner.decide(USUAL).settings)
        learner.observe(settings, None if settings.balance else 1.0)
    assert not any(settings.balance for settings in chosen[3:])


def test_balance_is_not_tried_on_one_rank_nor_unless_it_is_a_knob():
    model = BalancingModel(1.7)
    for learner in (engine_learner(model, HERE._replace(ranks=1)), Learner(oracle=Oracle(model))):
        assert not any(cycle.settings.balance for cycle in drive(learner, balancing, [USUAL] * 200))


def test_a_log_without_balance_is_resumed_with_its_incumbent_and_balance_is_tried_next():
    three = Knobs({name: "auto" for name in ENGINE_KNOBS if name != "balance"})
    log = drive(Learner(three, origin=HERE), valley, [USUAL] * 100)
    last = next(cycle for cycle in reversed(log) if cycle.reason == "learned")
    for model in (None, BalancingModel(1.7)):
        learner = engine_learner(model)
        learner.resume(log)
        cycles = drive(learner, balancing, [USUAL] * 60)
        assert (cycles[0].reason, cycles[0].settings) == ("resumed", last.settings)
        assert next(c.settings for c in cycles if c.reason == "explore") == Settings(balance=True)


@_sample(1_500, 30_000)
def test_one_workloads_memory_does_not_creep(count):
    learner, draw, sizes = Learner(Knobs(ENGINE_KNOBS), on_model_error=print), random.Random(0), []
    for cycle in range(2 * count):
        settings, level = learner.decide(USUAL).settings, 1 + cycle // 150 % 2
        learner.observe(settings, level * valley(settings) * surfaces.disturbance(draw))
        if cycle % 50 == 0:
            sizes.append(len(pickle.dumps(learner)))
    half = len(sizes) // 2
    assert max(sizes[half:]) < 1.25 * max(sizes[:half]) < 250_000


def test_a_nested_cycle_is_learned_under_its_own_workload():
    learner, inner, costs = Learner(), replace(USUAL, name="inner"), []
    for _ in range(80):
        settings = learner.decide(USUAL).settings
        learner.observe(learner.decide(inner).settings, 50.0, workload=inner)
        learner.observe(settings, valley(settings), workload=USUAL)
        costs.append(valley(settings))
    assert sum(costs[40:]) / 40 < 0.66


@pytest.mark.parametrize("gain", [2, 5])
def test_a_gain_far_beyond_the_prior_is_taken_at_once(gain):
    learner, reasons = Learner(Knobs({"batch_size": "auto", "threads": [1, 4]})), []
    for _ in range(8):
        settings, reason, *_ = learner.decide(USUAL)
        learner.observe(
            settings, 1 / gain if settings.extra["threads"] == 4 else 1, idle_share=0.25
        )
        reasons.append(reason)
    assert "learned" in reasons

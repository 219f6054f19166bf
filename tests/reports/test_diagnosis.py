import re

import pytest

from insitu_tune import Settings, Workload
from insitu_tune.reports.diagnosis import Cause, findings, slow_cycles
from insitu_tune.reports.timeline import timelines
from insitu_tune.runtime.cycle_log.reasons import Reason
from tests.reports.logs import ran, skipped
from tests.support.pages import page

BALANCED = {"settings": Settings(balance=True), "baseline": False}


def _causes(cycles):
    (line,) = timelines(cycles)
    return {line.number(slow.position): slow.cause for slow in slow_cycles(line)}


def _findings(cycles):
    (line,) = timelines(cycles)
    return " ".join(f"{fact} {advice}" for fact, advice in findings(line, slow_cycles(line)))


def test_a_cycles_time_is_split_into_its_parts():
    cycle = ran(0, seconds=8.0, idle_share=0.25, setup_seconds=1.0, output_seconds=3.0)
    assert timelines([cycle])[0].seconds.tolist() == [[1, 6, 2, 3]]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"setup_seconds": 2.0}, Cause.SETUP),
        ({"setup_seconds": 2.0, "run_id": "second"}, Cause.FIRST),
        ({"output_seconds": 2.0, "seconds": 1.5}, Cause.OUTPUT),
        ({"seconds": 3.0, "work": 0.0, "cut_off": True}, Cause.CUT_OFF),
        ({"seconds": 3.0, "work": 3e5}, Cause.WORK),
        ({"seconds": 3.0, "ranks": 1}, Cause.JOB),
        ({"seconds": 3.0, "reason": "explore", **BALANCED}, Cause.TRIAL),
        ({"seconds": 3.0, "reason": "model", **BALANCED}, Cause.SETTINGS),
        ({"seconds": 3.0, "idle_share": 0.7}, Cause.WAITING),
        ({"seconds": 3.0, "work": 1.1e5}, Cause.MACHINE),
        ({"seconds": 3.0, "idle_share": None}, Cause.UNKNOWN),
        ({"seconds": 1.5}, None),
    ],
)
def test_a_slow_cycle_gets_its_cause(changes, cause):
    cycles = [ran(n, **(changes if n == 3 else {})) for n in range(5)]
    assert _causes(cycles) == ({"30": cause} if cause else {})


def test_the_baseline_is_blamed_only_for_what_it_usually_costs():
    cycles = [ran(n, **BALANCED) if n % 5 else ran(n, seconds=2.0) for n in range(1, 20)]
    cycles.append(ran(20, seconds=20.0, idle_share=0.9))
    baseline = dict.fromkeys(("50", "100", "150"), Cause.BASELINE)
    assert _causes(cycles) == {"200": Cause.WAITING, **baseline}


def test_a_first_set_up_is_found_in_the_line_of_a_skipped_cycle():
    cycles = [skipped(0, setup_seconds=30.0), *map(ran, range(1, 5))]
    assert _causes(cycles) == {"0": Cause.FIRST}
    assert "Set-up took" not in _findings(cycles)


@pytest.mark.parametrize(
    ("early", "late", "advice"),
    [
        ({}, {}, "was never on"),
        (BALANCED, {}, "has not found that it pays"),
        ({}, BALANCED, "on already"),
        ({}, BALANCED | {"idle_share": 0.05}, "with balance on, they waited for 5%"),
    ],
)
def test_the_advice_against_waiting_follows_what_was_tried(early, late, advice):
    cycles = [ran(n, **{"idle_share": 0.6} | (early if n < 6 else late)) for n in range(8)]
    assert advice in _findings(cycles)
    assert "The cause of that waiting was rank 2 (100%)." in _findings(cycles)


@pytest.mark.parametrize(("idle_call", "advice"), [(0.01, "layout"), (2, "advected nothing")])
def test_set_up_in_skipped_cycles_is_not_blamed_on_the_mesh(idle_call, advice):
    cycles = [
        skipped(n, setup_seconds=idle_call) if n % 3 else ran(n, setup_seconds=1) for n in range(9)
    ]
    assert advice in _findings(cycles)


def test_ranks_are_named_by_the_waiting_that_they_caused():
    cycles = [ran(n, busiest_rank=0, idle_share=0.05) for n in range(4)] + [ran(4, idle_share=0.8)]
    (line,) = timelines(cycles)
    assert line.waiting_by_rank() == [(2, pytest.approx(0.8)), (0, pytest.approx(0.2))]


@pytest.mark.parametrize(
    ("changes", "fact"),
    [
        ({"setup_seconds": 1.1}, "Set-up took 50%"),
        ({"output_seconds": 1.1}, "Output took 50%"),
        ({}, "Stepping took 75%"),
        ({"decision_seconds": 0.5}, "Choosing the settings took 2 s"),
    ],
)
def test_a_cost_of_every_cycle_is_named(changes, fact):
    assert fact in _findings([ran(n, **changes) for n in range(5)])


@pytest.mark.parametrize(
    ("runs", "numbers", "restarts"),
    [
        ("aabb", [0, 1, 2, 3], [2]),
        ("aaaa", [0, 1, 0, 1], [2]),  # the host went back
        ("abab", [0, 0, 1, 1], []),  # two hooks
        ("ababcdcd", [0, 0, 1, 1, 1, 1, 2, 2], [4]),
    ],
)
def test_restarts(runs, numbers, restarts):
    (line,) = timelines([ran(n, run_id=run) for run, n in zip(runs, numbers, strict=True)])
    assert line.restarts == restarts


def test_a_skipped_cycle_belongs_to_the_hook_that_skipped_it():
    other = {"run_id": "other", "workload": Workload(5, 5, name="wake")}
    lines = timelines([skipped(0), ran(0, **other), ran(1), ran(1, **other), skipped(2)])
    skips = {line.title: [cycle.skipped for cycle in line.cycles] for line in lines}
    assert skips == {"region seeding": [True, False, True], "wake, whole seeding": [False] * 2}


def test_the_tuners_numbers_are_told_from_the_simulations():
    old, new = ran(7, simulation_cycle=None), ran(8)
    assert timelines([old])[0].number(0) == "7"
    assert [timelines([old, new])[0].number(n) for n in (0, 1)] == ["(7)", "80"]


@pytest.mark.parametrize("name", ["learning.md", "tuner.md"])
def test_every_reason_in_the_manual_has_words(name):
    table = page(name).partition("| `reason` |")[2].partition("\n\n")[0]
    reasons = re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| (.*?) \|", table)))
    assert len(reasons) > 5
    assert set(reasons) <= set(Reason)

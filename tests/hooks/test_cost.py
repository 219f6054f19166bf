"""The hook's own cost: its account in the log, its budget and its time limit.

The clock is made up, so that the figures are exact on a loaded machine too.
"""

import json
import random
import signal
import sys
from contextlib import ExitStack, contextmanager
from time import perf_counter, sleep
from unittest import mock

import pytest
from mpi4py import MPI
from numba.core.compiler_lock import global_compiler_lock

from insitu_tune import TimeLimitError
from insitu_tune.core.errors import OutOfMemoryError
from insitu_tune.hooks import AdvectionHook
from insitu_tune.hooks.budget import Budget
from insitu_tune.hooks.domains import DomainReader
from insitu_tune.hooks.options import read_options
from insitu_tune.hooks.writer import ResultWriter
from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.workflows import tuned_engine
from tests.support.flows import along_x, sampled, share
from tests.support.jobs import on_ranks, run

ENDS = {"seeds": [[0.1, 0.5, 0.5]], "steps": 2, "step_size": 0.01, "model": None}
TRACERS = {"compute": "pathlines", "seeds": [[0.1, 0.5, 0.5]], "model": None}
PARTS = "setup_seconds", "seconds", "output_seconds"
_TIMED = "hooks.hook hooks.budget runtime.tuner runtime.controller runtime.cycle_log.call_timer"


class _Clock:
    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now

    def slowing(self, function, seconds):
        def slowed(*arguments, **options):
            self.now += seconds
            return function(*arguments, **options)

        return slowed


@contextmanager
def _costing(setup=0.0, advection=0.0, output=0.0):
    """Yield a clock that moves only when the hook does one of these, or when it is moved."""
    clock = _Clock()
    with ExitStack() as stack:
        for module in (*_TIMED.split(), "workflows.tuned_engine"):
            stack.enter_context(mock.patch(f"insitu_tune.{module}.perf_counter", clock))
        for owner, name, seconds in (
            (DomainReader, "read", setup),
            (tuned_engine, "advect", advection),
            (ResultWriter, "write", output),
        ):
            slowed = clock.slowing(getattr(owner, name), seconds)
            stack.enter_context(mock.patch.object(owner, name, slowed))
        yield clock


def _mesh(comm=MPI.COMM_WORLD):
    return share(sampled(along_x).cut((2, 1, 1)), comm)


def _logged(log, *keys):
    return [tuple(record[key] for key in keys) for record in read_cycle_log(log)]


def test_each_line_has_the_simulations_cycle_and_the_three_parts_of_the_call(tmp_path):
    log = tmp_path / "log"
    with _costing(1, 2, 4) as clock, AdvectionHook(log=log, every=5, **ENDS) as hook:
        for cycle, time in ((5, 0.5), (6, 0.6), (10, None), (15, "noon")):
            clock.now += 100
            hook(_mesh(), cycle, time)
        lines = _logged(log, "simulation_cycle", "simulation_time", *PARTS)  # before it closes
    # The kernel's first run, which compiles, is set-up. A time that is not needed may be bad.
    assert lines == [(5, 0.5, 3, 2, 4), (10, None, 1, 2, 4), (15, None, 1, 2, 4)]


def test_a_call_without_a_line_counts_in_the_next_lines_set_up(tmp_path):
    with _costing(1, 0, 4), AdvectionHook(log=tmp_path / "log", steps=1, **TRACERS) as hook:
        for cycle in range(3):
            hook(_mesh(), cycle, cycle / 10)
    assert _logged(tmp_path / "log", "simulation_cycle", *PARTS) == [(1, 2, 0, 4), (2, 1, 0, 4)]


def test_a_cycle_whose_output_raises_still_gets_its_line(tmp_path):
    hook = AdvectionHook(log=tmp_path / "log", **ENDS)
    with mock.patch.object(ResultWriter, "write", side_effect=KeyError), pytest.raises(KeyError):
        hook(_mesh(), 7)
    assert _logged(tmp_path / "log", "simulation_cycle", "work", "failed") == [(7, 2, False)]
    hook.close()


_KILLED = f"""
import os, signal, sys, numpy
from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook
hook = AdvectionHook(log=sys.argv[1], budget=1e-9, balance=False, **{ENDS})
for cycle in range(3):
    hook(Block(numpy.ones((2, 2, 2, 3))), cycle)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_job_has_logged_every_call_that_returned(tmp_path):
    assert run([sys.executable, "-c", _KILLED, tmp_path / "log"]).returncode == -signal.SIGKILL
    assert _logged(tmp_path / "log", "cycle", "simulation_cycle", "skipped", "reason") == [
        (0, 0, False, "fixed"),
        (1, 1, True, "budget"),
        (2, 2, True, "budget"),
    ]


def _spend(clock, budget, cycles, cycle_seconds, cost, call_seconds=0.0):
    """Return the share of the time that was spent, and the cycles that ran."""
    began, spent, ran = clock.now, 0.0, []
    for cycle in range(cycles):
        clock.now += cycle_seconds()
        started = clock.now
        clock.now += call_seconds
        if budget.allows():
            clock.now += cost(cycle - ran[-1] if ran else 1)
            ran.append(cycle)
        budget.charge(started)
        spent += clock.now - started
    return spent / (clock.now - began), ran


@pytest.mark.parametrize("cost", [0.06, 0.3, 1, 2.5])
@pytest.mark.parametrize("seed", range(5))
def test_a_budget_is_held_to_a_fifth_over_200_noisy_cycles(cost, seed):
    noise, warn = random.Random(seed).uniform, mock.Mock()
    with _costing() as clock:
        budget = Budget(MPI.COMM_SELF, 0.05, warn)
        spent, _ = _spend(
            clock, budget, 200, lambda: noise(0.5, 1.5), lambda _: cost * noise(0.8, 1.2), 0.002
        )
    assert spent == pytest.approx(0.05, rel=0.2)
    warn.assert_not_called()


@pytest.mark.parametrize(
    ("cost", "call_seconds", "most_runs", "warning"),
    [
        (lambda gap: 0.04, 0, 300, None),
        (lambda gap: 1, 0.1, 1, "budget too small"),
        (lambda gap: 0.1 * gap, 0, 10, "budget outgrown"),
    ],
)
def test_a_cheap_hook_always_runs_and_a_hopeless_one_warns(cost, call_seconds, most_runs, warning):
    topics = set()
    with _costing() as clock:
        budget = Budget(MPI.COMM_SELF, 0.05, lambda topic, _: topics.add(topic))
        _, ran = _spend(clock, budget, 300, lambda: 1, cost, call_seconds)
    assert topics == {warning} - {None}
    assert len(ran) <= most_runs if warning else len(ran) == most_runs


def test_compiling_in_a_cycle_is_not_charged():
    budget, started = Budget(MPI.COMM_SELF, 0.5, mock.Mock()), perf_counter()
    assert budget.allows()
    with budget.without_compiling(), global_compiler_lock:
        sleep(0.2)
    budget.charge(started)
    assert budget.allows()


def _ranks_agree_whatever_their_clocks_say(comm, log):
    options = {"comm": comm, "log": log, "budget": 0.05, **ENDS}
    with _costing(0.5, 0, 0.5 + comm.rank) as clock, AdvectionHook(**options) as hook:
        ran = []
        for cycle in range(0, 140, 2):
            clock.now += 1 - comm.rank / 2
            ran += [cycle] * (hook(_mesh(comm), cycle) is not None)
    assert comm.allgather(ran) == [ran] * 2
    assert len(ran) == 4
    assert ran[-1] < 138
    if comm.rank == 0:
        lines = _logged(log, "simulation_cycle", "skipped")
        assert lines == [(cycle, cycle not in ran) for cycle in range(0, 140, 2)]
        assert sum(filter(None, sum(_logged(log, *PARTS), ()))) == 4
        assert hook.tuner.summary().cycles == 4


def _one_rank_waits(comm, log):
    with AdvectionHook(comm=comm, log=log, **ENDS) as hook:
        idle = comm.allgather(hook(_mesh(comm)).local_counters.idle_seconds)
    if comm.rank == 0:
        ((share_idle, seconds, busiest),) = _logged(log, "idle_share", "seconds", "busiest_rank")
        assert share_idle * seconds == pytest.approx(sum(idle) / 2)
        assert share_idle > 0
        assert busiest in (0, 1)


def _past_the_time_limit(comm, log):
    options = ENDS | {"comm": comm, "time_limit": 1e-9}
    with AdvectionHook(log=log, **options) as hook:
        assert [hook(_mesh(comm)) for _ in range(2)] == [None, None]
    with AdvectionHook(strict=True, **options) as hook, pytest.raises(TimeLimitError):
        hook(_mesh(comm))
    if comm.rank == 0:
        assert _logged(log, "cut_off", "failed", "work") == [(True, False, 0)] * 2
        assert min(map(min, _logged(log, *PARTS))) > 0


def _on_two_ranks(comm, folder):
    checks = _ranks_agree_whatever_their_clocks_say, _one_rank_waits, _past_the_time_limit
    for check in checks:
        check(comm, folder / check.__name__)


@pytest.mark.mpi
def test_on_two_ranks(tmp_path):
    (warning,) = on_ranks(2, _on_two_ranks, tmp_path).stderr.splitlines()
    assert "time limit; the run goes on from cycle 0, but its result is left out" in warning


def _tracer_when_only(cycles, log, time_a_cycle, **options):
    """Where a tracer is after each of these cycles. The budget skips the others."""
    mesh, allowed = _mesh(), [cycle in cycles for cycle in range(max(cycles) + 1)]
    with (
        mock.patch.object(Budget, "allows", side_effect=allowed),
        AdvectionHook(log=log, budget=0.05, **TRACERS, **options) as hook,
    ):
        made = [hook(mesh, n, time_a_cycle and n * time_a_cycle) for n in range(len(allowed))]
    return [made[cycle].local.positions[0, 0] for cycle in cycles[1:]]


@pytest.mark.parametrize(
    ("time_a_cycle", "options", "steps", "warns"),
    [
        (0.1, {"steps": 2}, [2, 2], True),
        (0.1, {"steps": 2, "step_size": 0.05}, [2, 8], False),
        (None, {"steps": 2, "step_size": 0.05}, [2, 8], False),
    ],
)
def test_tracers_cross_skipped_cycles(tmp_path, caplog, time_a_cycle, options, steps, warns):
    xs = _tracer_when_only([0, 1, 5], tmp_path / "log", time_a_cycle, **options)
    assert xs == pytest.approx([0.2, 0.6])
    assert [count for (count,) in _logged(tmp_path / "log", "steps") if count] == steps
    assert ["longer steps" in message for message in caplog.messages] == [True] * warns


def test_a_long_run_of_skipped_cycles_is_no_leap_in_time():
    xs = _tracer_when_only([0, 1, 2, 3, 4, 1204], None, 1e-3, steps=1)
    assert xs[-1] == pytest.approx(1.304)


def test_tracers_start_again_after_the_time_limit(caplog):
    with AdvectionHook(steps=1, time_limit=1e3, **TRACERS) as hook:
        made = []
        for cycle in range(5):
            hook._engine.options.time_limit = 1e-9 if cycle == 2 else 1e3
            made.append(hook(_mesh(), cycle, cycle / 10))
    xs = [result and round(result.local.positions[0, 0], 9) for result in made]
    assert xs == [None, 0.2, None, None, 0.2]
    assert ["cycle 2, but the tracers start again" in each for each in caplog.messages] == [True]


def test_a_cycle_in_which_a_rank_runs_out_of_memory_is_left_out(caplog):
    lack = mock.patch.object(tuned_engine, "advect", side_effect=OutOfMemoryError("no memory"))
    with AdvectionHook(**ENDS) as hook:
        first = hook(_mesh())
        with lack:
            assert hook(_mesh()) is None
        assert len(hook(_mesh()).local) == len(first.local)
    assert ["no memory; the run goes on" in each for each in caplog.messages] == [True]


def test_the_periods_that_a_host_states_join_those_of_the_file(tmp_path):
    (tmp_path / "a.toml").write_text("period = [2, 0, 0]")
    options = read_options(tmp_path / "a.toml", {"mesh_period": [0, 0, 3], **ENDS})
    assert options.period == [2, None, 3]


def test_threads_and_spare_memory_reach_the_engine(tmp_path):
    (tmp_path / "a.toml").write_text("threads = 2\nspare_memory = 1e6\nbalance = true")
    spy = mock.patch.object(tuned_engine, "advect", side_effect=tuned_engine.advect)
    with spy as advect, AdvectionHook(tmp_path / "a.toml", log=tmp_path / "log", **ENDS) as hook:
        hook(_mesh())
    (domain, *_), given = advect.call_args
    assert (domain.spare_memory, given["threads"], given["settings"].balance) == (1e6, 2, True)
    assert json.loads((tmp_path / "log").read_text())["balance"] is True

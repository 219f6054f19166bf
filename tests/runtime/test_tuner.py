"""The tuner's promises. Each `scenario` runs on real ranks, all in one job of four."""

import logging
import math
import os
import random
import re
import sys
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest

from insitu_tune import InputError, LogError, ModelError, Settings, Tuner, Workload
from insitu_tune.core.machine import machine
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.jobs import FIXTURES, job_command, on_ranks, run
from tests.support.models import broken_models, peaked_model

pytestmark = pytest.mark.mpi

USUAL = Workload(10_000, 1_000, "region", "tank", name="lines", imbalance=1.5)


@pytest.fixture
def model(tmp_path):
    return peaked_model(tmp_path / "model.onnx")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "cycles.jsonl"


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline, f"no rank made {path.name}"
        time.sleep(0.01)


_SCENARIOS = {}


def scenario(*cases):
    """Have the job call the function for each case: a rank count, and any more arguments."""

    def register(function):
        for case in cases:
            _SCENARIOS["-".join(map(str, (function.__name__, *case)))] = function, *case
        return function

    return register


def _play(world, folder, models):
    # The last one's culprit goes on to exit while the others are still in their cycle.
    for name in sorted(_SCENARIOS, key=lambda name: name.startswith("_raises_and_leaves")):
        function, ranks, *arguments = _SCENARIOS[name]
        arrived = world.Ibarrier()
        while not arrived.Test():  # a blocking wait would spin on the working ranks' cores
            time.sleep(0.005)
        comm = world.Split(world.rank < ranks)
        if world.rank < ranks:
            usual = os.dup(2)
            with (folder / f"{name}.stderr").open("a") as stderr:
                os.dup2(stderr.fileno(), 2)
            try:
                function(comm, folder / f"{name}.jsonl", models, *arguments)
            finally:
                os.dup2(usual, 2)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """Return a function that gives a scenario's standard error, and its log's records."""
    folder = tmp_path_factory.mktemp("job")
    os.mkfifo(folder / "pipe")
    good = peaked_model(folder / "model.onnx")
    models = SimpleNamespace(good=good, broken=broken_models(folder))
    assert on_ranks(4, _play, folder, models, env={"PYTHONWARNINGS": "error"}).stderr == ""

    def outcome(function, *case):
        name = "-".join(map(str, (function.__name__, *case)))
        log = folder / f"{name}.jsonl"
        records = list(read_cycle_log(log, on_torn=lambda _: None)) if log.exists() else []
        return (folder / f"{name}.stderr").read_text(), records

    outcome.model = str(good)
    return outcome


@scenario([1], [2], [4])
def _usual_run(comm, log, models):
    with Tuner(models.good, comm=comm, log=log, kernel="cpu", learn=False) as tuner:
        settings = tuner.choose(USUAL if comm.rank == 0 else Workload(0, 0))
        tuner.record(1.0 + comm.rank, work=10)
        assert comm.allgather(settings) == [settings] * comm.size
        with tuner.cycle(USUAL):
            tuner.add_work(comm.rank)
            tuner.add_work(1)

        @tuner.wrap(lambda count, scale: Workload(count, 10))
        def hook(count, scale, *, settings):
            """Mine."""
            return count * scale, settings

        assert hook(500, scale=2) == (1000, Settings())
        assert hook.__doc__ == "Mine."
    assert ("onnxruntime" in sys.modules) == (comm.rank == 0)


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_all_ranks_get_rank_0s_choice_and_it_is_logged(played, ranks):
    stderr, (first, second, third) = played(_usual_run, ranks)
    assert stderr == ""
    expected = {"format": 1, "cycle": 0, "ranks": ranks, "kernel": "cpu", "model": played.model}
    expected |= vars(USUAL) | {"delay_send": False, "launch_size": None, "reason": "model"}
    expected |= {"seconds": ranks, "work": 10 * ranks, "failed": False}
    assert first.items() >= expected.items()
    assert re.fullmatch(r"run-\d{8}T\d{6}-[0-9a-f]{6}", first["run_id"])
    began = datetime.strptime(first["run_id"][4:19], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)
    assert began <= datetime.fromisoformat(first["timestamp"]) <= datetime.now(UTC)
    assert (first["machine"], first["decision_seconds"] > 0) == (machine(), True)
    assert first["predicted_speedup"] == pytest.approx(1.5, abs=0.01)
    assert second["work"] == ranks * (ranks + 1) / 2
    assert (third["particles"], third["batch_size"], third["work"]) == (500, None, None)


@scenario([3])
def _waiting(comm, log, _):
    with Tuner(None, comm=comm, log=log) as tuner:
        tuner.add_idle(9)  # outside a cycle
        for waits in ([1.5, 0.5, 1], [None, None, 1.5], [None] * 3, [0, 99, 0], [0, math.nan, 0]):
            tuner.choose(USUAL)
            tuner.record(2, idle=waits[comm.rank])
        tuner.choose(USUAL)
        tuner.add_idle(0.25 * comm.rank)
        tuner.add_idle(np.float32(0.25))
        tuner.record(1 + comm.rank / 2, idle=0.5)


def test_waiting_is_logged_as_a_mean_share_with_the_busiest_rank(played):
    stderr, records = played(_waiting, 3)
    assert stderr == "insitu-tune: warning: cannot record nan as a cycle's idle time\n"
    assert [(r["idle_share"], r["busiest_rank"], r["failed"]) for r in records] == [
        (0.5, 1, False),
        (0.25, 0, False),
        (None, None, False),
        (pytest.approx(1 / 3), 0, False),  # no rank waits for longer than its own time
        (None, None, True),
        (0.5, 2, False),
    ]
    unknown = "simulation_cycle", "simulation_time", "setup_seconds", "output_seconds"
    assert {records[0][key] for key in unknown} == {None}


def test_settings_that_were_cut_off_are_avoided_after_a_restart_too(log):
    chosen = []
    for _ in range(2):
        with Tuner(None, log=log, knobs={"mode": ["usual", "slow"]}) as tuner:
            for _ in range(40):
                chosen.append(mode := tuner.choose(USUAL).extra["mode"])
                if mode == "slow":
                    tuner.cut_off()
                tuner.record(0.1 if mode == "slow" else 1, work=5)
                tuner.skip("budget")
    assert chosen.count("slow") == 1
    records = list(read_cycle_log(log))
    assert [(r["seconds"], r["work"]) for r in records if r["cut_off"]] == [(0.1, 0)]
    assert [(r["cycle"], r["skipped"]) for r in records] == [(n, n % 2) for n in range(80)] * 2


@scenario([3])
def _late_rank(comm, log, _):
    flag = log.with_suffix(".arrived")
    with Tuner(None, comm=comm) as tuner:
        if comm.rank == 1:
            time.sleep(0.3)
            flag.touch()
        with tuner.cycle(USUAL):
            assert flag.exists()


def test_no_rank_starts_its_clock_before_the_last_arrives(played):
    assert played(_late_rank, 3) == ("", [])


@scenario([3])
def _carries_on(comm, log, models):
    pipe = log.with_name("pipe")
    options = [{"model": path} for path in (*models.broken, pipe, 5)]
    options += [{**chosen, "learn": False} for chosen in options]
    options += [{"model": None, "log": path} for path in ("/dev/full", log.parent, pipe)]
    for chosen in options:
        with Tuner(comm=comm, **chosen) as tuner:
            for _ in range(3):
                with tuner.cycle(USUAL) as settings:
                    assert settings == Settings()


def test_a_broken_model_or_log_gives_one_warning(played):
    lines = played(_carries_on, 3)[0].splitlines()
    assert len(lines) == 2 * 9 + 3  # one for each tuner
    assert all(line.startswith("insitu-tune: warning: ") for line in lines)


@scenario([3])
def _strict(comm, _, models):
    def one_cycle(**options):
        with Tuner(comm=comm, strict=True, **options) as tuner, tuner.cycle(USUAL):
            pass

    for path in models.broken:
        with pytest.raises(ModelError):
            one_cycle(model=path)
    with pytest.raises(LogError, match="No space"):
        one_cycle(model=None, log="/dev/full")
    tuner = Tuner(None, comm=comm, strict=True, log="/dev/full")
    tuner.choose(USUAL)
    tuner.record(1)
    with pytest.raises(LogError, match="No space"):
        tuner.choose(USUAL)
    tuner.close()
    with pytest.raises(InputError, match="oracle"):
        Tuner(comm=comm, oracle="III" if comm.rank == 1 else "I")


def test_strict_raises_on_every_rank(played):
    assert played(_strict, 3) == ("", [])


@scenario(*([4, culprit, strict] for culprit in range(3) for strict in (False, True)))
def _raises_and_leaves(comm, log, _, culprit, strict):
    def simulate():
        with Tuner(None, comm=comm, log=log, strict=strict) as tuner, tuner.cycle(USUAL):
            if comm.rank == culprit:
                raise KeyError("mine")
            wait_for(flag)

    flag = log.with_suffix(".left")
    if comm.rank != culprit:
        simulate()
        return
    with pytest.raises(KeyError, match="mine"):
        simulate()
    flag.touch()  # the others are still inside the cycle, so it waited for no one


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("culprit", [0, 1, 2])
def test_a_rank_that_raises_waits_for_no_one(played, culprit, strict):
    _, records = played(_raises_and_leaves, 4, culprit, strict)
    assert [(r["failed"], r["seconds"]) for r in records] == [(True, None)]


@scenario([3])
def _raises_and_goes_on(comm, log, _):
    with Tuner(None, comm=comm, log=log) as tuner:
        for cycle in range(2 * comm.size):
            try:
                with tuner.cycle(USUAL):
                    if cycle == 2 * comm.rank:
                        raise KeyError
            except KeyError:
                pass
        tuner.choose(USUAL)
        tuner.add_work(float("nan") if comm.rank == 2 else 1.0)
        tuner.record(float("nan") if comm.rank == 1 else 1.0)
        tuner.wrap(lambda: Workload(1 // comm.rank, 1))(lambda settings: None)()


def test_a_run_goes_on_after_failed_cycles(played):
    _, records = played(_raises_and_goes_on, 3)
    assert [record["failed"] for record in records] == [True, False] * 4
    assert records[-1]["reason"] == "error"


def _dies(comm):
    with Tuner(None, comm=comm) as tuner, tuner.cycle(USUAL):
        if comm.rank == 1:
            raise KeyError("mine")
        comm.Barrier()


def test_an_uncaught_exception_ends_the_job():
    done = run(job_command(3, _dies))
    assert done.returncode != 0
    assert "KeyError: 'mine'" in done.stderr


@scenario([2])
def _fixed(comm, *_):
    knobs = {"batch_size": [5], "delay_send": [False], "launch_size": [9], "mode": [("a", 1)]}
    with Tuner(comm=comm, knobs=knobs if comm.rank == 0 else None) as tuner:
        assert tuner.choose(Workload(1, 1)) == Settings(5, False, 9, {"mode": ("a", 1)})


def test_knobs_with_one_value_each_give_that_setting(played):
    assert played(_fixed, 2) == ("", [])


def test_off_returns_the_baseline_and_still_logs(model, log, monkeypatch):
    monkeypatch.setenv("INSITU_TUNE", "off")
    with Tuner(model, log=log) as tuner, tuner.cycle(USUAL) as settings:
        assert settings == Settings()
    assert [record["reason"] for record in read_cycle_log(log)] == ["off"]


def test_equal_settings_under_noise_are_left_for_the_default_whatever_the_model_says(model):
    draw, reasons = random.Random(0), []
    with Tuner(model) as tuner:
        for _ in range(200):
            tuner.choose(USUAL)
            reasons.append(tuner.decision.reason)
            tuner.record(draw.lognormvariate(0, 0.1))
    assert reasons[0] == "model"
    assert reasons[100:].count("no_evidence") >= 85


def test_noisy_timings_of_equal_settings_do_not_move_it(tmp_path):
    with Tuner(peaked_model(tmp_path / "flat.onnx", gain=1.0), learn=False) as tuner:
        for cycle in range(100):
            assert tuner.choose(USUAL) == Settings()
            tuner.record(1 + 0.1 * (-1) ** cycle)


def test_the_logger_hears_of_the_choice_first_and_of_caveats_once(model, caplog):
    caplog.set_level(logging.INFO, "insitu_tune")
    with Tuner(model, kernel="cuda") as tuner:
        for count in range(3):
            with tuner.cycle(Workload(10**9 + count, 100)):
                assert caplog.messages[-1].startswith(f"cycle {count}: batch size all")
    warnings = [r.message for r in caplog.records if r.levelno == logging.WARNING]
    assert len(warnings) == 2
    assert "'cuda'" in warnings[0]
    assert "outside the range" in warnings[1]


@pytest.mark.parametrize("learn", [True, False])
def test_slight_work_and_a_near_rank_count_are_logged_without_a_warning(tmp_path, caplog, learn):
    with Tuner(log=tmp_path / "log", learn=learn) as tuner:
        for workload in (Workload(3, 100), USUAL, Workload(3, 10**8)):
            assert not caplog.messages
            with tuner.cycle(workload):
                pass
    (warning,) = caplog.messages
    slight, usual, long = (record["caveat"] for record in read_cycle_log(tmp_path / "log"))
    assert usual.startswith("the model saw only runs on 2 to 4,096 ranks, not on 1,")
    assert ("outside the range" in slight, "outside the range" in long) == (True, True)
    assert warning.endswith(long)


def test_calls_out_of_order_are_refused():
    tuner = Tuner(None)
    with pytest.raises(InputError, match="must follow choose"):
        tuner.record(1.0)
    tuner.close()
    tuner.close()
    with pytest.raises(InputError, match="closed"):
        tuner.choose(USUAL)


def test_one_step_is_never_cut_into_batches():
    with Tuner() as tuner:
        for _ in range(20):
            assert tuner.choose(Workload(1_000, 1)).batch_size is None
            tuner.record(1.0)


@scenario([2])
def _nests(comm, log, _):
    inner, knobs = replace(USUAL, name="inner"), {"batch_size": [None, 100]}
    with Tuner(None, comm=comm, log=log, knobs=knobs) as tuner:
        for _ in range(20):
            with tuner.cycle(USUAL) as outer:
                tuner.add_work(1)
                settings = tuner.choose(inner)
                tuner.record(2.0 if settings.batch_size else 1.0, work=10)
                tuner.record(0.5 if outer.batch_size else 1.0)
        with tuner.cycle(USUAL):
            with suppress(KeyError), tuner.cycle(inner):
                if comm.rank == 1:
                    raise KeyError
            tuner.choose(inner)  # and never recorded


def test_a_cycle_inside_another_is_logged_and_learned_apart(played):
    *usual, first, second, outer = played(_nests, 2)[1]
    turns = [(r["name"], r["work"], r["failed"]) for r in usual]
    assert turns == [("inner", 20, False), ("lines", 2, False)] * 20
    assert [r["reason"] for r in usual[-2:]] == ["no_evidence", "learned"]
    ends = [(r["cycle"], r["failed"]) for r in (first, second, outer)]
    assert ends == [(41, True), (42, True), (40, False)]


@pytest.mark.parametrize("best", [math.inf, np.float32("inf"), (1, -math.inf), (b"raw", 1)])
def test_knob_values_that_json_cannot_hold_are_logged_and_resumed(log, best, caplog):
    for count in (30, 1):
        with Tuner(None, log=log, knobs={"limit": [1.5, best]}) as tuner:
            for _ in range(count):
                limit = tuner.choose(USUAL).extra["limit"]
                tuner.record(1.0 if limit == 1.5 else 0.5)
    assert (limit, tuner.decision.reason, caplog.text) == (best, "resumed", "")
    assert len(list(read_cycle_log(log))) == 31


@scenario([2])
def _learns_and_restarts(comm, log, _):
    knobs = {"batch_size": [None, 10, 100], "threads": [1, 2, 4, 8], "mode": ["a", ("b", 1)]}
    best = Settings(100, extra={"threads": 4, "mode": ("b", 1)})

    def seconds(settings):
        threads, mode = settings.extra.values()
        own = (1 / threads + threads / 16) * (0.8 if settings.batch_size == 100 else 1)
        return own * (1 if mode == "a" else 0.8) * (0.1 if comm.rank == 0 else 1)

    with Tuner(None, comm=comm, log=log, knobs=knobs) as tuner:
        for _ in range(150):
            settings = tuner.choose(USUAL)
            assert comm.allgather(settings) == [settings] * comm.size
            tuner.record(seconds(settings))
    if comm.rank == 0:
        assert "Tuning saved" in str(tuner.summary())
        with log.open("a") as file:
            file.write('{"format": 1, "cycle": 150, "run_')
    else:
        assert tuner.summary() is None
    with Tuner(None, comm=comm, log=log, knobs=knobs) as tuner, tuner.cycle(USUAL) as settings:
        assert settings == best


def test_it_learns_the_slowest_ranks_best_and_a_restart_resumes(played):
    stderr, records = played(_learns_and_restarts, 2)
    assert (stderr, records[-1]["reason"]) == ("", "resumed")


def test_a_damaged_log_is_resumed_from_with_one_warning(log, caplog):
    log.write_bytes(b"junk\n" + (FIXTURES / "cycles-1.jsonl").read_bytes() + b'{"format": 1}\n')
    with Tuner(None, log=log, strict=True) as tuner, tuner.cycle(USUAL) as settings:
        assert settings == Settings()
    assert len(caplog.records) == 1
    assert "line 1" in caplog.text


def test_a_switch_that_is_not_on_or_off_gets_a_warning(monkeypatch, caplog):
    for value, warnings in (("On", 0), ("0", 1)):
        monkeypatch.setenv("INSITU_TUNE", value)
        Tuner(None).close()
        assert caplog.text.count("INSITU_TUNE=0 is ignored") == len(caplog.records) == warnings

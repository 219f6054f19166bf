"""Signals, kills and a full disk, on real jobs; and a tuner that is made again and again."""

import gc
import os
import resource
import signal
import sys
import time
from contextlib import suppress

import pytest

from insitu_tune import Tuner, Workload
from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.runtime.learning.learner import Learner
from tests.support.jobs import TIME_OUT, launcher, on_ranks, started

pytestmark = pytest.mark.mpi

USUAL = Workload(10_000, 1_000, "region")

# A plain script: `python -m mpi4py` would end a job that hangs, and so hide it.
_UNTIL_STOPPED = """
import os, sys, time
from pathlib import Path
from mpi4py import MPI
from insitu_tune import Tuner, Workload

folder, rank = Path(sys.argv[1]), MPI.COMM_WORLD.rank
late_rank, _, late_place = sys.argv[2].partition(" ")

def stall(place):
    if cycle == 100 and place == late_place:
        (folder / f"{os.getpid()}.pid").touch()
        time.sleep(600 * (str(rank) == late_rank))

with Tuner(None, log=folder / "cycles.jsonl", strict=True) as tuner:
    for cycle in range(10**9):
        stall("between cycles")
        settings = tuner.choose(Workload(10_000, 1_000, "region"))
        stall("in a cycle")
        tuner.record(0.5 if settings.batch_size else 1.0)
"""


@pytest.mark.parametrize(
    ("ending", "late", "unfinished"),
    [
        (signal.SIGINT, "1 between cycles", 0),
        (signal.SIGINT, "0 between cycles", 0),
        (signal.SIGINT, "1 in a cycle", 1),
        (signal.SIGTERM, "1 between cycles", 0),
        (signal.SIGKILL, "1 in a cycle", 0),
    ],
)
def test_a_signal_ends_the_job_and_a_restart_has_every_cycle(tmp_path, ending, late, unfinished):
    with started([*launcher(2), sys.executable, "-c", _UNTIL_STOPPED, tmp_path, late]) as job:
        while len(pids := [int(path.stem) for path in tmp_path.glob("*.pid")]) < 2:
            assert job.poll() is None, job.communicate()
            time.sleep(0.01)
        time.sleep(0.1)  # for the rank that is not late to reach its wait
        # As a terminal or a scheduler does. Launchers differ in what they pass on.
        for pid in pids:
            with suppress(ProcessLookupError):  # the launcher may have been quicker
                os.kill(pid, ending)
        job.communicate(timeout=TIME_OUT)
    log = tmp_path / "cycles.jsonl"
    failures = [record["failed"] for record in read_cycle_log(log)]
    assert failures == [False] * 100 + [True] * unfinished
    assert log.read_text().count("\n") == len(failures)
    assert log.read_text().endswith("}\n")

    learned = {r["batch_size"] for r in read_cycle_log(log) if r["reason"] == "learned"} - {None}
    # The job had two ranks, and what it learned holds only for as many.
    log.write_text(log.read_text().replace('"ranks": 2', '"ranks": 1'))
    with Tuner(None, log=log) as tuner:
        assert tuner.choose(USUAL).batch_size in learned
        assert tuner.decision.reason == "resumed"


def test_an_interrupt_while_it_learns_does_not_cost_the_cycle_its_line(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(Learner, "observe", interrupt)
    with Tuner(None, log=(log := tmp_path / "cycles.jsonl")) as tuner:
        tuner.choose(USUAL)
        with pytest.raises(KeyboardInterrupt):
            tuner.record(2.0)
    assert [record["seconds"] for record in read_cycle_log(log)] == [2.0]


def _fills_the_disk(comm, log):
    def cycles(count, room):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, most))
        for _ in range(count):
            with tuner.cycle(USUAL):
                pass
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        if comm.rank == 0:
            assert log.read_text().endswith("}\n")
            logged.append(len(list(read_cycle_log(log))))

    most, logged = resource.getrlimit(resource.RLIMIT_FSIZE)[1], []
    with Tuner(None, comm=comm, log=log) as tuner:
        cycles(20, room=3_000)
        cycles(1, room=most)
        cycles(9, room=3_000)
    if comm.rank == 0:
        assert 0 < logged[0] < 10
        assert logged[1:] == [21, 21]


def test_a_full_disk_tears_no_line_and_loses_none_once_there_is_room(tmp_path):
    done = on_ranks(2, _fills_the_disk, log := tmp_path / "cycles.jsonl")
    assert done.stderr.count("\n") == 1
    assert "cannot write the cycle log" in done.stderr
    assert [record["cycle"] for record in read_cycle_log(log)] == [*range(30)]


def _opens_and_closes(comm, log, total):
    def tuners(count):
        for number in range(count):
            tuner = Tuner(None, comm=comm, log=log, learn=False, strict=number % 2)
            with suppress(KeyError), tuner, tuner.cycle(USUAL):
                if number % 5 == comm.rank:
                    raise KeyError
        gc.collect()
        return len(os.listdir("/proc/self/fd")), len(gc.get_objects())

    (descriptors, objects), after = tuners(50), tuners(total)
    assert after[0] == descriptors
    assert after[1] < objects + 100


# MPICH has 2,048 communicators.
@pytest.mark.parametrize("count", [200, pytest.param(2_100, marks=pytest.mark.slow)])
def test_many_tuners_exhaust_nothing(tmp_path, count):
    assert on_ranks(2, _opens_and_closes, log := tmp_path / "cycles.jsonl", count).stderr == ""
    assert len(list(read_cycle_log(log))) == 50 + count

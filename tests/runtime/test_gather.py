"""The tree that collects the ranks' times, on real jobs, with a failure in each of its positions.

With a radix of 2, eight ranks have every kind of position: 0 collects from 1, 2 and 4; 2 from 3;
4 from 5 and 6; and 6 from 7.
"""

import atexit
import itertools
import random
import signal
import time
from contextlib import suppress

import pytest

from insitu_tune import LogError, Tuner, Workload
from insitu_tune.runtime import broadcast
from insitu_tune.runtime.broadcast import CycleTime, Ending, TunerComm, tree_position
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.runtime.test_tuner import wait_for
from tests.support.jobs import on_ranks

USUAL = Workload(10_000, 1_000, "region")


def _subtree(rank, size):
    children = tree_position(rank, size)[1]
    assert all(tree_position(child, size)[0] == rank for child in children)
    return [rank, *(below for child in children for below in _subtree(child, size))]


@pytest.mark.parametrize("size", [1, 2, 16, 17, 18, 256, 257, 274, 4_097, 10_000])
def test_the_tree_has_each_rank_once_and_in_order(size):
    assert tree_position(0, size)[0] is None
    assert _subtree(0, size) == [*range(size)]
    assert max(len(tree_position(rank, size)[1]) for rank in range(size)) <= 47


def _plainly(figures):
    times, amounts, waits, endings = zip(*figures, strict=True)
    work = sum(filter(None, amounts)) if set(amounts) != {None} else None
    if Ending.FAILED in endings:
        return CycleTime(None, work, failed=True)
    if Ending.CUT_OFF in endings:
        return CycleTime(max(times), 0.0, cut_off=True)
    if set(waits) == {None}:
        return CycleTime(max(times), work)
    waits = [min(wait or 0, seconds) for wait, seconds in zip(waits, times, strict=True)]
    busy = [seconds - wait for wait, seconds in zip(waits, times, strict=True)]
    return CycleTime(max(times), work, False, sum(waits) / len(waits), busy.index(max(busy)))


def _adds_up(comm):
    """Small whole numbers give ties, and sums that do not depend on their order."""
    tree, draw = TunerComm(comm), random.Random(0)

    def sometimes(rate, value):
        return value if draw.random() < rate else None

    for rates in itertools.product((0, 0.2, 1), (0, 0.2, 1), (0, 0, 0.1, 0.3)):
        figures = [
            (
                draw.randrange(4),
                sometimes(rates[0], draw.randrange(99)),
                sometimes(rates[1], draw.randrange(4)),
                Ending(sometimes(rates[2], draw.randrange(3)) or 0),
            )
            for _ in range(comm.size)
        ]
        expected = _plainly(figures) if comm.rank == 0 else CycleTime()
        assert tree.gather_time(*figures[comm.rank]) == expected
    tree.close()


def _raise_and_go_on(comm, log, groups):
    with Tuner(None, comm=comm, log=log) as tuner:
        for culprits in groups:
            with suppress(KeyError), tuner.cycle(USUAL):
                tuner.add_work(1)
                if comm.rank in culprits:
                    raise KeyError
            tuner.choose(USUAL)
            tuner.record(1 + comm.rank, work=1)
    if comm.rank == 0:
        expected = []
        for culprits in groups:
            collects = any(tree_position(rank, comm.size)[1] for rank in culprits)
            expected += [(None, None if collects else comm.size - len(culprits))]
            expected += [(comm.size, comm.size)]
        assert [(r["seconds"], r["work"]) for r in read_cycle_log(log)] == expected


def _raises_and_calls_mpi_no_more(comm, folder, culprit):
    with Tuner(None, comm=comm) as tuner:
        with suppress(KeyError), tuner.cycle(USUAL):
            if comm.rank == culprit:
                raise KeyError
            wait_for(folder / f"{culprit} is past {culprit}")
        (folder / f"{comm.rank} is past {culprit}").touch()
        for rank in range(comm.size):
            wait_for(folder / f"{rank} is past {culprit}")


def _is_interrupted_while_it_collects(comm, log, culprit):
    """Its last child is in the cycle until it has left."""
    flag, late = log.with_suffix(".left"), tree_position(culprit, comm.size)[1][-1]
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with Tuner(None, comm=comm, log=log) as tuner:
        tuner.choose(USUAL)
        if comm.rank == culprit:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            with pytest.raises(KeyboardInterrupt):
                tuner.record(1)
            flag.touch()
        else:
            if comm.rank == late:
                wait_for(flag)
            tuner.record(1)
        tuner.choose(USUAL)
        tuner.record(2 + comm.rank)
    if comm.rank == 0:
        assert [r["seconds"] for r in read_cycle_log(log)] == [None, 1 + comm.size]


def _raises_and_closes(comm, flag, culprit, exits=False):
    """The others are in the cycle until it has left, and still hear of rank 0's closing error."""

    def simulate():
        with Tuner(None, comm=comm, log=log, strict=True) as tuner, tuner.cycle(USUAL):
            if comm.rank == culprit:
                raise KeyError
            wait_for(flag)
            time.sleep(0.3 * exits)  # for the culprit to reach MPI_Finalize

    log = "/dev/full" if culprit else None  # a rank 0 that has raised keeps its own exception
    if comm.rank == culprit:
        with pytest.raises(KeyError):
            simulate()
        if exits:
            atexit.register(flag.touch)
        else:
            flag.touch()
    elif log:
        with pytest.raises(LogError, match="No space"):
            simulate()
    else:
        simulate()


def _every_check(comm, folder, radix, culprits, last):
    broadcast._RADIX = radix or broadcast._RADIX
    # A synchronous send cannot complete once its receiver has stopped calling MPI.
    buffered = last is not None
    for culprit in culprits if buffered else ():
        _raises_and_calls_mpi_no_more(comm, folder, culprit)
    _adds_up(comm)
    groups = [*itertools.combinations(culprits, 1), *itertools.combinations(culprits, 2), culprits]
    _raise_and_go_on(comm, folder / "goes on.jsonl", groups)
    for culprit in culprits:
        if tree_position(culprit, comm.size)[1]:
            _is_interrupted_while_it_collects(comm, folder / f"{culprit}.jsonl", culprit)
        _raises_and_closes(comm, folder / f"{culprit}.closed", culprit)
    if buffered:
        _raises_and_closes(comm, folder / "exited", last, exits=True)
    else:
        comm.Barrier()


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("ranks", "radix", "culprits", "exits"),
    [
        (8, 2, range(8), 4),
        pytest.param(8, 2, range(8), None, marks=pytest.mark.slow),
        pytest.param(19, None, (0, 1, 16, 18), 16, marks=pytest.mark.slow),
    ],
    ids=["buffered", "synchronous", "the usual radix"],
)
def test_the_figures_add_up_and_no_failure_strands_a_rank(tmp_path, ranks, radix, culprits, exits):
    synchronous = exits is None
    done = on_ranks(ranks, _every_check, tmp_path, radix, culprits, exits, synchronous=synchronous)
    assert done.stderr == ""
    assert synchronous or (tmp_path / "exited").exists()

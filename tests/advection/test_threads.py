"""The cpu kernel's threads: the same bits, and nothing left behind however a call ends."""

import _thread
import ctypes
import gc
import platform
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest

from insitu_tune import Settings
from insitu_tune.advection import Block, Domain, advect
from insitu_tune.advection.kernels.cpu import slices, workers
from insitu_tune.advection.records import PAGE
from insitu_tune.core.errors import AdvectionError, InputError, TimeLimitError
from insitu_tune.core.float_traps import traps_masked
from tests.support.flows import (
    along_x,
    assert_same,
    assert_same_paths,
    rotation,
    sampled,
    scattered,
    share,
    swirl,
)
from tests.support.jobs import on_ranks, run, succeeded

_CIRCLING = scattered(2000, (0.7, 0.2, 0), (1.3, 0.8, 1))
_PATIENCE = 60  # seconds


class Watch:
    """Counts the workers, and holds the calling thread's slices back until one has taken a slice.

    Attributes:
        in_worker: Called before each slice that a worker takes.
    """

    def __init__(self, patch):
        self.started, self._alive = 0, []
        self.in_worker = lambda: None
        self.has_helped, caller = threading.Event(), threading.get_ident()
        start, submit = _thread.start_new_thread, workers.Workers.submit

        def counted(function, arguments):
            self.started += 1
            self._alive.append(arguments[-1])
            return start(function, arguments)

        def watched(pool, work):
            def in_turn(scratch):
                if threading.get_ident() != caller:
                    self.has_helped.set()
                    self.in_worker()
                elif pool.started:
                    assert self.has_helped.wait(_PATIENCE)
                return work(scratch)

            return submit(pool, in_turn)

        patch.setattr(_thread, "start_new_thread", counted)
        patch.setattr(workers.Workers, "submit", watched)

    def assert_all_helped_and_ended(self):
        assert self.has_helped.is_set()
        assert not any(lock.locked() for lock in self._alive)


@pytest.fixture
def watch(monkeypatch):
    return Watch(monkeypatch)


@pytest.fixture(scope="module")
def circle():
    return Domain([sampled(rotation).block()])


def _assert_same_result(first, second):
    assert_same(first.local, second.local)
    assert_same_paths(first.paths, second.paths)
    assert first.counters.steps == second.counters.steps
    assert first.counters.launches == second.counters.launches


@pytest.mark.parametrize(
    ("count", "steps", "options"),
    [
        (4 * PAGE + 17, 12, {}),
        (3 * PAGE, 5, {"settings": Settings(1), "record_every": 2}),
        (2 * PAGE + 5, 30, {"settings": Settings(20, False, PAGE + 9), "record_every": 1}),
        (3000, 90, {"record_every": 7, "direction": "both"}),
        (3000, 90, {"until": sampled(rotation).cut((2, 2, 1))}),
        (101, 5000, {}),
    ],
)
def test_any_number_gives_the_same_bits_in_the_same_order(watch, count, steps, options):
    flow = swirl if steps < 100 else rotation
    call = Domain(sampled(flow).cut((2, 2, 1))), scattered(count), steps, 0.05
    expected = advect(*call, threads=1, **options)
    assert not watch.started
    for threads in (2, 7, 10**9):
        _assert_same_result(advect(*call, threads=threads, **options), expected)
    watch.assert_all_helped_and_ended()


def test_random_slices_give_the_same_bits(watch, monkeypatch):
    domain, chance = Domain(sampled(swirl).cut((2, 1, 2))), np.random.default_rng(0)
    monkeypatch.setattr("insitu_tune.advection.records.PAGE", 300)
    monkeypatch.setattr("insitu_tune.advection.kernels.cpu.kernel.PAGE", 300)
    monkeypatch.setattr("insitu_tune.advection.kernels.cpu.kernel.CpuKernel._joined_size", 75)
    for _ in range(40):
        for name in ("_SHARED_WORK", "_START_WORK", "_LEAST_SLICE_WORK", "_MOST_SLICE_WORK"):
            monkeypatch.setattr(slices, name, int(2 ** chance.uniform(0, 12)))
        count, steps, batch, size, every, threads = chance.integers(
            (1, 1, 0, 0, 0, 2), (2000, 60, 20, 20, 4, 9)
        ).tolist()
        options = {"settings": Settings(batch or None, True, 50 * size or None)}
        options["record_every"] = every or None
        call = domain, scattered(count), steps, 0.1
        found = advect(*call, threads=threads, **options)
        _assert_same_result(found, advect(*call, threads=1, **options))
    watch.assert_all_helped_and_ended()


def test_threads_start_only_for_work_that_repays_them(watch, circle):
    advect(circle, _CIRCLING[:100], 100, 0.1, threads=7)
    advect(circle, _CIRCLING, 100, 0.1, threads=7, settings=Settings(10, launch_size=100))
    advect([sampled(along_x).block()], scattered(200), 10**9, 0.1, threads=7)
    assert watch.started == 0
    advect(circle, _CIRCLING, 500, 0.1, threads=3)
    assert watch.started == 2


def test_the_default_is_the_fair_share(watch, circle, monkeypatch):
    monkeypatch.setattr("insitu_tune.advection.call.fair_share", lambda comm: 2)
    advect(circle, _CIRCLING, 500, 0.1)
    assert watch.started == 1


@pytest.mark.parametrize("kernel", ["viskores"], indirect=True)
def test_the_viskores_kernel_stays_on_the_calling_thread(watch, kernel):
    blocks = sampled(swirl).cut((10, 5, 5))
    advect(blocks, scattered(2 * PAGE), 3, 0.3, kernel=kernel, threads=4)
    assert watch.started == 0


@pytest.mark.parametrize("threads", [0, -1, 1.5, "two", True])
def test_a_bad_number_is_refused(circle, threads):
    with pytest.raises(InputError, match="threads"):
        advect(circle, _CIRCLING, 1, 0.1, threads=threads)


def _fail():
    raise MemoryError("no room")


def test_a_workers_error_ends_the_call(watch, circle):
    watch.in_worker = _fail
    with pytest.raises(AdvectionError, match="MemoryError: no room"):
        advect(circle, _CIRCLING, 10**9, 0.1, threads=3)
    watch.assert_all_helped_and_ended()


def test_a_time_limit_drops_the_pages_that_were_begun_ahead(watch, circle, monkeypatch):
    monkeypatch.setattr("insitu_tune.advection.kernels.cpu.kernel._SHORTEST_CHUNK", 16)
    monkeypatch.setattr("insitu_tune.advection.kernels.cpu.kernel._CHUNK_WORK", 16 * PAGE)
    monkeypatch.setattr(
        "insitu_tune.advection.parallel.pod.perf_counter",
        lambda: time.perf_counter() + 10**6 * watch.has_helped.is_set(),
    )
    with pytest.raises(TimeLimitError):
        advect(circle, np.tile(_CIRCLING, (40, 1)), 10**9, 0.1, threads=3, time_limit=10**5)
    watch.assert_all_helped_and_ended()


def test_ctrl_c_waits_for_the_workers_even_if_it_is_pressed_again(watch, circle, monkeypatch):
    main, close, is_closing = threading.get_ident(), workers.Workers.close, threading.Event()
    heard, ended = threading.Semaphore(0), []

    def interrupt(*_):
        if not is_closing.is_set() or sys._getframe(1).f_code is close.__code__:
            heard.release()
            raise KeyboardInterrupt

    def press():
        signal.pthread_kill(main, signal.SIGUSR1)

    def press_twice():
        watch.in_worker = lambda: None
        press()
        assert heard.acquire(timeout=_PATIENCE)
        assert is_closing.wait(_PATIENCE)
        while not heard.acquire(timeout=0.01):
            press()
        time.sleep(0.02)
        ended.append(True)

    watch.in_worker = press_twice
    monkeypatch.setattr(workers.Workers, "close", lambda pool: is_closing.set() or close(pool))
    theirs = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            advect(circle, _CIRCLING, 10**9, 0.1, threads=2)
    finally:
        signal.signal(signal.SIGUSR1, theirs)
    assert ended
    watch.assert_all_helped_and_ended()


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_call_goes_on_without_threads_that_cannot_start(circle, monkeypatch, allowed):
    start, tries, notes = _thread.start_new_thread, [], []

    def limited(*arguments):
        tries.append(None)
        if len(tries) > allowed:
            raise RuntimeError("can't start new thread")
        return start(*arguments)

    monkeypatch.setattr(_thread, "start_new_thread", limited)
    monkeypatch.setattr(workers, "note_once", notes.append)
    call, settings = (circle, _CIRCLING, 300, 0.1), Settings(100)
    found = advect(*call, threads=4, settings=settings)
    _assert_same_result(found, advect(*call, threads=1, settings=settings))
    assert len(tries) == allowed + 1
    assert len(notes) == 1
    assert "fewer threads" in notes[0]


def test_a_thread_that_dies_before_it_begins_does_not_hang_the_call(circle, monkeypatch):
    monkeypatch.setattr(_thread, "start_new_thread", lambda *arguments: 0)
    monkeypatch.setattr(workers, "_START_SECONDS", 0.01)
    assert advect(circle, _CIRCLING, 100, 0.1, threads=3).counters.steps == 200_000


def test_the_hosts_array_is_let_go_at_once(watch):
    velocity = sampled(rotation).velocity
    gc.disable()
    try:
        advect([Block(velocity, spacing=0.1)], _CIRCLING, 100, 0.1, threads=3, record_every=9)
        reference, velocity = weakref.ref(velocity), None
        assert reference() is None
    finally:
        gc.enable()
    watch.assert_all_helped_and_ended()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets the bits of x86's MXCSR")
@pytest.mark.parametrize("bits", [0x8040, 0x4000], ids=["flush to zero", "round up"])
def test_workers_have_the_callers_floating_point_modes(watch, bits):
    velocity = sampled(swirl).velocity * (1e-3, 1e-3, 0) + (0, 0, 1e-310)
    call = Domain([Block(velocity, spacing=0.1)]), _CIRCLING * (1, 1, 0), 50, 0.1
    plain, libm = advect(*call, threads=3), ctypes.CDLL(None)
    watch.has_helped.clear()
    with traps_masked():  # which restores the modes
        libm.fegetenv(modes := (ctypes.c_uint32 * 8)())
        modes[7] |= bits
        libm.fesetenv(modes)
        one, several = advect(*call, threads=1), advect(*call, threads=3)
    assert not np.array_equal(one.local.positions, plain.local.positions)
    _assert_same_result(several, one)
    watch.assert_all_helped_and_ended()


_FORK_AND_EXIT = """
import atexit, os, time
from insitu_tune.advection import Domain, advect
from tests.support.flows import rotation, sampled, scattered

def steps():
    return advect(domain, seeds, 100, 0.1, threads=3).counters.steps

domain, seeds = Domain([sampled(rotation).block()]), scattered(2000, (0.7, 0.2, 0), (1.3, 0.8, 1))
threads = len(os.listdir("/proc/self/task"))
print(steps())
while len(os.listdir("/proc/self/task")) > threads:
    time.sleep(0.001)
if not (child := os.fork()):
    os._exit(steps() != 200_000)
print(os.waitpid(child, 0)[1])
atexit.register(lambda: print(steps()))
"""


def test_no_thread_is_left_and_calls_work_after_a_fork_and_at_exit():
    done = succeeded(run([sys.executable, "-c", _FORK_AND_EXIT]))
    assert done.stdout.split() == ["200000", "0", "200000"]


def _ranks_with_their_own_numbers(comm):
    domain = Domain(share(sampled(rotation).cut((2, 1, 1)), comm), comm=comm)
    call, watch = (domain, np.tile(_CIRCLING, (20, 1)), 40, 0.1), Watch(pytest.MonkeyPatch())
    expected = advect(*call, threads=1, record_every=9)
    found = advect(*call, threads=2 + comm.rank, record_every=9)
    assert_same(found.gather(), expected.gather())
    assert_same_paths(found.paths, expected.paths)
    watch.assert_all_helped_and_ended()
    watch.has_helped.clear()
    if comm.rank == 1:
        watch.in_worker = _fail
    with pytest.raises(AdvectionError, match="rank 1: MemoryError: no room"):
        advect(domain, call[1], 10**9, 0.1, threads=3)
    assert not domain.channel.Iprobe()


@pytest.mark.mpi
def test_ranks_may_differ_and_a_workers_error_raises_on_all():
    on_ranks(2, _ranks_with_their_own_numbers, env={"MPI4PY_RC_THREAD_LEVEL": "funneled"})


def _balanced_on_threads(comm):
    domain = Domain(share(sampled(rotation).cut((1, 1, 2)), comm), comm=comm)
    call = domain, np.tile(_CIRCLING * (1, 1, 0.4), (10, 1)), 200, 0.1  # all on one rank
    expected, watch = advect(*call, threads=1, record_every=50), Watch(pytest.MonkeyPatch())
    found = advect(*call, threads=3, record_every=50, settings=Settings(balance=True))
    assert found.counters.copied_bytes
    assert_same(found.gather(), expected.gather())
    assert_same_paths(found.paths, expected.paths)
    watch.assert_all_helped_and_ended()


@pytest.mark.mpi
def test_threads_step_in_the_copies_that_balance_makes():
    on_ranks(2, _balanced_on_threads)

"""Hooks and tuners in threads, and the communicators that keep them apart."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from mpi4py import MPI

from insitu_tune import InputError, Tuner, Workload
from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook
from tests.support.flows import sampled, share
from tests.support.jobs import ROOT, on_ranks

SPEEDS = {"slow": 1.0, "fast": 1.5}


def _hook(comm, name):
    options = {"seeds": [[0.1, 0.5, 0.5]], "steps": 10, "step_size": 0.1, "model": None}
    return AdvectionHook(comm=comm, name=name, **options)


def _advect(comm, name, hook):
    """The two names differ in their flow and in their count of cycles."""
    blocks = share(sampled(lambda x, y, z: (SPEEDS[name], 0, 0)).cut((4, 1, 1)), comm)
    with hook:
        results = [hook(blocks) for _ in range(int(4 * SPEEDS[name]))]
    for result in results:
        if (ends := result.gather()) is not None:
            assert ends.positions[0, 0] == pytest.approx(0.1 + SPEEDS[name])


def _tuner(comm, name):
    return Tuner(None, comm=comm, knobs={"speed": [SPEEDS[name]]}, strict=True)


def _tune(comm, name, tuner):
    with tuner:
        for _ in range(int(4 * SPEEDS[name])):
            with tuner.cycle(Workload(1, 1)) as settings:
                assert settings.extra["speed"] == SPEEDS[name]


def _in_threads(work, first, names=None):
    """Run `work(name)` in a thread each, `first` well ahead. Return each name's refusal or None."""
    outcomes, all_started, first_done = {}, threading.Barrier(2), threading.Event()

    def run(name):
        all_started.wait()
        if name != first:
            first_done.wait(0.2)
        try:
            outcomes[name] = work(name)
        except InputError as error:
            outcomes[name] = str(error)
        first_done.set()

    labels = zip(SPEEDS, names or SPEEDS, strict=True)
    threads = [threading.Thread(target=run, args=[name], name=label) for name, label in labels]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert outcomes.keys() == SPEEDS.keys()
    return [outcomes[name] for name in SPEEDS]


def _two_threads(world):
    is_multiple = MPI.Query_thread() == MPI.THREAD_MULTIPLE
    threading.Thread(target=threading.Event().wait, daemon=True).start()  # as a logger has
    crossed = list(SPEEDS)[world.rank]
    for make, use in ((_hook, _advect), (_tuner, _tune)):

        def made_before(comm, made, name, use=use):
            use(comm, name, made[name])

        def made_inside(comm, name, make=make, use=use):
            use(comm, name, make(comm, name))

        for first in ("slow", crossed):
            comm = world.Dup()
            made = {name: make(comm, name) for name in SPEEDS}
            outcomes = _in_threads(partial(made_before, comm, made), first)
            if is_multiple:
                assert outcomes == [None, None]
            else:
                assert all("without MPI_THREAD_MULTIPLE" in each for each in outcomes)

        alone = make(comm := world.Dup(), "slow")
        with ThreadPoolExecutor(1) as worker:  # one may be handed over at any level
            worker.submit(use, comm, "slow", alone).result()

        slow, fast = _in_threads(partial(made_inside, world.Dup()), "slow")
        if slow is None:  # unless a loaded machine has crossed them
            assert fast is None if is_multiple else "without MPI_THREAD_MULTIPLE" in fast
        for names in (None, ["worker", "worker"]):
            outcomes = _in_threads(partial(made_inside, world.Dup()), crossed, names)
            assert len(set(world.allgather(tuple(map(bool, outcomes))))) == 1
            assert all("thread" in each for each in outcomes if each)

        with ThreadPoolExecutor(1, f"the only worker of rank {world.rank}") as worker:
            worker.submit(made_inside, world.Dup(), "fast").result()
            with pytest.raises(InputError, match="different arguments"):
                worker.submit(made_inside, world.Dup(), crossed).result()


@pytest.mark.mpi
@pytest.mark.parametrize("level", ["multiple", "serialized", "funneled"])
def test_two_threads_work_or_are_refused_on_every_rank(level):
    assert on_ranks(2, _two_threads, env={"MPI4PY_RC_THREAD_LEVEL": level}).stderr == ""


def test_no_reduction_holds_the_gil_while_it_waits():
    """mpi4py's lower-case ones do. The test above hangs on them, but only now and then."""
    sources = {path: path.read_text() for path in (ROOT / "insitu_tune").rglob("*.py")}
    reduction = re.compile(r"(comm|channel|node|world)\.(allreduce|reduce|exscan|scan)\(")
    assert ROOT / "insitu_tune/core/collective.py" in sources
    assert [path for path, text in sources.items() if reduction.search(text)] == []


class _Counted(MPI.Intracomm):
    """Its duplicates are of this class too."""

    alive = 0

    def Dup(self, info=None):
        _Counted.alive += 1
        return super().Dup(info)

    def Free(self):
        _Counted.alive -= 1
        super().Free()


def test_results_outlive_their_hooks_and_communicators_do_not_pile_up():
    comm, block = _Counted(MPI.COMM_SELF).Dup(), Block(sampled(lambda *_: (1, 0, 0)).velocity)

    def result():
        with _hook(comm, "slow") as hook:
            return hook(block)

    for _ in range(5):
        result()
        with pytest.raises(InputError, match="no option"):
            AdvectionHook(comm=comm, colour="red")
    assert _Counted.alive == 3  # `comm`, a hook's duplicate and the engine's of that
    results = [result() for _ in range(40)]
    assert _Counted.alive == 1 + 2 * 16
    assert [each.gather().positions[0, 0] for each in results] == pytest.approx([1.1] * 40)
    comm.Free()
    assert _Counted.alive == 0


def test_a_closed_hook_says_so():
    with _hook(None, "slow") as hook:
        pass
    hook.close()
    with pytest.raises(InputError, match="the hook is closed"):
        hook.call_or_skip(None)

"""The tuner: rank 0 chooses settings, every rank runs with them, and the cycle is logged."""

import functools
import math
import os
import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Self, SupportsFloat, TypeVar

from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import Intracomm, or_world, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.launcher_env import split_job
from insitu_tune.core.notices import warn
from insitu_tune.core.settings import Settings
from insitu_tune.core.threads import one_thread_at_a_time
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.broadcast import CycleTime, Ending, TunerComm
from insitu_tune.runtime.controller import Controller, PendingCycle
from insitu_tune.runtime.cycle_log.call_timer import CallNotes
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.savings import Summary
from insitu_tune.runtime.surrogate.oracle import Decision, as_variant

Returned = TypeVar("Returned")
_FAILED = CycleTime(failed=True)


@dataclass(eq=False, slots=True)
class _OpenCycle:
    pending: PendingCycle | None  # on rank 0
    in_block: bool  # a `with` block will end it, so a later cycle lies inside it
    work: float | None = None
    idle: float | None = None
    ending: Ending = Ending.FINISHED


class Tuner:
    """Chooses the settings of each advection call, the same on every rank.

    The constructor, `choose`, `record`, `cycle` and `close` are collective. Only rank 0's
    arguments and workloads are used. If the model or the log fails, the tuner warns and goes on.

    Args:
        model: "default" (shipped), the path of an exported model or a lookup table, or None.
        comm: The ranks that take part. Default: the world.
        log: A file to which rank 0 appends a JSON line each cycle. Learning resumes from it.
        oracle: "I", or "II", which also rejects a batch size not under the step count.
        learn: Correct the model with measured cycles. If false, only follow the oracle.
        knobs: The values that may be returned, as in `{"batch_size": [None, 16, 128]}`.
            Default: any batch size and delay send. For our engine, give `ENGINE_KNOBS`.
        kernel: Labels what is being tuned; it is logged, and compared with the model's.
        seed: For the random choices of learning; the oracle makes none.
        strict: Raise a failure of the model or the log on every rank, rather than warn.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = "default",
        *,
        comm: Intracomm | None = None,
        log: str | os.PathLike[str] | None = None,
        oracle: str = "II",
        learn: bool = True,
        knobs: Mapping[str, Iterable[Hashable]] | None = None,
        kernel: str | None = None,
        seed: int = 0,
        strict: bool = False,
    ) -> None:
        if comm is None and (cause := split_job(or_world(None))):
            warn(cause)
        comm = or_world(comm)
        arguments: dict[str, object] = {"model": model, "log": log, "oracle": oracle, "seed": seed}
        arguments |= {"learn": learn, "knobs": knobs, "kernel": kernel, "strict": strict}
        with one_thread_at_a_time(comm, arguments) as self._threads:
            with together(comm):
                variant, learn = as_variant(oracle), bool(learn)
                seed = as_count(seed, "seed")
                agreed = pickle.dumps((Knobs(knobs), bool(strict)))
            self._knobs: Knobs
            self._knobs, self._strict = pickle.loads(comm.bcast(agreed))
            self._comm = TunerComm(comm)
            self._threads.users.add(self)
        self._controller: Controller | None = None
        self._open: list[_OpenCycle] = []  # the innermost is last
        self._warned = self._raised = self._closed = False
        if self._comm.is_root:
            self._controller = Controller(
                self._knobs, model, log, variant, learn, comm.size, kernel, seed, self._strict
            )
        try:
            self._broadcast(self._knobs.baseline)
        except BaseException:
            self.close()
            raise

    @property
    def decision(self) -> Decision | None:
        """On rank 0, the latest settings with their reason and predicted speedup."""
        latest = self._controller.latest.decision if self._controller else None
        return latest and latest._replace(reason=str(latest.reason))

    @property
    def may_balance(self) -> bool:
        """Whether the knobs allow `balance`. It is the same on every rank."""
        return True in self._knobs.values("balance")

    def choose(self, workload: Workload) -> Settings:
        """Start a cycle: return its settings, on all ranks at once. End it with `record`."""
        return self._choose(workload, in_block=False)

    def add_work(self, work: SupportsFloat) -> None:
        """Add to this rank's share of the cycle's work, such as the steps that it took."""
        if (amount := _amount(work)) is None:
            self._fail_cycle("work", work)
        elif self._open:
            self._open[-1].work = (self._open[-1].work or 0.0) + amount

    def add_idle(self, seconds: SupportsFloat) -> None:
        """Add to the part of the cycle's time in which this rank waited for others."""
        if (amount := _amount(seconds)) is None:
            self._fail_cycle("idle time", seconds)
        elif self._open:
            self._open[-1].idle = (self._open[-1].idle or 0.0) + amount

    def cut_off(self) -> None:
        """Say that a time limit stopped the cycle. Its time is logged, and its settings avoided."""
        if self._open:
            self._open[-1].ending = max(self._open[-1].ending, Ending.CUT_OFF)

    def record(
        self,
        seconds: SupportsFloat,
        work: SupportsFloat | None = None,
        *,
        idle: SupportsFloat | None = None,
    ) -> None:
        """End the cycle with this rank's time, and optionally its work and its waiting."""
        if not self._threads.is_owner:
            self._threads.check()
        if not self._open:
            raise InputError("record() must follow choose()")
        if (duration := _amount(seconds)) is None:
            self._fail_cycle("time", seconds)
        if work is not None:
            self.add_work(work)
        if idle is not None:
            self.add_idle(idle)
        cycle, time = self._open.pop(), _FAILED
        try:
            time = self._comm.gather_time(duration or 0.0, cycle.work, cycle.idle, cycle.ending)
        finally:  # even on Ctrl-C, the cycle gets its line
            if self._controller:
                self._controller.finish_cycle(time, cycle.pending)

    def cycle(self, workload: Workload) -> AbstractContextManager[Settings]:
        """Choose settings for the `with` block, time it and record it."""
        return self._cycle(workload)

    def wrap(
        self, workload: Workload | Callable[..., Workload]
    ) -> Callable[[Callable[..., Returned]], Callable[..., Returned]]:
        """Decorate a hook so that each call is a cycle, and receives `settings=`.

        `workload` may be a function of the hook's arguments. It is called on every rank.
        """

        def decorate(hook: Callable[..., Returned]) -> Callable[..., Returned]:
            @functools.wraps(hook)
            def tuned(*args: Any, **kwargs: Any) -> Returned:
                described: Workload | Exception
                try:
                    described = workload(*args, **kwargs) if callable(workload) else workload
                except Exception as error:  # the other ranks are waiting for settings
                    described = error
                with self._cycle(described) as settings:
                    return hook(*args, settings=settings, **kwargs)

            return tuned

        return decorate

    def whole_call(self, started: float | None = None) -> AbstractContextManager[CallNotes]:
        """Log the rest of a `with` block as the set-up and the output of the cycle inside it.

        The cycle's line is written when the block ends, with the notes that the block has set.
        `started` is a time of `perf_counter`, if the set-up began before the block.
        """
        controller = self._controller
        return controller.call_timer.call(started) if controller else nullcontext(CallNotes())

    def skip(self, reason: str) -> None:
        """Log that a cycle was left out, in place of `choose` and `record`."""
        if self._closed:
            raise InputError("the tuner is closed")
        if self._controller:
            self._controller.skip_cycle(str(reason))

    def summary(self) -> Summary | None:
        """On rank 0, how much time tuning has saved in this run. It needs no other rank."""
        return self._controller.savings.summary() if self._controller else None

    def close(self) -> None:
        """Close the log and free the communicator. Closing twice does nothing."""
        if self._closed:
            return
        self._closed = True
        error = None
        can_communicate = self._threads.allowed and not self._comm.finalized
        self._threads.users.discard(self)
        if can_communicate:
            self._abandon_cycles(keep=0)
        if self._controller:
            self._controller.close()
            error = self._controller.notices.take_error()
        if can_communicate:
            if self._strict:
                error = self._comm.share_closing_error(error, wait=not self._raised)
            self._comm.close()
        if error:
            raise error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._raised |= kind is not None
        self.close()

    @contextmanager
    def _cycle(self, workload: Workload | Exception) -> Iterator[Settings]:
        settings = self._choose(workload, in_block=True)
        own, outer = self._open[-1], len(self._open) - 1
        started = perf_counter()
        try:
            yield settings
        except BaseException:
            self._abandon_cycles(keep=outer)
            raise
        seconds = perf_counter() - started
        if own in self._open:  # unless the block has recorded it
            if own is not self._open[-1]:
                self._abandon_cycles(keep=outer + 1)
            self.record(seconds)

    def _choose(self, workload: Workload | Exception, in_block: bool) -> Settings:
        if not self._threads.is_owner:
            self._threads.check()
        if self._closed:
            raise InputError("the tuner is closed")
        if self._open and not self._open[-1].in_block:
            self._abandon_cycles(keep=len(self._open) - 1)
        controller = self._controller
        chosen = controller.decide(workload) if controller else self._knobs.baseline
        settings = self._broadcast(chosen)
        self._open.append(_OpenCycle(controller.latest if controller else None, in_block))
        self._raised = False
        return settings

    def _broadcast(self, settings: Settings) -> Settings:
        error = self._controller.notices.take_error() if self._controller else None
        return self._knobs.decode(self._comm.broadcast(self._knobs.encode(settings), error))

    def _fail_cycle(self, name: str, value: object) -> None:
        """Mark the cycle as failed. Raising on this rank alone would hang the others."""
        if not self._warned:
            warn(f"cannot record {value!r} as a cycle's {name}")
        self._warned = True
        if self._open:
            self._open[-1].ending = Ending.FAILED

    def _abandon_cycles(self, keep: int) -> None:
        """End as failed all open cycles but the outermost `keep`, waiting for no one."""
        while len(self._open) > keep:
            cycle, self._raised = self._open.pop(), True
            self._comm.report_failure()
            if self._controller:
                self._controller.finish_cycle(_FAILED, cycle.pending)


def _amount(value: Any) -> float | None:
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if 0 <= amount < math.inf else None

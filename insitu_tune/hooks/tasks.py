"""What the hook computes when it is due: through that cycle's field, or on from the last."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from insitu_tune.advection import Domain, Ftle, Result, Tracers, advect
from insitu_tune.advection.call import prepare
from insitu_tune.advection.integrate.parameters import steps_across
from insitu_tune.core.errors import InputError
from insitu_tune.core.workload import Workload
from insitu_tune.hooks.clock import Moment
from insitu_tune.hooks.leaps import TimeLeaps
from insitu_tune.hooks.options import Options
from insitu_tune.hooks.seeding import Seeding, seed
from insitu_tune.runtime.tuner import Tuner


class Made(NamedTuple):
    """A result, and the moment at which it belongs beside the flow."""

    result: Result | Ftle
    moment: Moment


class Task:
    """End points, streamlines or FTLE, in the frozen field of one cycle.

    Attributes:
        dues: The cycles that have been due, those that failed included. The hook counts them.
    """

    def __init__(self, options: Options, tuner: Tuner, warn: Callable[[str, str], None]) -> None:
        self._options, self._tuner, self._warn = options, tuner, warn
        self.has_advected = False
        self.dues = 0

    def run(self, domain: Domain, now: Moment) -> Made | None:
        options, (seeds, workload, lattice) = self._options, seed(self._options, domain)
        lines = partial(advect, direction=options.direction, record_every=options.record_every)
        call = partial(lines, domain, seeds, workload.steps, options.step_size or 0.0)
        result = self._tuned(call, workload, domain)
        if workload.particles and workload.steps and not result.counters.steps:
            self._warn_of_no_move(domain, now)
        return Made(lattice.ftle(result) if lattice else result, now)

    def start_again(self) -> None:
        """Drop any tracers."""

    def close(self) -> None:
        """Say if anything has been left unfinished."""

    def _tuned(self, call: Callable[..., Result], workload: Workload, domain: Domain) -> Result:
        options = self._options
        # Compiling is no part of the cycle's time.
        prepare(domain, options.kernel, unsteady=options.unsteady, paths=bool(options.record_every))
        with self._tuner.cycle(workload) as settings:
            result = call(settings=settings, kernel=options.kernel)
            self._tuner.add_work(result.local_counters.steps)
        self.has_advected = True
        return result

    def _warn_of_no_move(self, domain: Domain, now: Moment) -> None:
        low, high = (corner.tolist() for corner in domain.bounds)
        self._warn(
            "still", f"no particle moved in cycle {now.cycle}; the mesh spans {low} to {high}"
        )


class _Batch(NamedTuple):
    """The tracers that were released together."""

    tracers: Tracers
    seeding: Seeding
    released: Moment


class TracerTask(Task):
    """Pathlines or FTLE, from each cycle that is due to the next."""

    def __init__(self, options: Options, tuner: Tuner, warn: Callable[[str, str], None]) -> None:
        super().__init__(options, tuner, warn)
        self._batch: _Batch | None = None
        self._last = Moment(0, None)
        self._standstills = self._results = self._last_due = 0
        self._leaps = TimeLeaps(options.steps, options.step_size, warn)

    def run(self, domain: Domain, now: Moment) -> Made | None:
        # If this fails, the next cycle releases new tracers.
        batch, self._batch, last, self._last = self._batch, None, self._last, now
        intervals, self._last_due = self.dues - self._last_due, self.dues
        if batch is None or self._is_broken(batch.tracers, domain, last, now):
            del batch
            self._release(domain, now, 0.0)
            return None
        made = None
        if self._time_has_passed(last, now):
            made = self._advance(batch, domain, now, *self._stride(last, now, intervals))
        if made and self._options.window:
            time = batch.tracers.time
            del batch  # its copy of the field goes before the next is made
            self._release(domain, now, time)
        else:
            self._batch = batch
        self._results += made is not None
        return made

    def start_again(self) -> None:
        self._batch = None

    def close(self) -> None:
        if self._batch and not self._results:
            due = self._batch.released.cycle + (self._options.window or self._options.every)
            self._warn("nothing", f"the run ended before the first result, due in cycle {due}")
        self._batch = None

    def _release(self, domain: Domain, now: Moment, own_time: float) -> None:
        seeding = seed(self._options, domain)
        time = own_time if now.time is None else now.time
        tracers = Tracers(domain, seeding.seeds, time, record_every=self._options.record_every)
        self._batch = _Batch(tracers, seeding._replace(seeds=None), now)
        if seeding.workload.particles and not tracers.moving:
            self._warn_of_no_move(domain, now)

    def _advance(
        self, batch: _Batch, domain: Domain, now: Moment, steps: int, step_size: float
    ) -> Made | None:
        (tracers, (_, workload, lattice), released), window = batch, self._options.window
        workload = replace(
            workload, particles=tracers.moving, steps=steps, imbalance=tracers.imbalance
        )
        result = self._tuned(partial(tracers.advance, domain, steps, step_size), workload, domain)
        if workload.particles and not tracers.moving:
            self._warn("gone", f"by cycle {now.cycle} every tracer has left the mesh or met NaN")
        if window and now.cycle < released.cycle + window:
            return None
        if lattice:  # its points are where the tracers set out
            return Made(lattice.ftle(result), now._replace(time=released.time))
        return Made(tracers.result_with_paths(True) if self._options.record_every else result, now)

    def _is_broken(self, tracers: Tracers, domain: Domain, last: Moment, now: Moment) -> bool:
        if (now.time is None) != (last.time is None):
            cause = f"the simulation's time {'went missing' if now.time is None else 'appeared'}"
        elif now.cycle < last.cycle or (now.time or 0.0) < (last.time or 0.0):
            cause = "time went back"
        elif not tracers.fits(domain):
            cause = "the grid changed"
        else:
            return self._leaps.is_leap(last, now)
        self._warn(cause, f"{cause} in cycle {now.cycle}, so the tracers start again")
        return True

    def _time_has_passed(self, last: Moment, now: Moment) -> bool:
        """One standstill is usual, as after an initial dump."""
        self._standstills = (
            0 if now.time is None or now.time != last.time else self._standstills + 1
        )
        if self._standstills > 1:
            self._warn(
                "stuck", f"the simulation's time stays at {now.time:g}, and so do the tracers"
            )
        return not self._standstills

    def _stride(self, last: Moment, now: Moment, intervals: int) -> tuple[int, float]:
        """Return the steps since the last level, so many due cycles ago, and their size."""
        steps, step_size = (self._options.steps or 0) * intervals, self._options.step_size
        if now.time is not None and last.time is not None:
            interval = now.time - last.time
            steps = max(steps or 1, steps_across(interval, step_size) if step_size else 1)
            return steps, interval / steps
        if steps and step_size:
            return steps, step_size
        raise InputError(
            "the hook does not know the time between cycles: pass it the simulation's "
            "time, or give both steps and step_size"
        )

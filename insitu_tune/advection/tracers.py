"""Particles that live on from one time level to the next."""

import math
from collections.abc import Iterable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from insitu_tune.advection.analysis.path_recorder import Recording
from insitu_tune.advection.analysis.walls import warn_of_long_steps
from insitu_tune.advection.call import Call, compile_in_turn
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.mesh.block import Block
from insitu_tune.advection.mesh.domain import Domain, as_domain
from insitu_tune.advection.records import DONE
from insitu_tune.advection.results import Counters, Particles, Result
from insitu_tune.advection.seeds import Seeds, imbalance_of
from insitu_tune.core.collective import interrupt_ends_job, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import Settings


class Tracers:
    """Carries seeds through a changing field, a level at a time. All of it is collective.

    It keeps a copy of the last level, so the simulation may overwrite its arrays. Each tracer
    stays on the rank where it is.

    Args:
        level: The first time level.
        seeds: As for `advect`.
        time: The time of that level.
        record_every: Record paths, with every so many steps counted across the levels.

    Attributes:
        time: The time that they have reached.
        moving: How many are still going, in the whole job.
        imbalance: Of those, for a `Workload`.
    """

    def __init__(
        self,
        level: Domain | Iterable[Block],
        seeds: ArrayLike | Seeds | Particles | None,
        time: float = 0.0,
        *,
        record_every: int | None = None,
    ) -> None:
        def check() -> IntegrationParameters:
            if not (isinstance(time, Real) and math.isfinite(time)):
                raise InputError(f"time must be a finite number, not {time!r}")
            return IntegrationParameters.checked(0, 1.0, record_every)

        domain = as_domain(level)
        compile_in_turn(domain, "time levels")  # now, and not in a timed cycle
        self._channel, self._level = domain.channel, domain.copy()
        call = Call(self._level, seeds, check, None, "cpu", None)
        self._recording = Recording(domain, call.course.record_every)
        self._start_time = self.time = float(time)
        self._steps, self._timeline = 0, [(0, self.time)]
        self._obstacle = ""  # why they cannot go on
        self._ended: list[Particles] = []
        self._forgotten = 0  # how many of those had ended when the recording began
        self._settle(*call.run(1.0, self._recording))

    def fits(self, domain: Domain) -> bool:
        """Whether `domain` is on the grid of the last level, however it is cut."""
        return self._level.has_grid_of(domain)

    @interrupt_ends_job
    def advance(
        self,
        level: Domain | Iterable[Block],
        steps: int,
        step_size: float,
        *,
        interval: float | None = None,
        settings: Settings | None = None,
        kernel: str = "cpu",
    ) -> Result:
        """Go on to the next time level, as `advect` does with `until=level`. Return `result()`.

        Steps that fall short of an `interval` are the last that can be taken. So is an advance
        that fails; the results are then those from before it.
        """

        def check() -> IntegrationParameters:
            return IntegrationParameters.checked(steps, step_size, unsteady=True, interval=interval)

        if self._obstacle:
            raise InputError(f"these tracers cannot go on: {self._obstacle}")
        level = self._level.as_level(level)
        call = Call(self._level, self._going, check, settings, kernel, level)
        course, self._obstacle = call.course, "an advance has failed"
        with self._recording.undone_by_failure():
            self._settle(*call.run(course.step_sizes[0], self._recording, self._steps))
        self._steps += course.steps
        self.time += course.steps * course.step_sizes[0]
        if self._recording.every:
            self._timeline.append((self._steps, self.time))
        del call
        result = self.result()
        warn_of_long_steps([self._level, level], course.step_sizes[0], result.counters.steps)
        self._level = level  # the old copy goes first, so that two are never held
        self._level = level.copy()
        arrived = interval is None or math.isclose(course.steps * course.per_step, 1, rel_tol=1e-6)
        self._obstacle = "" if arrived else "they stopped between two time levels"
        return result

    def result(self) -> Result:
        """Where all the tracers are, ended ones too, with the counters of the last advance."""
        with together(self._channel):
            local = Particles.joined([*self._ended, self._going])
        span = {"start_time": self._start_time, "duration": self.time - self._start_time}
        return Result(local, self._counters, self._channel, frozen=False, **span)

    def result_with_paths(self, forget: bool = False) -> Result:
        """As `result`, with the paths so far. With `forget`, the next paths start from here."""
        recording = self._recording
        if not recording.every:
            raise InputError("no paths were recorded; give Tracers record_every=")
        with together(self._channel):
            ends = Particles.joined([*self._ended[self._forgotten :], self._going])
        paths = recording.stitch(ends, keep=not forget)
        with together(self._channel):
            steps, times = np.transpose(self._timeline)
            paths.times[:] = np.interp(paths.times, steps, times)
        if forget:
            recording.first_step, self._timeline = self._steps, self._timeline[-1:]
            self._ended = [Particles.joined(self._ended)] if self._ended else []
            self._forgotten = len(self._ended)
        result = self.result()
        result.paths = paths
        return result

    def _settle(self, arrived: Particles, counters: Counters) -> None:
        with together(self._channel):
            going = arrived.status_codes == DONE
            self._going, self._counters = arrived.take(going), counters
            if not going.all():
                self._ended.append(arrived.take(~going))
                recent = slice(self._forgotten, None)
                self._ended[recent] = [Particles.joined(self._ended[recent])]
        counts = self._channel.allgather(len(self._going))
        self.moving: int = sum(counts)
        self.imbalance = imbalance_of(counts)

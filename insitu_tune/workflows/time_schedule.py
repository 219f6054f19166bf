"""Which time levels of which files particles travel through, and in what steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from insitu_tune.advection.integrate.parameters import (
    ROUNDING,
    IntegrationParameters,
    checked_time,
    steps_across,
)
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.files.loading import LoadedField, load_field
from insitu_tune.files.time_levels import ALL_STEPS, TimeLevel, list_levels

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Leg(NamedTuple):
    """What `Tracers.advance` needs to go on towards `level`."""

    level: TimeLevel
    steps: int
    step_size: float
    interval: float


class TimeSchedule:
    """One frozen field, or several levels: a range of one file's time steps, or several files.

    Particles travel for the time of `steps` steps, or as far as the last level. The levels are
    `interval` apart, or else at the times that their files state, or else spread evenly over the
    time of the steps. Steps are shortened to fit between two levels.

    Args:
        sources: As for `load_field`, in the order of time. Going backward, the last is first.
        time: A time step's index, or the first and last of a range. Of several files, all
            the time steps are taken unless it is an index.
        reading: The other arguments of `open_field`.

    Attributes:
        legs: After `start`, one for each level but the first.
        start_time: After `start`, the first level's time, if it is known.
        remarks: After `start`, what the user may not expect of the route.
    """

    def __init__(
        self,
        sources: Sequence[str],
        steps: int | None,
        step_size: float,
        direction: str | None = None,
        interval: float | None = None,
        *,
        time: int | tuple[int, int] | None = None,
        blocks: Sequence[int] | None = None,
        period: Sequence[float | None] | None = None,
        **reading: Any,
    ) -> None:
        self.steps, self.step_size, self.direction = steps, step_size, direction
        self.unsteady = len(sources) > 1 or isinstance(time, tuple)
        self.legs: list[Leg] = []
        self.start_time: float | None = None
        self.remarks: list[str] = []
        self.sources, self._time, self._interval = sources, time, interval
        self._reading, self._cut = reading, {"blocks": blocks, "period": period}
        parameters = IntegrationParameters.checked(1, step_size, None, direction, self.unsteady)
        self._signed_step = parameters.step_size
        if len(sources) > 1 and isinstance(time, tuple) and time != ALL_STEPS:
            raise InputError("with --until, --time must be one index or all, not a range")
        if not self.unsteady and steps is None:
            raise InputError("give --steps")
        if not self.unsteady and interval is not None:
            raise InputError(
                "--interval is for several time levels: give --until or a --time range"
            )
        if self.unsteady and steps == 0:
            raise InputError("--steps must be 1 or more to travel through time levels")

    def start(self, comm: Intracomm) -> LoadedField:
        """Check every level, plan the legs, and load the first level. Collective."""
        if self.unsteady:
            loaded = self.load(self._first_level(comm), comm)
        else:
            assert not isinstance(self._time, tuple)
            loaded = self.load(TimeLevel(self.sources[0], self._time, None), comm)
            self.start_time = loaded.times[self._time or 0] if loaded.times else None
        if loaded.time_unit not in ("", "second"):
            self.remarks.append(
                f"the step size and all times are in {loaded.time_unit}s, as the velocity is"
            )
        return loaded

    def _first_level(self, comm: Intracomm) -> TimeLevel:
        time, spaced = self._time, self._interval is not None
        steps = ALL_STEPS if time is None else time if isinstance(time, tuple) else (time, time)
        with together(comm):
            found = None if comm.rank else list_levels(self.sources, steps, self._reading, spaced)
        ordered, self.remarks = comm.bcast(found)
        levels: list[TimeLevel] = ordered if self._signed_step > 0 else ordered[::-1]
        self._plan(levels)
        self.start_time = None if spaced else levels[0].time
        return levels[0]

    def load(self, level: TimeLevel, comm: Intracomm) -> LoadedField:
        """Collective."""
        how: dict[str, Any] = self._reading | self._cut
        return load_field(level.source, time=level.step, comm=comm, **how)

    def _plan(self, levels: Sequence[TimeLevel]) -> None:
        step, asked = self._signed_step, (self.steps or math.inf) * abs(self.step_size)
        gaps = self._gaps(levels, asked)
        if abs(step) > min(gaps) * (1 + 1e-6):
            self.remarks.append(
                f"warning: the step size, {abs(step):g}, is longer than the {min(gaps):g} between "
                "two levels, so such a gap is crossed in one step; are both in one unit of time?"
            )
        for level, gap, passed in zip(
            levels[1:], gaps, itertools.accumulate([0, *gaps]), strict=False
        ):
            if asked - passed > ROUNDING * passed:
                count = steps_across(length := min(gap, asked - passed), step)
                self.legs.append(Leg(level, count, math.copysign(length / count, step), gap))
        if self.steps and not math.isclose(asked, span := sum(gaps), rel_tol=1e-6):
            self.remarks.append(
                f"the steps span a time of {asked:g} and the levels {span:g}, "
                f"so particles travel for {min(asked, span):g}"
            )

    def _gaps(self, levels: Sequence[TimeLevel], asked: float) -> list[float]:
        if self._interval is not None:
            return [checked_time(self._interval, "--interval")] * (len(levels) - 1)
        times = [level.time for level in levels if level.time is not None]
        if len(times) < len(levels):
            if self.steps is None:
                raise InputError(
                    "the levels have no times; give --interval, or --steps to span them"
                )
            return [asked / (len(levels) - 1)] * (len(levels) - 1)
        return [abs(b - a) for a, b in itertools.pairwise(times)]

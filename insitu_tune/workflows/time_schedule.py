"""Which time levels of which files particles travel through, and in what steps."""

import itertools
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from insitu_tune.advection.integrate import parameters
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import Intracomm, differ, extremes, on_root, or_world, together
from insitu_tune.core.errors import InputError
from insitu_tune.files.loading import LoadedField, load_field
from insitu_tune.files.time_levels import ALL_STEPS, TimeLevel, list_levels


class Segment(NamedTuple):
    """The way from one time level to the next, `level`, as `Tracers.advance` takes it."""

    level: TimeLevel
    steps: int
    step_size: float
    interval: float


class TimeSchedule:
    """One frozen field, or several time levels. Making it is collective, and loads the first.

    Particles travel for the time of `steps` steps, or as far as the last level. The levels are
    `interval` apart, or else at the times that their files state, or else spread evenly over the
    time of the steps. Steps are shortened to fit between two levels.

    Args:
        paths: As for `load_field`, in the order of time. Going backward, the last is first.
        time: A time step's index, the first and last of a range, or "all". Of several files,
            all the time steps are taken unless it is an index.
        reading: The other arguments of `open_field`.

    Attributes:
        segments: One for each level but the first, so none for a frozen field.
        start_time: The first level's time, if it is known.
        remarks: What the user may not expect.
    """

    def __init__(
        self,
        paths: Sequence[Any],
        steps: int | None,
        step_size: float,
        direction: str | None = None,
        interval: float | None = None,
        *,
        comm: Intracomm | None = None,
        time: Any = None,
        blocks: Sequence[int] | None = None,
        period: Sequence[float | None] | None = None,
        spare_memory: float | None = None,
        **reading: Any,
    ) -> None:
        comm = or_world(comm)
        self._loading: dict[str, Any] = reading | {"blocks": blocks, "period": period, "comm": comm}
        self._loading["spare_memory"] = spare_memory
        self.segments: list[Segment] = []
        self.remarks: list[str] = []
        with together(comm):
            sources, time = list(map(os.fspath, paths)), _checked_time(time)
            unsteady = len(sources) > 1 or isinstance(time, tuple)
            step = IntegrationParameters.checked(1, step_size, None, direction, unsteady).step_size
            if len(sources) > 1 and isinstance(time, tuple) and time != ALL_STEPS:
                raise InputError("of several files, the time must be one index or all, not a range")
            if steps is not None:
                as_count(steps, "steps", minimum=int(unsteady))
            elif not unsteady:
                raise InputError("give the number of steps; only time levels can do without it")
            if interval is not None and not unsteady:
                raise InputError("an interval needs later files (until), or a range as the time")
        if differ(*extremes(comm, crc32(repr((len(sources), time, interval is None)).encode()))):
            raise InputError("until, time and interval must be the same on every rank")
        if unsteady:
            span = ALL_STEPS if time is None else time if isinstance(time, tuple) else (time, time)
            spaced = interval is not None
            ordered, self.remarks = on_root(
                comm, lambda: list_levels(sources, span, reading, spaced)
            )
            levels = ordered if step > 0 else ordered[::-1]
            with together(comm):
                self._plan(levels, steps, step, interval)
            self.first = self.load(levels[0])
            self.start_time = None if spaced else levels[0].time
        else:
            self.first = self.load(TimeLevel(sources[0], time, None))
            self.start_time = self.first.times[time or 0] if self.first.times else None
        if (unit := self.first.time_unit) not in ("", "second"):
            self.remarks.append(f"the step size and all times are in {unit}s, as the velocity is")

    def load(self, level: TimeLevel) -> LoadedField:
        """Collective."""
        return load_field(level.source, time=level.step, **self._loading)

    def _plan(
        self, levels: Sequence[TimeLevel], steps: int | None, step: float, interval: float | None
    ) -> None:
        duration = (steps or math.inf) * abs(step)
        times = [level.time for level in levels if level.time is not None]
        if interval is not None:
            gaps = [parameters.checked_time(interval, "the interval")] * (len(levels) - 1)
        elif len(times) == len(levels):
            gaps = [abs(b - a) for a, b in itertools.pairwise(times)]
        elif steps:
            gaps = [duration / (len(levels) - 1)] * (len(levels) - 1)
        else:
            raise InputError("the levels have no times; give their interval, or steps to span them")
        if abs(step) > min(gaps) * (1 + 1e-6):
            self.remarks.append(
                f"warning: the step size, {abs(step):g}, is longer than the {min(gaps):g} between "
                "two levels, so such a gap is crossed in one step; are both in one unit of time?"
            )
        for level, gap, passed in zip(
            levels[1:], gaps, itertools.accumulate([0, *gaps]), strict=False
        ):
            if duration - passed > parameters.ROUNDING * passed:
                count = parameters.steps_across(length := min(gap, duration - passed), step)
                size = math.copysign(length / count, step)
                self.segments.append(Segment(level, count, size, gap))
        if steps and not math.isclose(duration, span := sum(gaps), rel_tol=1e-6):
            self.remarks.append(
                f"the steps span a time of {duration:g} and the levels {span:g}, "
                f"so particles travel for {min(duration, span):g}"
            )


def _checked_time(time: Any) -> Any:
    """Return None, an index, or the first and the last of a range."""
    indices = np.asarray(ALL_STEPS if str(time) == "all" else 0 if time is None else time)
    if indices.dtype.kind not in "iu" or indices.shape not in ((), (2,)):
        raise InputError(f'time must be an index, (first, last) or "all", not {time!r}')
    return tuple(indices.tolist()) if indices.ndim else None if time is None else int(indices)

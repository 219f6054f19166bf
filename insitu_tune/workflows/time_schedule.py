"""Which time levels of which files particles travel through, and in what steps."""

import itertools
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from insitu_tune.advection.analysis.step_size import choose_step_size
from insitu_tune.advection.integrate import parameters
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import (
    Intracomm,
    check_agreed,
    on_root,
    or_world,
    together,
)
from insitu_tune.core.errors import InputError
from insitu_tune.files.field import AnyField
from insitu_tune.files.loading import LoadedField, load_field, open_field
from insitu_tune.files.time_levels import ALL_STEPS, TimeLevel, list_levels


class Segment(NamedTuple):
    """The way from one time level to the next, `level`, as `Tracers.advance` takes it."""

    level: TimeLevel
    steps: int
    step_size: float
    interval: float


class TimeSchedule:
    """One frozen field, or several time levels. The constructor is collective, and loads the first.

    Particles travel for the time of `steps` steps, or as far as the last level. The levels are
    `interval` apart, or else at the times that their files state, or else spread evenly over the
    time of the steps. Steps are shortened to fit between two levels.

    Args:
        paths: As for `load_field`, in the order of time. Going backward, the last is first.
        step_size: Default: one that suits every level, as `choose_step_size` finds it.
        time: A time step's index, the first and last of a range, or "all". Of several files,
            all the time steps are taken unless it is an index.
        reading: The other arguments of `open_field`. If they name a solution, the later paths
            are solutions on the same grid.

    Attributes:
        segments: One for each level but the first, so none for a frozen field.
        step_size: The one that was given or chosen.
        start_time: The first level's time, if it is known.
        remarks: What the user may not expect.
    """

    def __init__(
        self,
        paths: Sequence[Any],
        steps: int | None,
        step_size: float | None,
        direction: str | None = None,
        interval: float | None = None,
        *,
        comm: Intracomm | None = None,
        time: Any = None,
        courant: float | None = None,
        blocks: Sequence[int] | None = None,
        period: Sequence[float | None] | None = None,
        spare_memory: float | None = None,
        scalars: Sequence[str] = (),
        **reading: Any,
    ) -> None:
        comm = or_world(comm)
        self._reading = reading
        self._loading: dict[str, Any] = {"blocks": blocks, "period": period, "comm": comm}
        self._loading |= {"spare_memory": spare_memory, "scalars": scalars}
        self.segments: list[Segment] = []
        self.remarks: list[str] = []
        with together(comm):
            sources, time = list(map(os.fspath, paths)), _checked_time(time)
            self._grid = sources[0]
            if reading.get("solution") is not None:
                sources[0] = os.fspath(reading["solution"])
            unsteady = len(sources) > 1 or isinstance(time, tuple)
            given = 1.0 if step_size is None else step_size
            step = IntegrationParameters.checked(1, given, None, direction, unsteady).step_size
            if len(sources) > 1 and isinstance(time, tuple) and time != ALL_STEPS:
                raise InputError("of several files, the time must be one index or all, not a range")
            if steps is not None:
                as_count(steps, "steps", minimum=int(unsteady))
            elif not unsteady:
                raise InputError("give the number of steps; only time levels can do without it")
            if interval is not None and not unsteady:
                raise InputError("an interval needs later files (until), or a range as the time")
        asked = len(sources), time, interval is None, step_size is None
        check_agreed(comm, "until, time, interval and step_size", *asked)
        if unsteady:
            span = ALL_STEPS if time is None else time if isinstance(time, tuple) else (time, time)
            spaced = interval is not None
            ordered, self.remarks = on_root(
                comm, lambda: list_levels(sources, span, self._open, spaced)
            )
            levels = ordered if step > 0 else ordered[::-1]
            with together(comm):
                gaps = _gaps(levels, steps, step_size and step, interval)
            self.first = self._load(levels[0])
            if step_size is None:
                step_size = self._choose_step(levels[1:], courant, min(gaps))
                step *= step_size
            with together(comm):
                self._plan(levels, steps, step, gaps)
            self.start_time = None if spaced else levels[0].time
        else:
            self.first = self._load(TimeLevel(sources[0], time, None))
            if step_size is None:
                step_size = self._choose_step((), courant, math.inf)
            self.start_time = self.first.times[time or 0] if self.first.times else None
        self.step_size = step_size
        if (unit := self.first.time_unit) not in ("", "second"):
            self.remarks.append(f"the step size and all times are in {unit}s, as the velocity is")

    def load(self, level: TimeLevel) -> LoadedField:
        """Load a later level, unless its mesh is not that of the first. Collective."""
        loaded, first = self._load(level), self.first.domain
        if "cells" in (first.kind, loaded.domain.kind) and not loaded.domain.has_grid_of(first):
            has_moved = loaded.domain.kind == first.kind and loaded.domain.has_moved_from(first)
            raise InputError(
                f"{level.source} at --time {level.step}: "
                + ("its points have moved" if has_moved else "its cells or pieces have changed")
                + " since the first level; a moving mesh is not taken for pathlines"
            )
        return loaded

    def _load(self, level: TimeLevel) -> LoadedField:
        return load_field(**self._arguments(level.source), time=level.step, **self._loading)

    def _open(self, source: str, step: int) -> AnyField:
        return open_field(**self._arguments(source), time=step)

    def _arguments(self, source: str) -> dict[str, Any]:
        if self._reading.get("solution") is None:
            return self._reading | {"source": source}
        return self._reading | {"source": self._grid, "solution": source}

    def _choose_step(
        self, later: Sequence[TimeLevel], courant: float | None, longest: float
    ) -> float:
        """Return the shortest step that any level asks for, and remark on it. Collective."""
        sizes = [choose_step_size(self.first.domain, courant)]
        sizes += [choose_step_size(self.load(level).domain, courant) for level in later]
        if not any(sizes):
            raise InputError("the field is at rest, so no step size suits it; give --step-size")
        size = min(filter(None, sizes))
        meaning = "the time in which the flow crosses "
        if size > longest:
            size, meaning = longest, "the time between two levels"
        elif courant is not None:
            meaning += "half of the median cell; --courant splits the steps that are too long"
        else:
            meaning += "half a cell, where it does so fastest"
            if self.first.domain.kind != "rectilinear":
                meaning += "; where cells differ much in size, --courant 0.5 allows a longer one"
        self.remarks.append(f"the step size is {size:g}: {meaning}")
        return size

    def _plan(
        self, levels: Sequence[TimeLevel], steps: int | None, step: float, gaps: Sequence[float]
    ) -> None:
        duration = (steps or math.inf) * abs(step)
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


def _gaps(
    levels: Sequence[TimeLevel], steps: int | None, step: float | None, interval: float | None
) -> list[float]:
    """Return the time from each level to the next."""
    times = [level.time for level in levels if level.time is not None]
    if interval is not None:
        return [parameters.checked_time(interval, "the interval")] * (len(levels) - 1)
    if len(times) == len(levels):
        return [abs(b - a) for a, b in itertools.pairwise(times)]
    if steps and step:
        return [steps * abs(step) / (len(levels) - 1)] * (len(levels) - 1)
    raise InputError(
        "the levels have no times; give their interval, or steps "
        + "and a step size " * (step is None)
        + "to span them"
    )


def _checked_time(time: Any) -> Any:
    """Return None, an index, or the first and the last of a range."""
    indices = np.asarray(ALL_STEPS if str(time) == "all" else 0 if time is None else time)
    if indices.dtype.kind not in "iu" or indices.shape not in ((), (2,)):
        raise InputError(f'time must be an index, (first, last) or "all", not {time!r}')
    return tuple(indices.tolist()) if indices.ndim else None if time is None else int(indices)

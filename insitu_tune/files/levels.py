"""Which time levels of which files particles travel through, and in what steps."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from textwrap import shorten
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from insitu_tune.advection.course import ROUNDING, Course, checked_time, steps_across
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.files.field import Field
from insitu_tune.files.loading import LoadedField, load_field, open_field

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_NUMBER = re.compile(r"\d+(?:\.\d+)?")


class Level(NamedTuple):
    """One time step of a file, and its time if the file states it."""

    source: str
    step: int | None
    time: float | None


class Leg(NamedTuple):
    """What `Tracers.advance` needs to go on towards `level`."""

    level: Level
    steps: int
    step_size: float
    interval: float


class Route:
    """One frozen field, or several levels: a range of one file's time steps, or several files.

    Particles travel for the time of `steps` steps, or as far as the last level. The levels are
    `interval` apart, or else at the times that their files state, or else spread evenly over the
    time of the steps. Steps are shortened to fit between two levels.

    Args:
        sources: As for `load_field`, in the order of time. Going backward, the last is first.
        time: A time step's index, or the first and last of a range.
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
        course = Course.checked(1, step_size, None, direction, self.unsteady)
        self._signed_step = course.step_sizes[0]
        if len(sources) > 1 and isinstance(time, tuple):
            raise InputError("give either --until or a range of --time, not both")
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
        if not self.unsteady:
            assert not isinstance(self._time, tuple)
            loaded = self.load(Level(self.sources[0], self._time, None), comm)
            self.start_time = loaded.times[self._time or 0] if loaded.times else None
            return loaded
        with together(comm):
            levels = self._levels() if comm.rank == 0 else None
        agreed = comm.bcast(levels)
        self._check_order(agreed)
        if len(self.sources) > 1 and (names := [v.source for v in agreed]) != list(self.sources):
            self.remarks.append(
                f"the levels are taken in this order: {shorten(' '.join(names), 200)}"
            )
        first, *_ = agreed = agreed if self._signed_step > 0 else agreed[::-1]
        self._plan(agreed)
        self.start_time = first.time if self._interval is None else None
        return self.load(first, comm)

    def load(self, level: Level, comm: Intracomm) -> LoadedField:
        """Collective."""
        how: dict[str, Any] = self._reading | self._cut
        return load_field(level.source, time=level.step, comm=comm, **how)

    def _levels(self) -> list[Level]:
        """In the order of time."""
        if isinstance(self._time, tuple):
            return self._range(self.sources[0], *self._time)
        levels, first = [], None
        for source in _in_order(self.sources):
            field = open_field(source, time=self._time, **self._reading)
            first = first or field
            if not _same_grid(field, first):
                raise InputError(f"{source} is not on the grid of {self.sources[0]}")
            time = field.times[self._time or 0] if field.times else None
            levels.append(Level(source, self._time, time))
        return levels

    def _range(self, source: str, first: int, last: int) -> list[Level]:
        field, _ = (open_field(source, time=index, **self._reading) for index in (first, last))
        indices = range(first % field.levels, last % field.levels + 1)
        if len(indices) < 2:
            raise InputError(
                f"{source}: a range of --time needs two time steps or more, the earlier one first; "
                f"of the file's {field.levels}, this takes {len(indices)}"
            )
        return [Level(source, n, field.times[n] if field.times else None) for n in indices]

    def _plan(self, levels: Sequence[Level]) -> None:
        step, asked = self._signed_step, (self.steps or math.inf) * abs(self.step_size)
        gaps = self._gaps(levels, asked)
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

    def _gaps(self, levels: Sequence[Level], asked: float) -> list[float]:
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

    def _check_order(self, levels: Sequence[Level]) -> None:
        for a, b in itertools.pairwise(levels):
            if a.time is None or b.time is None or (a.time == b.time and self._interval):
                continue
            if not 0 < b.time - a.time < math.inf:
                raise InputError(
                    f"the levels must be in the order of time, but {a.source} at {a.time:g} is "
                    f"followed by {b.source} at {b.time:g}"
                    + "; give --interval to set those times aside"
                    * (a.time == b.time)
                )


def _in_order(sources: Sequence[str]) -> list[str]:
    """Undo what a shell does to `g0.vti --until g*.vti`: it repeats g0, and puts g10 before g2."""
    first, *rest = sources
    if len(rest) < 2 or len({_NUMBER.sub("0", source) for source in sources}) > 1:
        return list(sources)
    if rest == sorted(rest) or rest == sorted(rest, key=lambda name: re.sub(r"[\W_]", "", name)):
        rest.sort(key=lambda name: [float(number) for number in _NUMBER.findall(name)])
    if first in rest[1:-1]:
        raise InputError(f"{first} is the first level, but --until also lists it among later ones")
    return rest if rest[0] == first else [first, *rest]


def _same_grid(first: Field, second: Field) -> bool:
    return first.shape == second.shape and all(
        np.allclose(a, b, rtol=0, atol=1e-3 * np.abs(np.diff(a)).min() if len(a) > 1 else 0)
        for a, b in zip(first.coords, second.coords, strict=True)
    )

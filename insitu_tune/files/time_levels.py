"""The time levels of one file or several, in order and on one clock."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from textwrap import shorten
from typing import NamedTuple

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.core.notices import warn
from insitu_tune.files.arrays import cf
from insitu_tune.files.field import AnyField, Field, TimeUnits

ALL_STEPS = 0, -1
_Opener = Callable[[str, int], AnyField]
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


class TimeLevel(NamedTuple):
    """One time step of a file, and its time if the file states it."""

    source: str
    step: int | None
    time: float | None


def list_levels(
    sources: Sequence[str], steps: tuple[int, int], open_step: _Opener, spaced: bool
) -> tuple[list[TimeLevel], list[str]]:
    """Return the levels, whose times count from the first file's date, and remarks on them.

    Args:
        steps: The first and the last time step to take from each file.
        open_step: Opens a time step of one of the sources.
        spaced: Whether the user gives the time between levels, so that the files need not.
    """
    names, remarks = _in_order(sources), []
    if names != list(sources):
        remarks.append(f"the levels are taken in this order: {shorten(' '.join(names), 200)}")
    levels: list[TimeLevel] = []
    for source in names:
        field, indices = _time_steps(source, steps, open_step)
        if not levels:
            first = field
            remarks += [] if spaced else _remarks_on_times(source, field)
            if len(indices) == 1 < field.levels and len(names) > 1:
                warn(f"{source} has {field.levels} time steps; without --time, all would be taken")
        if len(indices) < 2 and len(names) == 1:
            raise InputError(
                f"{source}: a range of --time needs two time steps or more, the earlier one first; "
                f"of the file's {field.levels}, this takes {len(indices)}"
            )
        _check_alike(source, field, names[0], first)
        times: Sequence[float | None] = [None] * field.levels
        if field.times and first.times:
            if (shift := _clock_offset(first.time_units, field.time_units)) is not None:
                times = [time + shift for time in field.times]
            elif not spaced:
                raise InputError(
                    f"the times of {names[0]} ({_in_words(first.time_units)}) cannot be compared "
                    f"with those of {source} ({_in_words(field.time_units)}); "
                    "if the levels are evenly spaced, give --interval"
                )
        own = [TimeLevel(source, index, times[index]) for index in indices]
        if levels and _is_repeat(levels, own):
            del own[0]  # as where a restarted run writes its first state again
        levels += own
    _check_order(levels, spaced)
    return levels, remarks


def _time_steps(source: str, steps: tuple[int, int], open_step: _Opener) -> tuple[AnyField, range]:
    first, last = steps
    field = open_step(source, first)
    if last != first and (field.levels, last) != (1, -1):
        end = open_step(source, last)
        _check_alike(f"{source} at --time {last}", end, f"its time step {first}", field)
    return field, range(first % field.levels, last % field.levels + 1)


def _remarks_on_times(source: str, field: AnyField) -> list[str]:
    units = field.time_units
    if units.caveat and field.levels == 1:  # loading warns of a file with more
        warn(f"{source}: {units.caveat}")
    cause = "" if field.speed_units else ", since the velocity states no units"
    remark = f"the times in {units.converted_from} are converted to {units.unit}s{cause}"
    return [remark] if units.converted_from else []


def _check_alike(name: str, field: AnyField, first_name: str, first: AnyField) -> None:
    if not _may_share_grid(field, first):
        raise InputError(f"{name} is not on the grid of {first_name}; a moving grid is not taken")
    if isinstance(field, Field) and isinstance(first, Field):
        ours, theirs = (each.coordinates or "cartesian" for each in (field, first))
        if ours != theirs:
            raise InputError(f"{name} is {ours}, but {first_name} {theirs}; give --coordinates")
    if field.speed_units and first.speed_units and field.speed_units != first.speed_units:
        raise InputError(
            f"the velocity of {name} is in {field.speed_units}, "
            f"but that of {first_name} in {first.speed_units}"
        )


def _may_share_grid(field: AnyField, first: AnyField) -> bool:
    """Meshes are compared only once they are loaded."""
    if not (isinstance(field, Field) and isinstance(first, Field)):
        return type(field) is type(first)
    return field.shape == first.shape and all(
        np.allclose(a, b, rtol=0, atol=1e-3 * np.abs(np.diff(a)).min() if len(a) > 1 else 0)
        for a, b in zip(field.coords, first.coords, strict=True)
    )


def _clock_offset(first: TimeUnits, own: TimeUnits) -> float | None:
    """Return what to add to a file's times to put them on the first file's clock, if known."""
    if own.unit != first.unit and (own.converted_from or first.converted_from):
        return None
    if own.since == first.since and (own.calendar == first.calendar or not own.since):
        return 0.0
    if not (own.unit and first.unit):
        return None
    return cf.time_between((first.since, first.calendar), (own.since, own.calendar), first.unit)


def _in_words(units: TimeUnits) -> str:
    calendar = f" in the {units.calendar} calendar" if units.calendar else ""
    unit = f"{units.unit}s" if units.unit else "no known unit"
    return f"{unit} since {units.since or 'no stated date'}{calendar}"


def _is_repeat(earlier: Sequence[TimeLevel], own: Sequence[TimeLevel]) -> bool:
    """Whether a file begins at the time at which the last ended, and not all times are equal."""
    times = [level.time for level in (*earlier[-2:], *own[:2]) if level.time is not None]
    last, first = earlier[-1].time, own[0].time
    if last is None or first is None or max(times) == min(times):
        return False
    return abs(first - last) <= 1e-6 * (max(times) - min(times))


def _check_order(levels: Sequence[TimeLevel], spaced: bool) -> None:
    for a, b in itertools.pairwise(levels):
        if a.time is None or b.time is None or (a.time == b.time and spaced):
            continue
        if not 0 < b.time - a.time < math.inf:
            remedy = "; if the files' times are wrong, give --interval" if a.time == b.time else ""
            raise InputError(
                f"the levels must be in the order of time, but {a.source} at {a.time:g} is "
                f"followed by {b.source} at {b.time:g}{remedy}"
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

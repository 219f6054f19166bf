"""Warn, once a grid, of steps that are long enough to pass through a wall.

A step sees the field only at its stages. Reading the whole field takes far longer than a small
call does, so it is scanned in a grid's first call, and after that only when the steps have grown
or the calls since the last scan have cost a hundred times as much as a scan. Steps of over a cell
also bring a scan in calls 2, 4, 8 and so on.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.analysis import wall_scan
from insitu_tune.advection.integrate.parameters import ROUNDING, IntegrationParameters
from insitu_tune.advection.mesh.axes import AXES, Axis
from insitu_tune.advection.mesh.coordinates import scales_at
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.interface import Point
from insitu_tune.core.collective import Intracomm, greatest, together, total
from insitu_tune.core.communicators import attached
from insitu_tune.core.notices import warn

# Costs, in the points that a scan reads in the same time.
_STEP, _CALL, _SCAN, _SCAN_OF_WALLS = 1.2, 8_000, 3_000, 15_000
_SHARE = 0.01  # of the calls' cost, which later scans may add
_ALLOWANCE = 120_000  # for a small field, whose first calls are all scanned
_MOST_GRIDS = 64  # with a schedule each, so that one that always changes is not always scanned


class _Wall(NamedTuple):
    """A wall. Steps longer than `limit` can pass it, and steps up to `safe` end before it."""

    limit: float
    safe: float
    place: str


@dataclass
class _ScanSchedule:
    """When a grid is next scanned. Every rank holds the same schedule.

    Attributes:
        credit: A scan is due when this is not negative.
        longest: A scan is also due when the step size, times any sampled speed, is over this.
        samples_speed: For a field that has walls, or is at rest and so hides its solids.
    """

    credit: float = _ALLOWANCE
    longest: float = math.inf
    samples_speed: bool = False
    calls: int = 0
    warned: bool = False


def _schedules(_comm: Intracomm) -> dict[object, _ScanSchedule]:
    """One communicator's schedules, by grid. Grids over the limit share the key None."""
    return defaultdict(_ScanSchedule)


def warn_of_long_steps(
    levels: Sequence[Domain], parameters: IntegrationParameters, steps_taken: int
) -> None:
    """Warn if the call that just took `steps_taken` steps could pass a wall. Collective."""
    is_safe = 0 < parameters.courant <= 1
    if levels[0].kind == "cells":
        _warn_of_jumps(levels[0], abs(parameters.step_size), is_safe)
    if is_safe or levels[0].kind == "cells":
        return
    levels = [level.coarsest() for level in levels]
    comm, mesh, length = levels[0].channel, levels[0].mesh, abs(parameters.step_size)
    schedules = attached(comm, _schedules)
    grid = mesh.counts.tobytes(), len(mesh.boxes)
    schedule = schedules[grid if grid in schedules or len(schedules) < _MOST_GRIDS else None]
    if schedule.warned or not steps_taken:
        return
    schedule.calls += 1
    schedule.credit += _SHARE * (_CALL + _STEP * steps_taken / comm.size)
    if not _is_due(schedule, levels, length):
        return

    profile, cost = _profile(levels)
    profile[:, wall_scan.SPEED] *= np.reshape(_middling_scales(levels[0]), (3, 1))
    walls = list(_walls(levels[0].axes, profile))
    limit, _, place = min(walls, default=_Wall(math.inf, math.inf, ""))
    limit *= 1 + ROUNDING
    if length > limit:
        schedule.warned = True
        if comm.rank == 0:
            advice = rounded_down(0.9 * min(wall.safe for wall in walls))
            warn(
                f"steps of {length:g} can carry particles through a wall (NaN, a hole between "
                f"blocks, or a solid at rest) near {place}; at these speeds, take more steps, "
                f"with a step size no longer than {advice:g}"
            )
        return
    # A scan that was not yet paid for does not put off the next one.
    schedule.credit = min(max(schedule.credit, 0), _ALLOWANCE) - cost - _SCAN_OF_WALLS * bool(walls)
    schedule.samples_speed = bool(walls) or not profile[:, wall_scan.SPEED].any()
    speed = _sampled_speed(levels) if schedule.samples_speed else 1.0
    schedule.longest = (limit if limit < math.inf else 2 * length) * speed


def _middling_scales(domain: Domain) -> Point:
    """Return the coordinates' scales at the middle R, or two thirds of the way to the pole."""
    (inner, south, _), (outer, north, _) = domain.bounds
    latitude = (2 * max(-south, north) + max(south, -north, 0)) / 3
    return scales_at(domain.chart, ((inner + outer) / 2, latitude, 0.0))


def _warn_of_jumps(domain: Domain, length: float, is_safe: bool) -> None:
    """A mesh that lists its cells is not scanned. Its search notes any stage that passes a hole."""
    schedule = attached(domain.channel, _schedules)[domain.kind]
    if not (is_safe or schedule.warned) and total(domain.channel, domain.mesh.jumps[0]):
        schedule.warned = True
        if domain.channel.rank == 0:
            warn(
                f"steps of {length:g} have carried particles across a hole or a wall of the mesh; "
                "take shorter steps, or set courant to 0.5"
            )
    domain.mesh.jumps[0] = schedule.warned  # while it is set, the search looks for no more


def forget_walls(channel: Intracomm) -> None:
    """Reset the scan schedules, as for another simulation. Every rank must call it."""
    attached(channel, _schedules).clear()


def _is_due(schedule: _ScanSchedule, levels: Sequence[Domain], length: float) -> bool:
    if schedule.credit >= 0:
        return True
    if schedule.calls.bit_count() == 1:
        narrowest = min(
            np.diff(axis.coords).min(initial=math.inf) for axis in levels[0].axes if not axis.flat
        )
        if length * _sampled_speed(levels) > narrowest:
            return True
    return length * (_sampled_speed(levels) if schedule.samples_speed else 1.0) > schedule.longest


def _profile(levels: Sequence[Domain]) -> tuple[NDArray[np.float64], float]:
    """Return the job's profile, and its cost on the slowest rank. Collective."""
    comm, planes = levels[0].channel, levels[0].mesh.coords.shape[1]
    with together(comm):
        message = np.zeros(3 * len(wall_scan.ROWS) * planes + 1)
        profile = message[:-1].reshape(3, len(wall_scan.ROWS), planes)
        message[-1] = sum(wall_scan.scan(level, profile) for level in _on_host(levels))
    greatest(comm, message)
    return profile, float(message[-1]) + message.size + _SCAN


def _sampled_speed(levels: Sequence[Domain]) -> float:
    speeds = [wall_scan.sampled_speed(level.mesh, level.storage) for level in _on_host(levels)]
    return float(greatest(levels[0].channel, array("d", [max(speeds, default=0)]))[0])


def _on_host(levels: Sequence[Domain]) -> list[Domain]:
    return [level for level in levels if level.device_address is None]


def _walls(axes: Sequence[Axis], profile: NDArray[np.float64]) -> Iterator[_Wall]:
    """Yield the most easily passed wall of each axis and direction that has any."""
    for name, axis, rows in zip(AXES, axes, profile, strict=True):
        if not rows[wall_scan.FIRST].any():
            continue
        coords, rows = axis.coords, rows[:, : axis.cells + 1]
        planes = coords
        if axis.period:  # two turns, so that a wall at the wrap has both its sides
            wrap = np.maximum(rows[:, :1], rows[:, -1:])
            rows = np.hstack([wrap, rows[:, 1:-1]] * 2 + [wrap])
            planes = np.concatenate([coords[:-1], coords])
            coords = np.concatenate([coords[:-1], coords + axis.period])
        speeds, firsts, lasts = rows
        if found := _ahead(coords, speeds, firsts, lasts):
            yield _Wall(*found[:2], f"{name} = {planes[found[2]]:g}")
        if found := _ahead(-coords[::-1], speeds[::-1], lasts[::-1], firsts[::-1]):
            yield _Wall(*found[:2], f"{name} = {planes[::-1][found[2]]:g}")


@np.errstate(all="ignore")
def _ahead(
    x: NDArray[np.float64],
    speeds: NDArray[np.float64],
    firsts: NDArray[np.float64],
    lasts: NDArray[np.float64],
) -> tuple[float, float, int] | None:
    """Return a `_Wall`'s limit, safe step and plane, for particles that move towards higher `x`.

    Each plane is taken to have its top speed everywhere, and each wall to end in the nearest
    plane in which any does. One with no flow behind it cannot be passed.
    """
    ends = np.flatnonzero(lasts[:-1])
    starts = np.flatnonzero(firsts[: ends.max(initial=0) + 1])
    before = np.flatnonzero(speeds[: starts.max(initial=0)])
    if not len(before):
        return None
    start = starts[np.searchsorted(starts, before, side="right")]
    end = ends[np.searchsorted(ends, start)]
    # NaN spoils the cells on both its sides. A solid only slows a step, from a cell before it.
    behind = np.where(lasts[end] == wall_scan.AT_REST, 1.5 * x[end] - 0.5 * x[end - 1], x[end + 1])
    limits, safe = (np.array([behind, x[start]]) - x[before]) / speeds[before]
    return float(limits.min()), float(safe.min()), int(start[limits.argmin()])


def rounded_down(length: float) -> float:
    """Round down to two significant digits."""
    digits, _, exponent = f"{length:.9e}".partition("e")
    return float(f"{digits[:3]}e{exponent}")

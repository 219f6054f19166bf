"""The pilot: advect a sample of the seeds by plain POD, to see where a call's steps will fall."""

from collections.abc import Callable
from typing import Any

import numpy as np

from insitu_tune.advection.backend.jit import EntryPoint, array_of, variants
from insitu_tune.advection.kernels import traits_of
from insitu_tune.advection.kernels.cpu.kernel import CpuKernel
from insitu_tune.advection.kernels.interface import Kernel
from insitu_tune.advection.mesh import interface
from insitu_tune.advection.mesh.interface import NOWHERE, is_finite
from insitu_tune.advection.mesh.rectilinear import RANK
from insitu_tune.advection.parallel.balance.windows import Integers, Routes
from insitu_tune.advection.parallel.injection import LocalSeeds
from insitu_tune.advection.parallel.run import PodRun
from insitu_tune.advection.records import Records
from insitu_tune.core.collective import together
from insitu_tune.core.settings import Settings

_GOLDEN = (5**0.5 - 1) / 2
POINTS_A_ROUTE = 16  # besides the points at which a route changes ranks
_TICKS = 8  # in a step. Points of one step are ordered by their RK4 stage.
_ROUTE, _TICK, _RANK, CELL, _COLUMNS = 0, 1, 2, 3, 6


def route_count(particles: int, ranks: int) -> int:
    """Return the pilot's seeds: under 1% of a large call, but enough to show each rank's load."""
    least = max(96, 16 * ranks)
    return min(max(min(particles // 128, 512), least), -(-particles // 4))


def sample_of(positions: Any, count: int) -> Any:
    """Pick rows by the golden ratio, which unlike a stride cannot fall in step with a lattice."""
    turns = np.arange(1, count + 1) * _GOLDEN
    return positions.take(((turns - np.floor(turns)) * len(positions)).astype(np.intp), axis=0)


def kernel_for(kernel: type[Kernel]) -> type[Kernel]:
    """Return the kernel that runs the pilot of a call with `kernel`."""
    return CpuKernel if traits_of(kernel).pilots_on_cpu else kernel


def run_pilot(
    call: PodRun, particles: int, locate: Callable[[Any, Integers], None]
) -> Routes | None:
    """Return a sample of the call's routes on rank 0, and None elsewhere. Collective.

    Args:
        particles: How many seeds the whole job has.
        locate: As `GridSharing.locate`.
    """
    comm, seeds, parameters = call.domain.channel, call.seeds, call.parameters
    routes, every = route_count(particles, comm.size), -(-parameters.steps // POINTS_A_ROUTE)
    seen: list[tuple[Any, ...]] = []  # ids, ticks, positions and ranks

    def note_here(records: Records, ticks: Integers) -> None:
        seen.append((records["id"], ticks, records["position"], np.full(len(ticks), comm.rank)))

    def record(points: Records) -> None:
        steps = np.maximum(points["sequence"] * every, parameters.first_step)
        note_here(points, steps * _TICKS)

    def route(departed: Records) -> Integers:
        ticks = departed["steps"] * _TICKS + departed["stage"] + 1
        seen.append(
            (departed["id"], ticks, departed["stage_position"], ranks := call.to_owners(departed))
        )
        return ranks

    def collect(finished: list[Records]) -> Integers:
        for ended in finished:
            note_here(ended, (ended["steps"] + 1) * _TICKS - 1)
        rows = np.empty((sum(len(ids) for ids, *_ in seen), _COLUMNS), np.int64)
        if seen:
            columns = map(np.concatenate, zip(*seen, strict=True))
            rows[:, _ROUTE], rows[:, _TICK], points, rows[:, _RANK] = columns
            locate(points, rows)
        return rows

    # Each rank rounds its count differently, so that the sample has no bias.
    turn = 0 if seeds.replicated else comm.rank
    count = int(len(seeds.positions) * routes / particles + turn * _GOLDEN % 1)
    rows, _ = call._replace(
        seeds=LocalSeeds(sample_of(seeds.positions, count), None, turn * routes, seeds.replicated),
        parameters=parameters._replace(record_every=every),
        settings=Settings(),
        kernel=kernel_for(call.kernel),
        threads=1,
        record=record,
        first_sequence=0,
        route=route,
    ).run(collect)
    parts = comm.gather(rows)
    with together(comm):
        return _as_routes(np.concatenate(parts), particles / routes) if parts else None


def _as_routes(rows: Integers, particles_a_route: float) -> Routes:
    order = np.lexsort((rows[:, _TICK], rows[:, _ROUTE]))
    rows = rows.take(order[rows[order, _RANK] != NOWHERE], axis=0)
    points = rows[:, _ROUTE], rows[:, _RANK], rows[:, CELL:], rows[:, _TICK] // _TICKS
    return Routes.through(*points, particles_a_route)


def _locate_rows(grid: Any, positions: Any, rows: Any) -> None:
    for n in range(len(rows)):
        point = positions[n, 0], positions[n, 1], positions[n, 2]
        rows[n, _RANK] = NOWHERE
        if is_finite(point):
            found = interface.locate(grid, point, NOWHERE, (NOWHERE, NOWHERE, NOWHERE))
            if found.block != NOWHERE:
                rows[n, _RANK] = grid.boxes[found.block, RANK]
                rows[n, CELL], rows[n, CELL + 1], rows[n, CELL + 2] = found.cell


@variants
def row_locator(grid: type) -> EntryPoint:
    return EntryPoint(_locate_rows, grid, array_of(np.float64, 2), array_of(np.int64, 2))

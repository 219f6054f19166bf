"""Advect a sample of a workload's seeds on one process, and keep the cells that each visits."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import EntryPoint, array_of
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.integrate.rk4 import STAGES
from insitu_tune.advection.kernels.cpu.kernel import CpuKernel
from insitu_tune.advection.mesh.interface import NOWHERE, locate
from insitu_tune.advection.mesh.rectilinear import RectilinearGrid
from insitu_tune.advection.parallel.injection import LocalSeeds
from insitu_tune.advection.parallel.run import PodRun
from insitu_tune.advection.particles import Particles
from insitu_tune.advection.records import POINT, Records
from insitu_tune.advection.seeds import REGION_WIDTH, corners
from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import InputError
from insitu_tune.core.runs import offsets_of
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.files.loading import LoadedField

MOST_PARTICLES = 10**12
MOST_STEPS = 1_000_000  # of one particle
STEP_BITS = 20
_LEAST_ROUTES, _ROUTES_A_RANK = 2048, 32
_MOST_WORK, _MOST_VISITS = 2 * 10**8, 3 * 10**7  # they bound the time, and the memory
_CHUNK_WORK, _LEAST_CHUNK = 1 << 22, 8
_READ_VISITS, _LINE_BITS = 1 << 19, 2  # a cache line holds about four cells along z
_R3 = 1.2207440846057595  # the golden ratio's counterpart in three dimensions

Integers = NDArray[np.int64]


class Trace(NamedTuple):
    """The routes of a sample. Any number of its first routes are a fair sample too.

    Attributes:
        visits: One for each cell that a route enters, and a last one for its end. The low
            `STEP_BITS` are the step count, and the cell's three indices lie above them.
        offsets: Route `n` is visits `offsets[n]` up to `offsets[n + 1]`.
        shifts: The first bit of each index, after the bit at which the first of them ends.
    """

    visits: Annotated[Integers, array_of(np.int64)]
    offsets: Annotated[Integers, array_of(np.int64)]
    shifts: Annotated[Integers, array_of(np.int64)]

    @property
    def routes(self) -> int:
        return len(self.offsets) - 1

    def first(self, routes: int) -> "Trace":
        return self._replace(offsets=self.offsets[: routes + 1])

    def last(self, routes: int) -> "Trace":
        return self._replace(offsets=self.offsets[-routes - 1 :])

    def steps(self, rows: NDArray[Any]) -> Integers:
        return np.asarray(self.visits[rows] & ((1 << STEP_BITS) - 1))

    def cells(self, rows: NDArray[Any]) -> Integers:
        masks = (1 << -np.diff(self.shifts)) - 1
        return np.asarray(self.visits[rows, None] >> self.shifts[1:] & masks)


class FieldReads(NamedTuple):
    """How a workload reads its field, as means over all its steps.

    Attributes:
        cells: The cells that a step enters.
        lines: The cache lines that a step is the call's first to read.
    """

    cells: float
    lines: float

    @classmethod
    def of(cls, trace: Trace, particles: int, field_cells: int) -> "FieldReads":
        routes = int(np.searchsorted(trace.offsets[1:], _READ_VISITS).clip(1, trace.routes))
        offsets = trace.offsets[: routes + 1]
        steps, rows = max(trace.steps(offsets[1:] - 1).sum(), 1), np.arange(offsets[-1])
        # RK4 samples a few places, so a step that wraps round or leaps enters only so many cells.
        entered = np.abs(np.diff(trace.cells(rows), axis=0)).clip(max=STAGES).sum(axis=1)
        entered[offsets[1:-1] - 1] = 0
        lines = trace.visits[rows] >> STEP_BITS + _LINE_BITS
        some, all_seen = (len(np.unique(lines[:end])) for end in offsets[[-(-routes // 2), routes]])
        # The count goes on growing as it did from half of these routes to all of them.
        read = all_seen * (particles / routes) ** math.log2(all_seen / some)
        read = min(read, field_cells / 2**_LINE_BITS)
        return cls(float(entered.sum() / steps), float(read / steps * routes / particles))


def check_workload(workload: Workload) -> None:
    for name, most in (("particles", MOST_PARTICLES), ("steps", MOST_STEPS)):
        if (count := as_count(getattr(workload, name), name, 1)) > most:
            raise InputError(f"a replay takes at most {most:,} {name}, not {count:,}")


def check_field(field: LoadedField) -> None:
    if field.is_mesh_file or field.domain.kind != "rectilinear":
        raise InputError(
            f"{field.name} is a curvilinear, unstructured or refined mesh, or a grid in several "
            "parts; predict and --simulate take only one uniform or rectilinear grid"
        )


def routes_wanted(ranks: int) -> int:
    return max(_LEAST_ROUTES, _ROUTES_A_RANK * ranks)


def seed_box(field: LoadedField, seeding: str) -> tuple[Any, Any]:
    """Return the corners between which `field.seeds` scatters."""
    if seeding == "whole":
        return field.domain.bounds
    low, high = field.region or (None, None)
    return corners(field.domain, low, high, REGION_WIDTH)


def trace_routes(field: LoadedField, workload: Workload, step_size: float, ranks: int) -> Trace:
    """Trace enough routes for so many ranks, or as many as the bounds on time and memory allow."""
    check_workload(workload)
    check_field(field)
    if field.domain.comm.size > 1:
        raise InputError("a replay runs on one process: load its field with comm=MPI.COMM_SELF")
    parameters = IntegrationParameters.checked(workload.steps, step_size, record_every=1)
    bits = [axis.cells.bit_length() for axis in field.domain.axes]
    shifts = STEP_BITS + np.array([sum(bits[axis:]) for axis in range(4)])
    seeds = _sample_seeds(field, workload, routes_wanted(ranks))
    visits, sizes = zip(*_traced_chunks(field, seeds, parameters, shifts), strict=True)
    return Trace(np.concatenate(visits), offsets_of(np.concatenate(sizes)), shifts)


def _sample_seeds(field: LoadedField, workload: Workload, count: int) -> NDArray[np.float64]:
    """Return the workload's own seeds if they are few, or else a low-discrepancy sequence."""
    if workload.particles <= count:
        own = field.seeds(workload.particles, workload.seeding).positions
        return np.asarray(own[np.argsort(np.arange(len(own)) / _R3 % 1)])
    low, high = seed_box(field, workload.seeding)
    fractions = (0.5 + np.arange(count)[:, None] / _R3 ** np.arange(1, 4)) % 1
    return np.asarray(low + fractions * (high - low))


def _traced_chunks(
    field: LoadedField, seeds: Any, parameters: IntegrationParameters, shifts: Integers
) -> Iterator[tuple[Integers, Integers]]:
    """Yield the visits of some more routes, and how many each has."""
    domain, size = field.domain, max(_CHUNK_WORK // (parameters.steps + 2), _LEAST_CHUNK)
    domain.refresh()
    table = np.empty((min(size, len(seeds)), parameters.steps + 2), np.int64)
    counts, work, kept = np.empty(len(table), np.int64), 0, 0

    def record(points: Records) -> None:
        _note_visits(domain.mesh, points, shifts, table, counts)

    how = parameters, Settings(), CpuKernel, "", 1, record, 0, math.inf
    for first in range(0, len(seeds), size):
        counts[:] = 0
        run = PodRun(domain, None, LocalSeeds(seeds[first : first + size]), *how)
        ended, counters = run.run(Particles.collect)
        last_cells = table[ended.ids, counts[ended.ids] - 1] >> STEP_BITS << STEP_BITS
        table[ended.ids, counts[ended.ids]] = last_cells | ended.steps
        sizes = counts[: len(ended)] + 1
        yield table[: len(ended)][np.arange(table.shape[1]) < sizes[:, None]], sizes
        work, kept = work + counters.steps, kept + int(sizes.sum())
        if work > _MOST_WORK or kept > _MOST_VISITS:
            return


def _add_visits(grid: RectilinearGrid, points: Any, shifts: Any, table: Any, counts: Any) -> None:
    """Append each point to its route's row, unless the route is still in the same cell."""
    for n in range(len(points)):
        route, at = points[n]["id"], points[n]["position"]
        i, j, k = locate(grid, (at[0], at[1], at[2]), 0, (NOWHERE, NOWHERE, NOWHERE)).cell
        cell, count = i << shifts[1] | j << shifts[2] | k << shifts[3], counts[route]
        table[route, count] = cell | points[n]["sequence"]
        counts[route] += count == 0 or (table[route, count - 1] ^ cell) >> STEP_BITS != 0


_INTEGERS = array_of(np.int64)
_note_visits = EntryPoint(
    _add_visits, RectilinearGrid, array_of(POINT), _INTEGERS, array_of(np.int64, 2), _INTEGERS
)

"""Seed injection: turn seeds into particles, ordered so that neighbours in space run together."""

from __future__ import annotations  # or each call would evaluate the annotations of `results`

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import records
from insitu_tune.advection.backend.jit import array_of, compiled
from insitu_tune.advection.backend.simd import prefetch
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.kernels.active_queue import compact
from insitu_tune.advection.kernels.interface import LaunchResult
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.interface import NOWHERE, asks_other_ranks, is_finite, owners
from insitu_tune.advection.records import Records

_LOOK_AHEAD = 16  # seeds; in their new order each is a cache miss


class LocalSeeds(NamedTuple):
    """The seeds that one rank knows of.

    Attributes:
        ids: If None, they count up from `first_id`.
        replicated: Every rank has these seeds, so each injects only its own.
    """

    positions: NDArray[np.float64]
    ids: NDArray[np.int64] | None = None
    first_id: int = 0
    replicated: bool = False

    def ids_of(self, rows: NDArray[np.intp]) -> NDArray[np.int64]:
        return rows + self.first_id if self.ids is None else self.ids[rows]


def inject(
    domain: Domain,
    seeds: LocalSeeds,
    parameters: IntegrationParameters,
    add: Callable[[Records], None],
    first_sequence: int | None,
) -> tuple[int, Iterator[LaunchResult]]:
    """Return how many seeds this rank injects, and an iterator that injects them.

    The iterator passes to `add` the particles that this rank can advect. It yields the rest, as a
    launch would, and frees its arrays as it ends.

    Args:
        first_sequence: If the seeds start paths, the sequence number under which to record them.
    """
    mesh, rank = domain.mesh, domain.channel.rank
    blocks, keys = mesh.place(domain.chart.on_mesh(seeds.positions))
    if seeds.replicated:
        own = np.flatnonzero(owners(mesh, blocks).clip(min=0) == rank)
        order = own[np.argsort(keys[own], kind="stable")]
    else:
        order = np.argsort(keys, kind="stable")
    steps = parameters.first_step, parameters.last_step
    if asks_other_ranks(mesh):  # the kernel finds each seed, even for no step, and looks here first
        blocks[blocks != NOWHERE], steps = rank, (parameters.first_step, -1)

    def results(order: NDArray[np.intp], blocks: NDArray[np.int32]) -> Iterator[LaunchResult]:
        for first in range(0, len(order), records.PAGE):
            rows = order[first : first + records.PAGE]
            ids, page = seeds.ids_of(rows), np.empty(len(rows), records.MOVING)
            _fill(page, rows, ids, seeds.positions, blocks, mesh.slots, *steps)
            active, result = compact(page, steps=0)
            if len(active):
                add(active)
            if first_sequence is not None:
                points = np.empty(len(rows), records.POINT)
                points["id"], points["sequence"] = ids, first_sequence
                points["position"] = seeds.positions[rows]
                result = result._replace(points=points)
            yield result

    return len(order), results(order, blocks)


_INDICES, _POSITIONS = array_of(np.int64), array_of(np.float64, 2, readonly=True)
_BLOCKS = array_of(np.int32)


@compiled(array_of(records.MOVING), _INDICES, _INDICES, _POSITIONS, _BLOCKS, _BLOCKS, int, int)
def _fill(
    page: Records,
    rows: Any,
    ids: Any,
    positions: Any,
    blocks: Any,
    slots: Any,
    first_step: int,
    last_step: int,
) -> None:
    for n in range(len(page)):
        particle, row = page[n], rows[n]
        ahead = rows[min(n + _LOOK_AHEAD, len(rows) - 1)]
        prefetch(np.int64(positions.ctypes.data) + ahead * positions.strides[0])
        prefetch(np.int64(blocks.ctypes.data) + ahead * blocks.strides[0])
        for axis in range(3):
            particle["position"][axis] = particle["stage_position"][axis] = positions[row, axis]
            particle["slope_sum"][axis] = 0.0
        particle["id"] = ids[n]
        particle["steps"], particle["stage"], particle["part"] = first_step, 0, records.WHOLE_STEP
        particle["block"] = blocks[row]
        if blocks[row] == NOWHERE:
            particle["status"] = (
                records.OUTSIDE if is_finite(particle["position"]) else records.INVALID
            )
        elif first_step == last_step:
            particle["status"] = records.DONE
        else:
            particle["status"] = (
                records.DEPARTED if slots[blocks[row]] == NOWHERE else records.ACTIVE
            )

"""From a field's name or file to a domain that is cut over the ranks."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Block, Domain, Seeds
from insitu_tune.advection.analysis.tiling import tile_counts
from insitu_tune.advection.mesh.domain import checked_periods
from insitu_tune.core.collective import or_world, together
from insitu_tune.core.communicators import private_comms
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_all_fit
from insitu_tune.core.notices import warn
from insitu_tune.core.workload import as_seeding
from insitu_tune.files import analytic
from insitu_tune.files.field import Corner, Field, Window, within
from insitu_tune.files.formats import open_file
from insitu_tune.files.request import Request, naming

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


_BYTES_AN_OWN_BLOCK, _BYTES_ANY_BLOCK = 6_000, 100  # at the least, while a domain is set up


class _Unpacked(NamedTuple):
    name: str
    shape: tuple[int, ...]
    blocks: list[Block]
    domain: Domain
    region: tuple[Corner, Corner] | None
    checksum: str


class LoadedField(_Unpacked):
    """A field that is ready to advect through. `blocks` are this rank's.

    It unpacks to six items. The others are attributes only.

    Attributes:
        levels: How many time steps the file has.
        times: Their times, if the file states them.
        time_unit: Of those, of the velocity and so of the step size; "" if the file names none.
        time_origin: The date at time 0, as the file writes it, or "".
    """

    levels: int = 1
    times: tuple[float, ...] | None = None
    time_unit = time_origin = ""

    def seeds(self, count: int, seeding: str = "whole", seed: int = 0) -> Seeds:
        """Scatter seeds over the whole field, or over its region. Collective."""
        if as_seeding(seeding) == "whole":
            return Seeds.whole(self.domain, count, seed=seed)
        return Seeds.region(self.domain, count, *(self.region or ()), seed=seed)


def load_field(
    source: str,
    *,
    array: str | None = None,
    blocks: Sequence[int] | None = None,
    comm: Intracomm | None = None,
    time: int | None = None,
    axes: str | None = None,
    origin: Sequence[float] | None = None,
    spacing: Sequence[float] | None = None,
    period: Sequence[float | None] | None = None,
) -> LoadedField:
    """Open a field, and give each rank its share of the blocks. Collective.

    Args:
        source: A file, or a built-in field with an optional size, as in "tokamak:128".
        array: The file's velocity array, or its components as "u,v,w".
        blocks: How many blocks along each axis. Default: one block a rank.
        comm: Default: the world.
        time: The index of a time step; a negative one counts from the end.
        axes: The order of an array's axes, as in "czyx", where the file does not state it.
        origin: The first point, for a file without coordinates. Default 0.
        spacing: The distance between points, for such a file. Default 1.
        period: As for `Domain`.
    """
    comm = or_world(comm)
    sharers = private_comms(comm).node.size
    with together(comm):
        checked_periods(period)
        field = _open(str(source), Request(array, time, axes, origin, spacing, sharers))
        counts = _block_counts(field.shape, blocks, comm.size)
    needed = _bytes_needed(field, counts, comm.rank, comm.size)
    check_all_fit(comm, needed, f"the blocks of {source}")
    with together(comm):
        windows = own_windows(field.shape, counts, comm.rank, comm.size)
        own = [
            Block(
                field.read(window), coords=[c[w] for c, w in zip(field.coords, window, strict=True)]
            )
            for window in windows
        ]
        with naming(str(source)):
            share = reduce(operator.xor, map(partial(_share, field), windows, own), 0)
    checksum = field.checksum
    if field.digest:
        checksum = f"{reduce(operator.xor, comm.allgather(share)):08x}"
    doubts = [field.time_units.doubt] * (field.levels > 1)
    for caveat in filter(None, [*field.caveats, *doubts]) if comm.rank == 0 else ():
        _warn_once(f"{source}: {caveat}")
    domain = Domain(own, comm=comm, period=period)
    loaded = LoadedField(field.name, field.shape, own, domain, field.region, checksum)
    loaded.levels, loaded.times = field.levels, field.times
    loaded.time_unit, loaded.time_origin = field.time_units.unit, field.time_units.since
    return loaded


def open_field(
    source: str,
    array: str | None = None,
    *,
    time: int | None = None,
    axes: str | None = None,
    origin: Sequence[float] | None = None,
    spacing: Sequence[float] | None = None,
) -> Field:
    """Return the built-in field that `source` names, or else open the file. See `load_field`."""
    return _open(str(source), Request(array, time, axes, origin, spacing))


def _open(source: str, request: Request) -> Field:
    name, colon, size = source.partition(":")
    if name in analytic.NAMES:
        if request.array is not None:
            raise InputError(f"the built-in field {name} has no arrays to choose from")
        if colon and not (size.isdecimal() and 2 <= int(size) <= 100_000):
            raise InputError(f"the size in {source!r} must be a number of points, 2 to 100000")
        with naming(source):
            request.refuse_grid_flags()
            request.level()
        return analytic.built_in_field(name, int(size) if colon else analytic.DEFAULT_SIZE)
    with naming(source):
        if not Path(source).exists():
            raise InputError(f"no such file, and no built-in field ({', '.join(analytic.NAMES)})")
        field = open_file(Path(source), request)

    def read(window: Window) -> NDArray[Any]:
        with naming(source):
            return field.read(window)

    return replace(field, read=read, checksum="")


def _share(field: Field, window: Window, block: Block) -> int:
    """A face that two blocks share counts for the upper one."""
    if field.digest is None:
        return 0
    pairs = zip(window, field.shape, strict=True)
    own = tuple(slice(part.start, part.stop - 1 if part.stop < n else n) for part, n in pairs)
    return field.digest.share(own, block.velocity[within(window, own)])


@cache
def _warn_once(message: str) -> None:
    """Pathlines load one file again for each of its time steps."""
    warn(message)


def own_windows(
    shape: Sequence[int], blocks: Sequence[int] | None, rank: int, ranks: int
) -> list[tuple[slice, ...]]:
    """Cut a grid into blocks that share their faces, and return those of `rank`."""
    counts = _block_counts(shape, blocks, ranks)
    cuts = [
        [slice(n * cells // count, (n + 1) * cells // count + 1) for n in range(count)]
        for cells, count in zip(_cells(shape), counts, strict=True)
    ]
    places = np.unravel_index(np.array(_own_blocks(counts, rank, ranks), np.int64), counts)
    return [(cuts[0][i], cuts[1][j], cuts[2][k]) for i, j, k in zip(*places, strict=True)]


def _cells(shape: Sequence[int]) -> list[int]:
    return [max(points - 1, 1) for points in shape]


def _block_counts(shape: Sequence[int], blocks: Sequence[int] | None, ranks: int) -> list[int]:
    counts = [*tile_counts(shape, ranks)] if blocks is None else [*blocks, 1][:3]
    pairs = zip(counts, _cells(shape), strict=False)
    if len(counts) != 3 or any(not 1 <= count <= most for count, most in pairs):
        raise InputError(
            f"a grid of {'x'.join(map(str, shape))} points cannot be cut into "
            f"{'x'.join(map(str, counts))} blocks"
        )
    return [operator.index(count) for count in counts]


def _own_blocks(counts: Sequence[int], rank: int, ranks: int) -> range:
    total = math.prod(counts)
    return range(-(-rank * total // ranks), -(-(rank + 1) * total // ranks))


def _bytes_needed(field: Field, counts: Sequence[int], rank: int, ranks: int) -> int:
    """Estimate a rank's share without listing its blocks, of which there may be billions."""
    total, own = math.prod(counts), len(_own_blocks(counts, rank, ranks))
    points = math.prod(n + count - 1 for n, count in zip(field.shape, counts, strict=True))
    values = own * points * field.point_bytes // total
    return values + own * _BYTES_AN_OWN_BLOCK + total * _BYTES_ANY_BLOCK

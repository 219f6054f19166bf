"""Load a field, by its name or its file, into a domain whose blocks are shared out over ranks."""

import math
import operator
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Block, Domain, Seeds
from insitu_tune.advection.analysis.tiling import tile_counts
from insitu_tune.advection.mesh.coordinates import checked_coordinates
from insitu_tune.advection.mesh.domain import checked_periods, checked_spare_memory
from insitu_tune.advection.mesh.scalars import SPEED, checked_names
from insitu_tune.core.boxes import Box, Window
from insitu_tune.core.checks import as_count, check_types
from insitu_tune.core.collective import Intracomm, or_world, together
from insitu_tune.core.communicators import private_comms
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_all_fit
from insitu_tune.core.notices import note_once, warn_once
from insitu_tune.core.workload import as_seeding
from insitu_tune.files import analytic
from insitu_tune.files.coordinate_systems import (
    AXIS_NAMES,
    radians_per_unit,
    refuse_unnamed_plane,
    unwrapped,
)
from insitu_tune.files.field import AnyField, Corner, Field, GridScalar, ReadOptions
from insitu_tune.files.formats import open_file
from insitu_tune.files.messages import naming
from insitu_tune.meshes.geometry import value_shape
from insitu_tune.meshes.velocity_arrays import MissingArrayError

_BYTES_PER_OWN_BLOCK, _BYTES_PER_BLOCK = 6_000, 100  # at the least, while a domain is set up
_BYTES_PER_SCALAR = 4  # likewise, for a point


class _Unpacked(NamedTuple):
    name: str
    shape: tuple[int, ...]
    blocks: list[Any]
    domain: Domain
    region: tuple[Corner, Corner] | None
    checksum: str


class LoadedField(_Unpacked):
    """A field that is ready to advect through. `blocks` are this rank's.

    It unpacks to six items. The others are attributes only.

    Attributes:
        levels: How many time steps the file has.
        times: Their times, if the file states them.
        time_unit: The unit of the times and of the step size; "" if the file names none.
        time_origin: The date at time 0, as the file writes it, or "".
        is_mesh_file: It was read in pieces, as a curvilinear, unstructured or refined mesh is.
            Its `shape` is then that of the domain's axes.
        axis_names: Three labels for pictures, with the units that are known.
        outlines: Lines of `(n, 3)` points for pictures: an equilibrium's boundary and limiter.
        magnetic_axis: Of an equilibrium, as R, 0, Z; or None.
        default_seeds: For an equilibrium, points from its axis to its boundary; or None.
    """

    levels: int = 1
    times: tuple[float, ...] | None = None
    time_unit = time_origin = ""
    is_mesh_file = False
    axis_names: tuple[str, ...] = AXIS_NAMES["cartesian"]
    outlines: list[NDArray[np.float64]]
    magnetic_axis: NDArray[np.float64] | None = None
    default_seeds: NDArray[np.float64] | None = None

    @classmethod
    def of(cls, field: AnyField, blocks: list[Any], domain: Domain, checksum: str) -> "LoadedField":
        if isinstance(field, Field):
            loaded = cls(field.name, field.shape, blocks, domain, field.region, checksum)
            outlines, loaded.default_seeds, loaded.magnetic_axis = field.landmarks
            names = field.axis_names
        else:
            shape = tuple(len(axis.coords) for axis in domain.axes)
            loaded = cls(field.name, shape, blocks, domain, None, checksum)
            loaded.is_mesh_file, outlines, names = True, (), ()
        loaded.outlines = list(outlines)
        loaded.axis_names = tuple(names or AXIS_NAMES[domain.coordinates])
        loaded.levels, loaded.times = field.levels, field.times
        loaded.time_unit, loaded.time_origin = field.time_units.unit, field.time_units.since
        return loaded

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
    spare_memory: float | None = None,
    solution: str | os.PathLike[str] | None = None,
    coordinates: str | None = None,
    scalars: Sequence[str] | None = None,
) -> LoadedField:
    """Open a field, and give each rank its share of the blocks. Collective.

    Args:
        source: A file, or a built-in field with an optional size, as in "tokamak:128".
        array: The file's velocity array, or its components as "u,v,w".
        blocks: How many blocks along each axis. Default: one block a rank. Of a mesh file, each
            piece is cut so.
        comm: Default: the world.
        time: The index of a time step; a negative one counts from the end.
        axes: The order of an array's axes, as in "czyx", where the file does not state it.
        origin: The first point, for a file without coordinates. Default 0.
        spacing: The distance between points, for such a file. Default 1.
        period, spare_memory: As for `Domain`.
        solution: The values that go with a PLOT3D grid or a Fluent case. Default: by its name.
        coordinates: As for `Domain`. Default: geographic for a file that states degrees and a
            speed, cylindrical for a G-EQDSK file, and else cartesian.
        scalars: The file's arrays to read as well, for `sample` and thresholds.
    """
    comm = or_world(comm)
    sharers, name = private_comms(comm).node.size, str(source)
    with together(comm):
        checked_periods(period)
        checked_spare_memory(spare_memory)
        check_types(str | os.PathLike | None, "a path", solution=solution)
        scalars = checked_names(scalars)
        more = {"solution": solution, "coordinates": coordinates, "scalars": scalars}
        field = open_field(source, array, time, axes, origin, spacing, sharers, **more)
    coordinates = (field.coordinates if isinstance(field, Field) else coordinates) or "cartesian"
    join = partial(
        Domain, comm=comm, period=period, spare_memory=spare_memory, coordinates=coordinates
    )
    if isinstance(field, Field):
        own, checksum, of_scalars = _read_grid(field, name, blocks, comm, scalars)
        _warn_of_caveats(name, field, [], comm)
        domain = join(own)
    else:
        from insitu_tune.files.pieces.reading import read_own  # it needs VTK

        own, checksum, caveats, _, of_scalars = mesh = read_own(field, name, blocks, comm, scalars)
        _warn_of_caveats(name, field, caveats, comm)
        with naming(name):
            try:
                domain = join(own)
            except InputError:  # on every rank
                with together(comm):
                    mesh.name_bad_piece()
                raise
    for scalar, its_blocks in of_scalars.items():
        with naming(name):
            domain.add_scalar(scalar, its_blocks)
    return LoadedField.of(field, own, domain, checksum)


def _warn_of_caveats(source: str, field: AnyField, caveats: Sequence[str], comm: Intracomm) -> None:
    """Give each warning and note once: pathlines load a file again for each time step."""
    if comm.rank == 0:
        of_times = field.time_units.caveat if field.levels > 1 else ""
        for caveat in filter(None, [*caveats, *field.caveats, of_times]):
            warn_once(f"{source}: {caveat}")
        for note in field.notes if isinstance(field, Field) else ():
            note_once(f"{source}: {note}")


def _read_grid(
    field: Field, source: str, blocks: Sequence[int] | None, comm: Intracomm, names: Sequence[str]
) -> tuple[list[Any], str, dict[str, list[Any]]]:
    """Return this rank's blocks, the checksum, and the blocks of each scalar. Collective."""
    with together(comm):
        counts = block_counts(field.shape, blocks, comm.size)
        with naming(source):
            scalars = dict(_find_scalars(field, names))
    point_bytes = field.point_bytes + _BYTES_PER_SCALAR * len(scalars)
    needed = _bytes_needed(field.shape, point_bytes, counts, comm.rank, comm.size)
    check_all_fit(comm, needed, f"the blocks of {source}")
    with together(comm):
        boxes = _own_boxes(field.shape, counts, comm.rank, comm.size)
        own = [_block(field, box.window) for box in boxes]
        with naming(source):
            share = _checksum_share(field, boxes, own)
            of_scalars = {name: _scalar_blocks(s, counts, comm) for name, s in scalars.items()}
    checksum = f"{reduce(operator.xor, comm.allgather(share)):08x}" if field.digest else ""
    return own, checksum, of_scalars


def _find_scalars(field: Field, names: Sequence[str]) -> Iterator[tuple[str, GridScalar]]:
    for name in names:
        try:
            yield name, field.scalar(name)
        except MissingArrayError:
            if name != SPEED:  # which is built in, unless the file has one
                raise


def _scalar_blocks(scalar: GridScalar, counts: Sequence[int], comm: Intracomm) -> list[Any]:
    """A scalar on the cells has a point fewer along each axis than a velocity on the points."""
    shape = [len(line) for line in scalar.coords]
    counts = list(map(min, counts, value_shape(shape, on_cells=True)))
    blocks = (_block(scalar, box.window) for box in _own_boxes(shape, counts, comm.rank, comm.size))
    return [replace(block, velocity=(block.velocity,) * 3) for block in blocks]


def open_field(source: str, *arguments: Any, **keywords: Any) -> AnyField:
    """Return the built-in field that `source` names, or else open the file with `ReadOptions`."""
    source, options = str(source), ReadOptions(*arguments, **keywords)
    if options.coordinates is not None:
        checked_coordinates(options.coordinates)
    name, colon, size = source.partition(":")
    if name in analytic.NAMES:
        if options.array is not None:
            raise InputError(f"the built-in field {name} has no arrays to choose from")
        if options.solution is not None:
            raise InputError(f"the built-in field {name} takes no --solution")
        if colon and not (size.isdecimal() and 2 <= int(size) <= 100_000):
            raise InputError(f"the size in {source!r} must be a number of points, 2 to 100000")
        with naming(source):
            options.refuse_grid_flags()
            options.time_step()
            if options.coordinates not in (None, "cartesian"):
                raise InputError("a built-in field is cartesian; leave out --coordinates")
        return analytic.built_in_field(name, int(size) if colon else analytic.DEFAULT_SIZE)
    with naming(source):
        if not Path(source).exists():
            raise InputError(f"no such file, and no built-in field ({', '.join(analytic.NAMES)})")
        field = open_file(Path(source), options)
        if isinstance(field, Field):
            field = _in_coordinates(field, options.coordinates)
    return replace(field, read=naming(source)(field.read)) if isinstance(field, Field) else field


def _in_coordinates(field: Field, wanted: str | None) -> Field:
    """Take the axes of a grid that has no names or units, in their order, as the user says."""
    if field.coordinates is not None or wanted in (None, "cartesian"):
        if field.coordinates and wanted not in (None, field.coordinates):
            raise InputError(f"it is in {field.coordinates} coordinates; leave out --coordinates")
        return field
    caveats = list(field.caveats)
    factor = radians_per_unit(field.coords[1], caveats) if wanted == "cylindrical" else 1.0

    def placed(coords: Sequence[NDArray[np.float64]]) -> list[NDArray[np.float64]]:
        x, y, z = coords
        return [unwrapped(x, 360) if wanted == "geographic" else x, y * factor, z]

    def scalar(name: str) -> GridScalar:
        found = field.scalar(name)
        return found._replace(coords=placed(found.coords))

    coords = placed(field.coords)
    if wanted == "cylindrical":
        refuse_unnamed_plane(coords[1], len(coords[2]) == 1)
    return replace(field, coords=coords, scalar=scalar, coordinates=wanted, caveats=caveats)


def _block(field: Field | GridScalar, window: Window) -> Block:
    coords = [line[part] for line, part in zip(field.coords, window, strict=True)]
    return Block(field.read(window), coords=coords)


def _checksum_share(field: Field, boxes: Sequence[Box], blocks: Sequence[Block]) -> int:
    """Return this rank's share in the checksum. A face of two blocks counts for the upper one."""
    share = 0
    for box, block in zip(boxes, blocks, strict=True):
        own = box.extended(-(high < n) for high, n in zip(box.high, field.shape, strict=True))
        share ^= field.digest(own, block.velocity[own.within(box)]) if field.digest else 0
    return share


def cut_into_blocks(
    shape: Sequence[int], blocks: Sequence[int] | None, ranks: int
) -> list[list[Box]]:
    """Return the points of each rank's blocks, as `load_field` would share them out."""
    counts = block_counts(shape, blocks, ranks)
    return [_own_boxes(shape, counts, rank, ranks) for rank in range(ranks)]


def _own_boxes(shape: Sequence[int], counts: Sequence[int], rank: int, ranks: int) -> list[Box]:
    numbers = np.array(_own_blocks(counts, rank, ranks), np.int64)
    places, cells = np.transpose(np.unravel_index(numbers, counts)), np.subtract(shape, 1)
    corners = np.hstack([places * cells // counts, (places + 1) * cells // counts + 1])
    return list(map(Box.from_row, corners.tolist()))


def block_counts(shape: Sequence[int], blocks: Sequence[int] | None, ranks: int) -> list[int]:
    counts = tile_counts(shape, ranks) if blocks is None else [*blocks, 1][:3]
    counts = [as_count(count, "a count of blocks") for count in counts]
    pairs = zip(counts, value_shape(shape, on_cells=True), strict=False)
    if len(counts) != 3 or any(not 1 <= count <= cells for count, cells in pairs):
        raise InputError(
            f"a grid of {'x'.join(map(str, shape))} points cannot be cut into "
            f"{'x'.join(map(str, counts))} blocks"
        )
    return counts


def _own_blocks(counts: Sequence[int], rank: int, ranks: int) -> range:
    total = math.prod(counts)
    return range(-(-rank * total // ranks), -(-(rank + 1) * total // ranks))


def _bytes_needed(
    shape: Sequence[int], point_bytes: int, counts: Sequence[int], rank: int, ranks: int
) -> int:
    """Estimate a rank's share without listing its blocks, of which there may be billions."""
    total, own = math.prod(counts), len(_own_blocks(counts, rank, ranks))
    points = math.prod(n + count - 1 for n, count in zip(shape, counts, strict=True))
    values = own * points * point_bytes // total
    return values + own * _BYTES_PER_OWN_BLOCK + total * _BYTES_PER_BLOCK

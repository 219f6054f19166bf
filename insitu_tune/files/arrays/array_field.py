"""A field from the arrays of an HDF5, NetCDF or numpy file."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.arrays.array_choice import choose_variables
from insitu_tune.files.arrays.array_grid import Line, Surroundings
from insitu_tune.files.arrays.axis_order import axis_order
from insitu_tune.files.arrays.roles import seconds_in, units_caveats
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.digests import sampled_digest
from insitu_tune.files.field import Field, Window, bounded, lengths
from insitu_tune.files.geometry import centres
from insitu_tune.files.request import Request
from insitu_tune.files.vectors import component_sets

_SLAB_POINTS = 1 << 21  # unpacked at once, so that reading needs little more than the blocks


def array_field(name: str, found: Sequence[Variable], request: Request) -> Field:
    variables = {variable.name: variable for variable in found}
    parts = choose_variables(variables, request)
    shape, owners = _common_grid(parts)
    others = {key: variable for key, variable in variables.items() if variable not in parts}
    around = Surroundings(others, shape, owners, request.places_grid)
    vector = len(parts) == 1
    letters = axis_order(parts[0].label, shape, around.hints, vector, request.axes, around.measured)
    sizes = dict(zip(letters, shape, strict=True))
    lines = {c: around.line(axis, c) for axis, c in enumerate(letters) if c not in ("", "c")}
    times, time_caveats = _times(lines.get("t"), sizes.get("t", 1))
    level = request.level(sizes.get("t", 1), times)
    if 0 in shape:
        raise InputError(f"{parts[0].label} holds no points")
    coords, grid_caveats = _coordinates(lines, sizes, request)
    reader = _Reader(parts, shape, letters, level, lines)

    along = [parts[0]] * sizes["c"] if vector else list(parts)
    if reader.width == 2:
        along.insert([len(line) for line in coords].index(1), along[0])  # along the flat axis
    sources = [n.source if (n := lines.get(c)) and sizes[c] > 1 else None for c in "xyz"]
    return Field(
        name,
        coords,
        reader.read,
        levels=sizes.get("t", 1),
        times=times,
        point_bytes=reader.width * reader.dtype.itemsize,
        caveats=[*grid_caveats, *reader.caveats, *units_caveats(sources, along), *time_caveats],
        digest=sampled_digest(coords),
    )


def _common_grid(parts: Sequence[Variable]) -> tuple[list[int], list[Variable]]:
    """Return the shape that the components share, and for each axis one that has its length."""
    if len({len(part.shape) for part in parts}) > 1:
        raise _not_one_grid(parts)
    shape = [min(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    owners = []
    for axis, size in enumerate(shape):
        plain = [part for part in parts if part.shape[axis] == size]
        dims = {part.dims[axis] for part in plain if part.dims} - {""}
        if len(dims) > 1 or any(part.shape[axis] > size + 1 for part in parts):
            raise _not_one_grid(parts)
        owners.append(plain[0])
    return shape, owners


def _not_one_grid(parts: Sequence[Variable]) -> InputError:
    return InputError(
        f"{' and '.join(part.label for part in parts)} are not on one grid, nor each on all the "
        "faces across its own axis; interpolate them to common points first"
    )


def _times(line: Line | None, levels: int) -> tuple[tuple[float, ...] | None, list[str]]:
    if line is None or len(times := line.read()) != levels or not np.isfinite(times).all():
        return None, []
    units = line.source.text("units")
    seconds = seconds_in(units)
    odd = units and not seconds and levels > 1
    caveats = [f"its times are left in {units}, which has no known length"] if odd else []
    return tuple((times * (seconds or 1.0)).tolist()), caveats


def _coordinates(
    lines: Mapping[str, Line | None], sizes: Mapping[str, int], request: Request
) -> tuple[list[NDArray[np.float64]], list[str]]:
    bare = [c for c in "xyz" if sizes.get(c, 1) > 1 and lines[c] is None]
    if request.places_grid and not bare:
        raise InputError("it has coordinates of its own; leave out --origin and --spacing")
    origin = _triple(request.origin, "--origin", 0.0, sizes)
    spacing = _triple(request.spacing, "--spacing", 1.0, sizes)
    coords = []
    for letter in "xyz":
        size, line = sizes.get(letter, 1), lines.get(letter)
        check_fits(16 * size, f"the {size:,} coordinates along {letter}")
        values = line.read() if line else origin[letter] + spacing[letter] * np.arange(size)
        values = centres(values) if len(values) > size else values
        widths = np.diff(values)
        if not (np.isfinite(values).all() and ((widths > 0).all() or (widths < 0).all())):
            source = line.source.name if line else "from --origin and --spacing"
            raise InputError(
                f"its {letter} coordinates ({source}) must be finite, and all ascend or all descend"
            )
        coords.append(values)
    if bare and request.spacing is None:
        return coords, [
            f"it has no coordinates for {', '.join(bare)}, so points are taken to be 1 apart; "
            "--origin and --spacing place them"
        ]
    return coords, []


def _triple(given: Any, flag: str, default: float, sizes: Mapping[str, int]) -> dict[str, float]:
    """Take one number for all the axes, one for each, or one for each that is not flat."""
    try:
        numbers = np.asarray(default if given is None else given, np.float64).ravel().tolist()
    except (TypeError, ValueError):
        numbers = []
    long = [letter for letter in "xyz" if sizes.get(letter, 1) > 1]
    if len(numbers) not in (1, 3, len(long)):
        raise InputError(f"{flag} must have a number for each of {', '.join(long)}, not {given}")
    numbers *= 3 if len(numbers) == 1 else 1
    placed = zip("xyz" if len(numbers) == 3 else long, numbers, strict=True)
    return dict.fromkeys("xyz", default) | dict(placed)


class _Reader:
    """Brings windows of the stored arrays to the form `[i, j, k, component]`."""

    def __init__(
        self,
        parts: Sequence[Variable],
        shape: Sequence[int],
        letters: Sequence[str],
        level: int,
        lines: Mapping[str, Line | None],
    ) -> None:
        self._parts, self._letters, self._level = parts, letters, level
        self._sizes = dict.fromkeys("xyzc", 1) | dict(zip(letters, shape, strict=True))
        self._meshes = [(line, line.read()) for line in lines.values() if line and line.spans]
        # Slowest first, as in the file, so that filling the result is a plain copy.
        self._order = [c for c in "xyz" if c not in letters] + [
            c for c in letters if c in set("xyz")
        ]
        self.dtype = np.result_type(*(part.real for part in parts))
        self.width = len(parts) * self._sizes["c"]
        self.caveats = []
        long = [letter for letter in "xyz" if self._sizes[letter] > 1]
        named_x_and_y = component_sets([part.leaf for part in parts], 2)
        if self.width == 2 and "z" in long and (len(long) == 3 or named_x_and_y):
            self.width = 3
            self.caveats.append("it has two components, so the velocity along z is taken as 0")
        self._faces = [np.subtract(part.shape, shape) for part in parts]
        for more, own in zip(self._faces, long if self.width == 2 else "xyz", strict=False):
            if any(map(np.any, self._faces)) and more.tolist() != [c == own for c in letters]:
                raise _not_one_grid(parts)

    def read(self, window: Window) -> NDArray[Any]:
        window = bounded(window, [self._sizes[letter] for letter in "xyz"])
        wanted = dict(zip("xyz", window, strict=True))
        shape = lengths(tuple(wanted[letter] for letter in self._order))
        velocity = np.zeros((*shape, self.width), self.dtype)
        for slab in self._slabs(wanted) if velocity.size else ():
            place = tuple(
                slice(slab[c].start - wanted[c].start, slab[c].stop - wanted[c].start)
                for c in self._order
            )
            self._fill(velocity[place], slab)
        return velocity.transpose(*map(self._order.index, "xyz"), 3)

    def _slabs(self, wanted: dict[str, slice]) -> Iterator[dict[str, slice]]:
        """Cut across the slowest axis, between chunks, so that none is unpacked twice."""
        letter = next(c for c in self._order if self._sizes[c] > 1)
        axis, whole, chunks = self._letters.index(letter), wanted[letter], self._parts[0].chunks
        chunk = max(chunks[axis], 1) if axis < len(chunks) else 1
        layer = math.prod(lengths(tuple(part for c, part in wanted.items() if c != letter)))
        step = max(_SLAB_POINTS // (layer * chunk), 1) * chunk
        cuts = range((whole.start // step + 1) * step, whole.stop, step)
        for start, stop in itertools.pairwise([whole.start, *cuts, whole.stop]):
            yield wanted | {letter: slice(start, stop)}

    def _fill(self, velocity: NDArray[Any], slab: dict[str, slice]) -> None:
        count = self._sizes["c"]
        others = {"t": slice(self._level, self._level + 1), "c": slice(0, count), "": slice(0, 1)}
        window = tuple((slab | others)[letter] for letter in self._letters)
        for line, coordinates in self._meshes:
            line.check_straight(coordinates, window)
        for first, (part, more) in enumerate(zip(self._parts, self._faces, strict=True)):
            grown = zip(window, more.tolist(), strict=True)
            values = part.read(tuple(slice(w.start, w.stop + n) for w, n in grown))
            with np.errstate(all="ignore"):
                for axis in np.flatnonzero(more):
                    values = centres(values.swapaxes(0, axis)).swapaxes(0, axis)
            if count > 1:
                values = np.moveaxis(values, self._letters.index("c"), -1)
            velocity[..., first : first + count] = values.reshape(*velocity.shape[:3], count)

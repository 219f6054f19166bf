"""A field from the arrays of an HDF5, NetCDF or numpy file."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.arrays import cylindrical, systems
from insitu_tune.files.arrays.axes import axis_order, role_of
from insitu_tune.files.arrays.coordinate_search import CoordinateSearch
from insitu_tune.files.arrays.coordinates import CoordinateLine
from insitu_tune.files.arrays.directions import component_labels, find_directions
from insitu_tune.files.arrays.other_meshes import refuse_curved_coordinates, refuse_model_levels
from insitu_tune.files.arrays.reader import ArrayReader, not_one_grid
from insitu_tune.files.arrays.scalars import ArrayScalars, StoredAxis
from insitu_tune.files.arrays.units import convert_times, convert_velocity
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.arrays.velocity_choice import choose_variables
from insitu_tune.files.coordinate_systems import cylindrical_vectors, refuse_unnamed_plane
from insitu_tune.files.digests import sampled_digest
from insitu_tune.files.field import Field, ReadOptions
from insitu_tune.files.messages import only_vector
from insitu_tune.meshes.geometry import centres


def array_field(path: Path, found: Sequence[Variable], options: ReadOptions) -> Field:
    """Choose the velocity, then find its axes, its coordinates, its directions and its units."""
    is_cylindrical, is_chosen = options.coordinates == "cylindrical", options.array is not None
    found, is_named = cylindrical.with_axes_renamed(found) if is_cylindrical else (found, False)
    variables = {variable.name: variable for variable in found}
    if is_cylindrical and not is_chosen:
        grids = [name for name, variable in variables.items() if variable.rank > 1]
        options = options._replace(array=only_vector(cylindrical_vectors(grids)))
    parts = choose_variables(variables, options)
    others = {key: variable for key, variable in variables.items() if variable not in parts}
    refuse_model_levels(parts, others)
    if not is_cylindrical:
        refuse_curved_coordinates(parts, others)
    shape, owners = _common_grid(parts)
    search = CoordinateSearch(others, shape, owners, options.places_grid)
    vector = len(parts) == 1
    letters = axis_order(parts[0].label, shape, search.hints, vector, options.axes, search.fits)
    sizes = dict(zip(letters, shape, strict=True))
    levels, grid = sizes.get("t", 1), search.grid(letters)
    lines, sources = grid.lines, {letter: line.source for letter, line in grid.lines.items()}
    system = systems.choose_system(options.coordinates, sources, parts[0])

    labels = component_labels(parts[0], letters.index("c"), others) if vector else []
    if is_cylindrical:
        axes, caveats = cylindrical.directions(parts, labels, letters, sizes, is_chosen, is_named)
        z_sign = 1.0
    else:
        axes, z_sign, caveats = find_directions(parts, labels, sizes, sources.get("z"))
    components = {
        letter: parts[0 if vector else axes.index(letter)]
        for letter in sorted(axes)
        if sizes.get(letter, 1) > 1 or (is_cylindrical and letter == "y")
    }
    lengths = systems.lengths_in(system, sources)
    factors, speed_units, unit_caveats = convert_velocity(sources, lengths, components)
    if z_sign < 0:
        factors["z"] = -factors.get("z", 1.0)
    time_line = lines.get("t") or _single_time(others, parts[0])
    times, time_units = convert_times(time_line, levels, speed_units)
    level = options.time_step(levels, times)
    if 0 in shape:
        raise InputError(f"{parts[0].label} holds no points")
    coords, grid_caveats = _coordinates(lines, sizes, options, system)
    if is_cylindrical and not is_named and options.axes is None:
        refuse_unnamed_plane(coords[1], len(coords[2]) == 1)
    reader = ArrayReader(parts, shape, letters, level, grid.to_check, axes, factors, is_cylindrical)
    dims = [owner.dims[axis] if owner.dims else "" for axis, owner in enumerate(owners)]
    stored = [
        StoredAxis(*axis) for axis in zip(letters, shape, dims, strict=True) if axis[0] != "c"
    ]
    notes = [systems.GEOGRAPHIC_NOTE] * (system == "geographic" and not options.coordinates)
    return Field(
        path.stem,
        coords,
        reader.read,
        levels=levels,
        times=times,
        time_units=time_units,
        speed_units=speed_units,
        point_bytes=reader.width * reader.dtype.itemsize,
        caveats=[*grid.caveats, *grid_caveats, *caveats, *unit_caveats],
        digest=sampled_digest(coords),
        scalar=ArrayScalars(variables, stored, level, coords).find,
        coordinates=system,
        axis_names=systems.axis_names(system, sources),
        notes=[*notes, *_unused_land_masks(others, options)],
    )


def _common_grid(parts: Sequence[Variable]) -> tuple[list[int], list[Variable]]:
    """Return the shape that the components share, and for each axis a component of that length."""
    if len({len(part.shape) for part in parts}) > 1:
        raise not_one_grid(parts)
    shape = [min(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    owners = []
    for axis, size in enumerate(shape):
        plain = [part for part in parts if part.shape[axis] == size]
        dims = {part.dims[axis] for part in plain if part.dims} - {""}
        if len(dims) > 1 or any(part.shape[axis] > size + 1 for part in parts):
            raise not_one_grid(parts)
        owners.append(plain[0])
    return shape, owners


def _unused_land_masks(others: Mapping[str, Variable], options: ReadOptions) -> list[str]:
    """Return a note on each land mask that the user has not named. Land may be stored as zeros."""
    on_land = {"sea_binary_mask": "<0.5", "land_binary_mask": ">0.5"}
    return [
        f"its land mask {name} is not used, so particles end only where the velocity is missing; "
        f"--stop '{name}{on_land[kind]}' ends them on land"
        for name, variable in others.items()
        if (kind := variable.text("standard_name")) in on_land and name not in options.scalars
    ]


def _single_time(variables: Mapping[str, Variable], array: Variable) -> CoordinateLine | None:
    """Find a time that is a lone number beside the arrays, as in many files of one time step."""
    near = (v for v in variables.values() if array.group.startswith(v.group))
    found = [v for v in near if math.prod(v.shape) == 1 and role_of(v) == "t"]
    found = [v for v in found if v.since or v.leaf.lower() in ("t", "time")]
    valid = [v for v in found if v.text("standard_name") == "time"]  # not a forecast's start
    return CoordinateLine(chosen[0], 0) if len(chosen := valid or found) == 1 else None


def _coordinates(
    lines: Mapping[str, CoordinateLine], sizes: Mapping[str, int], options: ReadOptions, system: str
) -> tuple[list[NDArray[np.float64]], list[str]]:
    bare = [c for c in "xyz" if sizes.get(c, 1) > 1 and c not in lines]
    if options.places_grid and not bare:
        raise InputError("it has coordinates of its own; leave out --origin and --spacing")
    if bare and options.spacing is None and system != "cartesian":
        raise InputError(
            f"it has no coordinates for {', '.join(bare)}; give --origin and --spacing"
        )
    origin = _triple(options.origin, "--origin", 0.0, sizes)
    spacing = _triple(options.spacing, "--spacing", 1.0, sizes)
    coords, caveats = [], list[str]()
    sources = {letter: line.source for letter, line in lines.items()}
    for letter in "xyz":
        size, line = sizes.get(letter, 1), lines.get(letter)
        check_fits(16 * size, f"the {size:,} coordinates along {letter}")
        values = line.read() if line else origin[letter] + spacing[letter] * np.arange(size)
        values = systems.in_units_of(system, letter, values, sources, caveats)
        values = centres(values) if len(values) > size else values
        widths = np.diff(values)
        if not (np.isfinite(values).all() and ((widths > 0).all() or (widths < 0).all())):
            source = line.source.name if line else "from --origin and --spacing"
            raise InputError(
                f"its {letter} coordinates ({source}) must be finite, and all ascend or all descend"
            )
        coords.append(values)
    if bare and options.spacing is None:
        return coords, [
            f"it has no coordinates for {', '.join(bare)}, so points are taken to be 1 apart; "
            "if they are evenly spaced, --origin and --spacing place them"
        ]
    return coords, caveats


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

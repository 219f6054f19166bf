"""The meshes of an openPMD file, in SI units. Its iterations are the time steps."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box, Window
from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.field import array_field
from insitu_tune.files.arrays.hdf5_file import opened, variable_of
from insitu_tune.files.arrays.variables import Variable, texts
from insitu_tune.files.arrays.velocity_choice import choose_variables
from insitu_tune.files.field import Field, ReadOptions
from insitu_tune.files.messages import parsing
from insitu_tune.meshes.geometry import GRIDS

_ITERATION = re.compile(r"(/data/(\d+))/.*")


class _Component(NamedTuple):
    """A component of a record. `position` is its place in a cell, from 0 to 1 along each axis."""

    values: Variable
    position: NDArray[np.float64]
    unit: float


def open_openpmd(path: Path, options: ReadOptions) -> Field:
    """The user chooses a vector by its record's name, such as "E", or by its components' paths."""
    options.refuse_grid_flags()
    with parsing("HDF5"), opened(path) as file:
        iterations = _iterations(file)
        times = _times(file, iterations)
        wanted = [name.strip() for name in (options.array or "").split(",") if name]
        named = [n for n, name in enumerate(iterations) if f"{name}/" in f"/{options.array}"]
        if named and options.time is None:
            options = options._replace(time=named[0])
        records = [*iterations.values()][options.time_step(len(iterations), times)]
        variables = [variable for record in records for variable in _variables(path, record)]
        leaves = {variable.name: variable for variable in variables}
        names = [next((p for p in name.split("/")[::-1] if p in leaves), name) for name in wanted]
        options = ReadOptions(",".join(dict.fromkeys(names)) or None, sharers=options.sharers)
        times = _times(file, iterations, choose_variables(leaves, options)[0].name)
    return replace(array_field(path, variables, options), levels=len(iterations), times=times)


def is_mesh_record(item: Any) -> bool:
    return "gridSpacing" in item.attrs and "axisLabels" in item.attrs


def _iterations(file: Any) -> dict[str, list[Any]]:
    """Return the mesh records by the path of their iteration, in the order of their numbers."""
    records: list[Any] = []
    file.visititems(lambda _, item: records.append(item) if is_mesh_record(item) else None)
    found: dict[tuple[int, str], list[Any]] = {}
    for record in records:
        match = _ITERATION.fullmatch(record.name)
        found.setdefault((int(match[2]), match[1]) if match else (0, "/"), []).append(record)
    return {name: found[number, name] for number, name in sorted(found)}


def _times(
    file: Any, iterations: dict[str, list[Any]], record: str = ""
) -> tuple[float, ...] | None:
    """Return the times of the iterations in seconds, each moved by the record's `timeOffset`."""
    times = []
    for name, records in iterations.items():
        if "time" not in (iteration := file[name]).attrs:
            return None
        offsets = (
            _numbers(r, "timeOffset", 0)[0] for r in records if r.name.endswith(f"/{record}")
        )
        time = _numbers(iteration, "time", 0)[0] + next(offsets, 0)
        times.append(float(time * _numbers(iteration, "timeUnitSI", 1)[0]))
    return tuple(times)


def _numbers(item: Any, key: str, default: float) -> NDArray[np.float64]:
    return np.ravel(item.attrs.get(key, default)).astype(np.float64)


def _variables(path: Path, record: Any) -> list[Variable]:
    """Return a record as one array, with a last axis if it is a vector, and its coordinates."""
    name = record.name.rpartition("/")[2]
    way = -1 if texts(record.attrs.get("dataOrder", "C")) == ["F"] else 1
    axes = [label.lower() for label in texts(record.attrs.get("axisLabels", ()))][::way]
    geometry = "".join(texts(record.attrs.get("geometry", "cartesian")))
    if geometry != "cartesian" or not set(axes) <= set("xyz") or not axes:
        kind = "cylindrical (thetaMode)" if geometry == "thetaMode" else geometry
        raise InputError(f"its mesh {name} is {kind}, with the axes {axes}; {GRIDS}")
    is_scalar = hasattr(record, "dtype") or "value" in record.attrs
    items = {"": record} if is_scalar else dict(record)
    parts = [_component(path, item, way, len(axes)) for item in items.values()]
    if len({part.values.shape for part in parts}) != 1 or len(parts[0].values.shape) != len(axes):
        return []

    # Staggered components are interpolated to the farthest of their positions.
    positions = np.array([part.position for part in parts])
    common = positions.max(axis=0)
    shape = tuple((parts[0].values.shape - (positions < common).any(axis=0)).tolist())
    unit, spacing, offset = (
        np.broadcast_to(_numbers(record, key, default)[::way], len(axes))
        for key, default in (("gridUnitSI", 1), ("gridSpacing", 1), ("gridGlobalOffset", 0))
    )
    ends = zip(axes, shape, unit * (offset + common * spacing), unit * spacing, strict=True)
    lines = [_line(*each) for each in ends]
    dims, fetch = [line.name for line in lines], partial(_interpolated, parts, common, shape)
    dtype = np.result_type(*(part.values.real for part in parts))
    if is_scalar:
        return [Variable(name, shape, dtype, lambda w: fetch(w)[..., 0], {}, dims, dims), *lines]
    labels = [*[()] * len(axes), [*items]]
    vector = Variable(
        name, (*shape, len(parts)), dtype, fetch, {}, [*dims, "component"], [*dims, ""]
    )
    return [replace(vector, labels=labels), *lines]


def _component(path: Path, item: Any, way: int, axes: int) -> _Component:
    if hasattr(item, "dtype"):
        values = variable_of(path, item.name, item)
    else:  # a constant, given as one value and a shape
        shape = tuple(map(int, item.attrs["shape"]))
        same = np.broadcast_to(np.float32(0) + np.ravel(item.attrs["value"])[0], shape)
        values = Variable(item.name, shape, same.dtype, same.__getitem__)
    position = np.broadcast_to(_numbers(item, "position", 0)[::way], axes)
    return _Component(values, position, float(_numbers(item, "unitSI", 1)[0]))


def _line(letter: str, count: int, first: float, spacing: float) -> Variable:
    """Records on one grid get coordinates of one name."""
    name = f"{letter}={first:.9g}{spacing:+.9g}*{count}"

    def fetch(window: Window) -> NDArray[np.float64]:
        return first + spacing * np.arange(*window[0].indices(count))

    return Variable(name, (count,), np.dtype(np.float64), fetch, {"axis": letter}, [name])


def _interpolated(
    parts: Sequence[_Component], common: NDArray[np.float64], shape: Sequence[int], window: Window
) -> NDArray[Any]:
    box = Box.from_window(window, shape)
    dtype = np.result_type(*(part.values.real for part in parts))
    result = np.empty((*box.shape, len(parts)), dtype)
    for number, (variable, position, unit) in enumerate(parts):
        shifts = (common - position).tolist()
        values = variable.read(box.extended(shift > 0 for shift in shifts).window)
        for axis in np.flatnonzero(shifts):
            rows = values.swapaxes(0, axis)
            values = (rows[:-1] + shifts[axis] * (rows[1:] - rows[:-1])).swapaxes(0, axis)
        result[..., number] = values * unit
    return result

"""The data sets of an HDF5 file, read as hyperslabs."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Window
from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.arrays.field import array_field
from insitu_tune.files.arrays.variables import (
    Variable,
    as_labels,
    may_label,
    numeric,
    with_loose_labels,
)
from insitu_tune.files.field import Field, ReadOptions
from insitu_tune.files.guards.hdf5 import check_filters, check_virtual_sources
from insitu_tune.files.messages import parsing
from insitu_tune.meshes.velocity_arrays import component_sets

with needs_extra("files", "reading an HDF5 or NetCDF file"):
    import h5py

_EMPTY_SCALE = b"This is a netCDF dimension but not"  # how NetCDF marks an axis with no values


def open_options(path: Path) -> dict[str, Any]:
    """Ask for no lock: many cluster file systems have none, and a writer may hold it."""
    try:
        h5py.File(path, "r", locking=False).close()
    except (OSError, ValueError) as error:
        if "locking" not in str(error):
            raise
        return {}  # this process has the file open with a lock, or HDF5 is too old to choose
    return {"locking": False}


def opened(path: Path) -> Any:
    return h5py.File(path, "r", **open_options(path))


def open_plain(path: Path, options: ReadOptions) -> Field:
    with parsing("HDF5"), opened(path) as file:
        sets = dict(_data_sets(file, "", []))
        found = [part for name in sets for part in numeric(variable_of(path, name, sets[name]))]
        lists = {n: as_labels(d[()]) for n, d in sets.items() if may_label(d.shape, d.dtype)}
    return array_field(path, with_loose_labels(found, lists), options)


def _data_sets(group: Any, prefix: str, above: list[Any]) -> Iterator[tuple[str, Any]]:
    """Unlike h5py's own walk, this follows soft and external links."""
    for name in group:
        if isinstance(group.get(name, getlink=True), h5py.HardLink):
            item = group[name]
        elif (item := group.get(name)) is None:
            if any(name in family for family in component_sets(list(group), 2)):
                raise InputError(f"{prefix}{name} is a link to something that is missing")
            continue
        if isinstance(item, h5py.Group) and item not in (*above, group):
            yield from _data_sets(item, f"{prefix}{name}/", [*above, group])
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            mark = item.attrs.get("NAME")
            if not (isinstance(mark, bytes) and mark.startswith(_EMPTY_SCALE)):
                yield f"{prefix}{name}", item


def variable_of(path: Path, name: str, data: Any) -> Variable:
    scales = [(axis[0].name or "").lstrip("/") if len(axis) else "" for axis in data.dims]
    dims = [a.label or scale.rpartition("/")[2] for a, scale in zip(data.dims, scales, strict=True)]
    plain = data.dtype.kind in "fiu" and not data.dtype.shape
    labels = [
        as_labels(axis[0][()]) if len(axis) and may_label(axis[0].shape, axis[0].dtype) else []
        for axis in data.dims
    ]
    return Variable(
        name,
        data.shape + data.dtype.shape,  # each value may itself be an array
        data.dtype.base,
        partial(fetch, path, name),
        _attributes(data),
        dims + [""] * len(data.dtype.shape),
        scales + [""] * len(data.dtype.shape),
        data.chunks or (),
        (data.fillvalue or None) if plain else None,  # the default, 0, is a value like any other
        labels + [[]] * len(data.dtype.shape),
    )


def _attributes(data: Any) -> dict[str, Any]:
    found = {}
    for key in data.attrs:
        with suppress(OSError, TypeError):  # a type that numpy lacks
            found[key] = data.attrs[key]
    return found


def fetch(path: Path, name: str, window: Window) -> NDArray[Any]:
    with parsing("HDF5"), opened(path) as file:
        data = file[name]
        check_filters(data)
        check_virtual_sources(data)
        return np.asarray(data[window[: data.ndim]][(..., *window[data.ndim :])])

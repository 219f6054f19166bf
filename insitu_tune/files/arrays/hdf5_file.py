"""The data sets of an HDF5 file, read as hyperslabs."""

from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.extras import needs_extra
from insitu_tune.files.arrays.other_meshes import refuse_other_layouts
from insitu_tune.files.arrays.variables import (
    Variable,
    as_labels,
    may_label,
    numeric,
    texts,
    with_loose_labels,
)
from insitu_tune.files.field import Window
from insitu_tune.files.request import parsing
from insitu_tune.meshes.geometry import GRIDS, vtk_mesh_name
from insitu_tune.meshes.velocity_arrays import component_sets

with needs_extra("files", "reading an HDF5 or NetCDF file"):
    import h5py

_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
_EMPTY_SCALE = b"This is a netCDF dimension but not"  # how NetCDF marks an axis with no values


class Layout(Enum):
    """The conventions by which an HDF5 file says what its arrays mean."""

    PLAIN = auto()
    NETCDF = auto()
    VTKHDF = auto()
    OPENPMD = auto()


def open_options(path: Path) -> dict[str, Any]:
    """Take no lock: many cluster file systems refuse them, and a writer may hold one."""
    try:
        h5py.File(path, "r", locking=False).close()
    except (OSError, ValueError) as error:
        if "locking" not in str(error):
            raise
        return {}  # this process has the file open with a lock, or HDF5 is too old to choose
    return {"locking": False}


def opened(path: Path) -> Any:
    return h5py.File(path, "r", **open_options(path))


def layout_of(path: Path) -> Layout:
    """Refuse, by its name, a kind of mesh that cannot be taken."""
    with parsing("HDF5"), opened(path) as file:
        if "_NCProperties" in file.attrs or path.suffix.lower() in _NETCDF_SUFFIXES:
            return Layout.NETCDF
        if "VTKHDF" in file:
            kind = "".join(texts(file["VTKHDF"].attrs.get("Type", "")))
            if kind == "ImageData" or (not kind and "WholeExtent" in file["VTKHDF"].attrs):
                return Layout.VTKHDF
            if kind == "RectilinearGrid":
                raise InputError("of VTKHDF files only image data is read; save this one as .vtr")
            raise InputError(f"it is a VTKHDF file of {vtk_mesh_name(kind)}; {GRIDS}")
        refuse_other_layouts(file)
        has_meshes = file.visititems(lambda _, item: is_openpmd_mesh(item) or None)
        return Layout.OPENPMD if has_meshes else Layout.PLAIN


def is_openpmd_mesh(item: Any) -> bool:
    return "gridSpacing" in item.attrs and "axisLabels" in item.attrs


def hdf5_variables(path: Path) -> list[Variable]:
    with parsing("HDF5"), opened(path) as file:
        sets = dict(_data_sets(file, "", []))
        found = [part for name in sets for part in numeric(variable_of(path, name, sets[name]))]
        lists = {n: as_labels(d[()]) for n, d in sets.items() if may_label(d.shape, d.dtype)}
        return with_loose_labels(found, lists)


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
        _check_readable(data)
        return np.asarray(data[window[: data.ndim]][(..., *window[data.ndim :])])


def _check_readable(data: Any) -> None:
    properties = data.id.get_create_plist()
    for index in range(properties.get_nfilters()):
        code, _, _, title = properties.get_filter(index)
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{data.name} is compressed with the filter {code} "
                f"({title.decode(errors='replace')[:40]}), which is not on HDF5_PLUGIN_PATH"
            )
    # HDF5 would silently give the fill value for these.
    for source in {s.file_name for s in data.virtual_sources()} if data.is_virtual else ():
        places = Path(source), Path(data.file.filename).parent / source
        if source != "." and "%b" not in source and not any(map(Path.is_file, places)):
            raise InputError(f"{data.name} is made of other files, and {source} is missing")

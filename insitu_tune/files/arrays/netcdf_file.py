"""The variables of a NetCDF file, read through xarray a window at a time."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Window
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.arrays.field import array_field
from insitu_tune.files.arrays.hdf5_file import open_options
from insitu_tune.files.arrays.variables import Variable, as_labels, may_label, numeric, plain_key
from insitu_tune.files.field import Field, ReadOptions
from insitu_tune.files.guards.netcdf import check_length
from insitu_tune.files.messages import parsing

with needs_extra("files", "reading a NetCDF file"):
    import xarray

# What the library leaves where nothing was written. Bytes have no value to spare for it.
_DEFAULT_FILLS = {"f4": 15 * 2.0**119, "f8": 15 * 2.0**119, "i2": -32_767, "i4": -2_147_483_647}
_DEFAULT_FILLS |= {"u2": 2**16 - 1, "u4": 2**32 - 1, "i8": 2 - 2**63, "u8": 2**64 - 2}


def open_classic(path: Path, options: ReadOptions) -> Field:
    with needs_extra("files", "reading a NetCDF file"), warnings.catch_warnings(action="ignore"):
        import netCDF4  # noqa: F401
    check_length(path)
    with _reading():
        found = _variables(partial(xarray.backends.NetCDF4DataStore.open, str(path)), _fetch)
    return array_field(path, found, options)


def open_netcdf4(path: Path, options: ReadOptions) -> Field:
    """Read through h5netcdf, which can turn off locks for one file."""
    with needs_extra("files", "reading a NetCDF file"):
        import h5netcdf  # noqa: F401
    with _reading():
        keywords = {"phony_dims": "access", "driver_kwds": open_options(path)}
        open_store = partial(xarray.backends.H5NetCDFStore.open, str(path), **keywords)
        found = _variables(open_store, _fetch_and_close)
    return array_field(path, found, options)


@contextmanager
def _reading() -> Iterator[None]:
    with parsing("xarray"), warnings.catch_warnings(action="ignore"):  # of other variables
        yield


def _walk(open_store: Callable[..., Any], group: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield each variable's path, its store, and its values as they are stored."""
    with closing(open_store(group=group or None)) as store:
        variables, children = store.get_variables(), list(store.ds.groups)
    for name, values in variables.items():
        yield f"{group}/{name}".lstrip("/"), store, values
    for child in children:
        yield from _walk(open_store, f"{group}/{child}")


def _variables(open_store: Callable[..., Any], fetch: Callable[..., Any]) -> list[Variable]:
    stored = {name: (store, values) for name, store, values in _walk(open_store)}
    lines = {name: values.dims[0] for name, (_, values) in stored.items() if values.ndim == 1}
    labels = {  # of several lists along an axis, the one with its name counts
        values.dims[0]: as_labels(fetch(store, values, ()))
        for name, (store, values) in sorted(stored.items(), key=lambda v: v[0] in v[1][1].dims)
        if may_label(values.shape, values.dtype)
    }
    found: list[Variable] = []
    for name, (store, values) in stored.items():
        default = _DEFAULT_FILLS.get(values.dtype.str[1:])
        # Packing tools use the whole range of the integers, the default mark included.
        marked = {"fillvalue", "scalefactor"} & set(map(plain_key, values.attrs))
        variable = Variable(
            name,
            values.shape,
            values.dtype,
            partial(fetch, store, values),
            values.attrs,
            ["" if dim.startswith("phony_dim") else dim for dim in values.dims],
            [_scale(name, dim, lines) for dim in values.dims],
            values.encoding.get("chunksizes") or (),
            None if marked else default,
            [labels.get(dim, ()) for dim in values.dims],
        )
        found += numeric(variable)
    return found


def _scale(name: str, dim: str, lines: dict[str, str]) -> str:
    """Find the variable that is named like an axis, in the nearest group that has one."""
    groups = name.split("/")[:-1]
    places = ("/".join([*groups[:depth], dim]) for depth in range(len(groups), -1, -1))
    return next((place for place in places if lines.get(place) == dim), "")


def _fetch(store: Any, values: Any, window: Window) -> NDArray[Any]:
    with _reading():
        return np.asarray(values[window].values)  # xarray opens the store again if need be


def _fetch_and_close(store: Any, values: Any, window: Window) -> NDArray[Any]:
    """While HDF5 has a file open, nothing else in the process can write to it."""
    with closing(store):
        return _fetch(store, values, window)

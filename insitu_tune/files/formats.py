"""Hand a field file to the reader of its format."""

from pathlib import Path

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.field import array_field
from insitu_tune.files.arrays.numpy_file import numpy_variables
from insitu_tune.files.field import Field
from insitu_tune.files.request import Request
from insitu_tune.files.signatures import Format, identify


def open_file(path: Path, request: Request, in_series: bool = False) -> Field:
    """Each reader loads its library only when it is needed."""
    match kind := identify(path):
        case Format.NPY | Format.NPZ:
            return array_field(path.stem, numpy_variables(path, request.sharers), request)
        case Format.CLASSIC_NETCDF:
            from insitu_tune.files.arrays.netcdf_file import classic_variables

            return array_field(path.stem, classic_variables(path), request)
        case Format.HDF5:
            return _open_hdf5(path, request)
        case Format.LEGACY_VTK | Format.XML_VTK:
            from insitu_tune.files.vtk import field as vtk_field

            if kind == Format.LEGACY_VTK:
                return vtk_field.open_legacy(path, request)
            return vtk_field.open_xml(path, request, None if in_series else _open_member)
    raise InputError(kind)


def _open_member(path: Path, request: Request) -> Field:
    return open_file(path, request, in_series=True)


def _open_hdf5(path: Path, request: Request) -> Field:
    from insitu_tune.files.arrays.hdf5_file import Layout, hdf5_variables, layout_of
    from insitu_tune.files.arrays.hdf5_heaps import check_heaps

    check_heaps(path)
    layout = layout_of(path)
    if layout == Layout.NETCDF:
        from insitu_tune.files.arrays.netcdf_file import netcdf4_variables

        return array_field(path.stem, netcdf4_variables(path), request)
    placed_by_user = request.axes is not None and request.spacing is not None
    if layout == Layout.VTKHDF and not placed_by_user:
        from insitu_tune.files.vtk.hdf import open_vtkhdf

        return open_vtkhdf(path, request)
    if layout == Layout.OPENPMD and not placed_by_user:
        from insitu_tune.files.arrays.openpmd import open_openpmd

        return open_openpmd(path, request)
    return array_field(path.stem, hdf5_variables(path), request)

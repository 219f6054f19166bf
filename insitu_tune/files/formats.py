"""Tell a field file's format by its content, and hand it to its reader."""

from codecs import BOM_UTF8
from pathlib import Path

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.array_field import array_field
from insitu_tune.files.arrays.hdf5_heaps import check_heaps
from insitu_tune.files.arrays.numpy_file import NUMPY_MARKS, numpy_variables
from insitu_tune.files.field import Field
from insitu_tune.files.request import Request

_HDF5_MARK = b"\x89HDF\r\n\x1a\n"
_HDF5_STARTS = (0, 512, 1024, 2048)  # MATLAB and others put a block of their own first
_REMEDIES = {
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"version https://git-lfs": "it is only a Git LFS pointer; run git lfs pull",
    b"MATLAB 5.0": "it is a MATLAB file of a kind that is not HDF5; save it with -v7.3",
    b"GRIB": "it is a GRIB file; convert it to NetCDF",
}


def open_file(path: Path, request: Request) -> Field:
    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith(NUMPY_MARKS):
        return array_field(path.stem, numpy_variables(path, request.sharers), request)
    if start.startswith((b"CDF\1", b"CDF\2", b"CDF\5")):
        from insitu_tune.files.arrays.netcdf_file import classic_variables

        return array_field(path.stem, classic_variables(path), request)
    if any(start.startswith(_HDF5_MARK, offset) for offset in _HDF5_STARTS):
        from insitu_tune.files.arrays.hdf5_file import hdf5_variables, is_netcdf

        check_heaps(path)
        if not is_netcdf(path):
            return array_field(path.stem, hdf5_variables(path), request)
        from insitu_tune.files.arrays.netcdf_file import netcdf4_variables

        return array_field(path.stem, netcdf4_variables(path), request)
    if b"<VTKFile" in start or start.removeprefix(BOM_UTF8).lstrip().lower().startswith(b"# vtk"):
        from insitu_tune.files.vtk_field import open_vtk

        return open_vtk(path, request)
    cause = next((text for mark, text in _REMEDIES.items() if start.startswith(mark)), None)
    foreign = "it is not a VTK file, nor HDF5, NetCDF, .npy or .npz" if start else "it is empty"
    raise InputError(cause or foreign)

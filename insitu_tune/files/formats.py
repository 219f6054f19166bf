"""The table from a file's first bytes to its reader, and what to say of files that have none.

To add a format, write a function from a path and `ReadOptions` to a `Field` or a `MeshField`, and
give it a row in `_FORMATS`. A reader is named, not imported, so that its library is loaded only for
such a file.
"""

import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

from insitu_tune.core.errors import InputError
from insitu_tune.files.field import AnyField, ReadOptions


class Format(NamedTuple):
    """The readers of a file format, each as "module:function" within this package.

    Attributes:
        arrays: For seeds, from a path to its `Variable`s.
        points: For seeds, from a path to its mesh's points, or None.
    """

    field: str
    arrays: str = ""
    points: str = ""


_NUMPY = Format("arrays.numpy_file:open_numpy", arrays="arrays.numpy_file:numpy_variables")
_AMREX, _FLUENT = Format("solvers.amrex:open_amrex"), Format("solvers.fluent:open_fluent")
_OPENFOAM, _PLOT3D = Format("solvers.openfoam:open_openfoam"), Format("solvers.plot3d:open_plot3d")
_FORMATS = {  # by a regular expression for the first bytes
    rb"\x93NUMPY": _NUMPY,
    rb"PK\x03\x04.{26}[^\0]*?\.npy": _NUMPY,
    rb"CDF[\x01\x02\x05].*\nnum_el_blk\0": Format("solvers.exodus:open_exodus"),
    rb"CDF[\x01\x02\x05]": Format("arrays.netcdf_file:open_classic"),
    # MATLAB puts a block of its own first.
    rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n": Format("hdf5_layouts:open_hdf5"),
    rb"(\xef\xbb\xbf)?\s*(?i:# vtk datafile)": Format(
        "vtk.legacy:open_legacy", points="vtk.legacy:legacy_points"
    ),
    rb".*<VTKFile": Format("vtk.xml_files:open_xml", points="vtk.xml_files:xml_points"),
    rb"HyperCLaw|NavierStokes-V": _AMREX,
    rb".*\bFoamFile\s*\{": _OPENFOAM,
    rb'\s*\([01] "': _FLUENT,
    rb".{4}ADF Database": Format("solvers.cgns:open_cgns"),
    rb"(\xef\xbb\xbf)?(#[^\n]*\n|\s)*FORMAT\s+type:\s*(ensight|master_server)": Format(
        "solvers.ensight:open_ensight"
    ),
}
_NAMES = {  # of files whose first bytes say nothing, by a regular expression for the name
    r".*\.(open)?foam": _OPENFOAM,
    r".*\.(cas|msh)": _FLUENT,
    r".*\.series": Format("vtk.xml_files:open_json_series"),
    r".*\.(xyz|x|g|grd|p3d)|.*xyz\.(bin|dat|fmt)": _PLOT3D,
}
_FOLDERS = {  # by what they hold
    ("Level_0",): _AMREX,
    ("constant/polyMesh", "system/controlDict", "processor0/constant"): _OPENFOAM,
}


def open_file(path: Path, options: ReadOptions) -> AnyField:
    found = identify(path)
    if found == _UNKNOWN and options.solution is not None:
        found = _PLOT3D  # whose files have no mark, and any names
    if isinstance(found, str):
        raise InputError(found)
    return open_with(found.field, path, options)


def open_with(reader: str, path: Path, options: ReadOptions) -> AnyField:
    may_take_solution = _PLOT3D.field, _FLUENT.field, "hdf5_layouts:open_hdf5"
    if options.solution is not None and reader not in may_take_solution:
        raise InputError("--solution is for a PLOT3D grid or a Fluent case, and it is neither")
    return cast(AnyField, load_reader(reader)(path, options))


def load_reader(name: str) -> Any:
    return resolve_name(f"{__package__}.{name}")


def not_read(what: str) -> str:
    return f"it is {what}, which is not read; convert it to one of VTK's formats"


_UNKNOWN = (
    "it is not a VTK file, nor HDF5, NetCDF, .npy, .npz, Exodus, CGNS, EnSight or Fluent; "
    "if it is a PLOT3D grid, give --solution"
)
_REFUSED = {
    rb"PK\x03\x04": "it is a zip file with no numpy arrays in it; unpack it first",
    rb"\x1f\x8b": "it is compressed with gzip; unpack it first",
    rb"version https://git-lfs": "it is only a Git LFS pointer; run git lfs pull",
    rb"MATLAB 5\.0": "it is a MATLAB file of a kind that is not HDF5; save it with -v7.3",
    rb"GRIB": "it is a GRIB file; convert it to NetCDF",
    rb'\s*\{.*"xyz"\s*:': "it is ParaView's list of PLOT3D files; name the grid file itself",
    rb"\$MeshFormat": not_read("a Gmsh file (an unstructured mesh)"),
    rb"#std \d": not_read("a Nek5000 or NekRS file (an unstructured mesh)"),
    rb"#!TDV": not_read("a Tecplot file"),
    rb".*<Xdmf": not_read("an XDMF file"),
    rb"\s*EFIT": not_read("a G-EQDSK equilibrium (in cylindrical coordinates)"),
}
_REFUSED_NAMES = {
    r".*\.q|.*q\.bin": "it is named as a PLOT3D solution; name the grid, and this with --solution"
}
_REFUSED_FOLDERS = {
    (".zgroup", ".zarray", "zarr.json"): "it is a Zarr store; convert it to NetCDF",
    ("md.idx",): not_read("an ADIOS2 data set"),
}


def identify(path: Path) -> Format | str:
    """Return a file's format, or else what to tell the user who gave it as a field."""
    if path.is_dir():
        folders = (_FOLDERS | _REFUSED_FOLDERS).items()
        found = (text for names, text in folders if any((path / n).exists() for n in names))
        return next(found, "it is a folder; name a file in it")
    if not path.is_file() and path.exists():
        return "it is not a regular file"  # to look into a pipe would use it up
    with path.open("rb") as file:
        start = file.read(4096)
    for signature, kind in (_FORMATS | _REFUSED).items():
        if re.match(signature, start, re.DOTALL):
            return kind
    for name, kind in (_NAMES | _REFUSED_NAMES).items():
        if re.fullmatch(name, path.name.lower()) and (start or kind == _OPENFOAM):
            return kind
    return _UNKNOWN if start else "it is empty"

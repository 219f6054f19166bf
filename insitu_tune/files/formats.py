"""The table from a file's first bytes to its reader, and what to say of files that have none.

To add a format, write a function from a path and `ReadOptions` to a `Field`, and give it a row in
`_FORMATS`. A reader is named, not imported, so that its library is loaded only for such a file.
"""

import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

from insitu_tune.core.errors import InputError
from insitu_tune.files.field import Field, ReadOptions
from insitu_tune.meshes.geometry import GRIDS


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
_FORMATS = {  # by a regular expression for the first bytes
    rb"\x93NUMPY": _NUMPY,
    rb"PK\x03\x04.{26}[^\0]*?\.npy": _NUMPY,
    rb"CDF[\x01\x02\x05]": Format("arrays.netcdf_file:open_classic"),
    # MATLAB puts a block of its own first.
    rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n": Format("hdf5_layouts:open_hdf5"),
    rb"(\xef\xbb\xbf)?\s*(?i:# vtk datafile)": Format(
        "vtk.legacy:open_legacy", points="vtk.legacy:legacy_points"
    ),
    rb".*<VTKFile": Format("vtk.xml_files:open_xml", points="vtk.xml_files:xml_points"),
}


def open_file(path: Path, options: ReadOptions) -> Field:
    if isinstance(found := identify(path), str):
        raise InputError(found)
    return cast(Field, load_reader(found.field)(path, options))


def load_reader(name: str) -> Any:
    return resolve_name(f"{__package__}.{name}")


def _other(what: str) -> str:
    return f"it is {what}, which is not read; {GRIDS}, from VTK, HDF5, NetCDF and numpy files"


_AMREX = _other("an AMReX plotfile (AMR)")
_OPENFOAM = _other("an OpenFOAM case (an unstructured mesh)")
_REFUSED = {
    rb"PK\x03\x04": "it is a zip file with no numpy arrays in it; unpack it first",
    rb"\x1f\x8b": "it is compressed with gzip; unpack it first",
    rb"version https://git-lfs": "it is only a Git LFS pointer; run git lfs pull",
    rb"MATLAB 5\.0": "it is a MATLAB file of a kind that is not HDF5; save it with -v7.3",
    rb"GRIB": "it is a GRIB file; convert it to NetCDF",
    rb"HyperCLaw": _AMREX,
    rb".*\bFoamFile\s*\{": _OPENFOAM,
    rb'\s*\([01] "': _other("a Fluent file (an unstructured mesh)"),
    rb".{4}ADF Database": _other("a CGNS file (a curvilinear or unstructured mesh)"),
    rb"(#[^\n]*\n|\s)*FORMAT\s+type:\s*ensight": _other("an EnSight case"),
    rb"\$MeshFormat": _other("a Gmsh file (an unstructured mesh)"),
    rb"#std \d": _other("a Nek5000 or NekRS file (an unstructured mesh)"),
    rb"#!TDV": _other("a Tecplot file"),
    rb".*<Xdmf": _other("an XDMF file"),
    rb"\s*EFIT": _other("a G-EQDSK equilibrium (in cylindrical coordinates)"),
}
_REFUSED_SUFFIXES = {".foam": _OPENFOAM} | dict.fromkeys(
    (".xyz", ".x", ".q", ".p3d"), _other("a PLOT3D file (a curvilinear grid), by its name")
)
_REFUSED_FOLDERS = {
    ("Level_0",): _AMREX,
    ("constant/polyMesh", "system/controlDict", "processor0/constant"): _OPENFOAM,
    (".zgroup", ".zarray", "zarr.json"): "it is a Zarr store; convert it to NetCDF",
    ("md.idx",): _other("an ADIOS2 data set"),
}


def identify(path: Path) -> Format | str:
    """Return a file's format, or else what to tell the user who gave it as a field."""
    if path.is_dir():
        folders = _REFUSED_FOLDERS.items()
        found = (text for names, text in folders if any((path / n).exists() for n in names))
        return next(found, "it is a folder; name a file in it")
    if not path.is_file() and path.exists():
        return "it is not a regular file"  # to look into a pipe would use it up
    with path.open("rb") as file:
        start = file.read(4096)
    for signature, kind in (_FORMATS | _REFUSED).items():
        if re.match(signature, start, re.DOTALL):
            return kind
    unknown = "it is not a VTK file, nor HDF5, NetCDF, .npy or .npz" if start else "it is empty"
    return _REFUSED_SUFFIXES.get(path.suffix.lower(), unknown)

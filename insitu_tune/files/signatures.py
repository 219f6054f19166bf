"""What a file is, by its first bytes, and what a folder is, by its entries."""

import re
from enum import Enum, auto
from pathlib import Path

from insitu_tune.meshes.geometry import GRIDS


class Format(Enum):
    """The formats that have a reader."""

    NPY = auto()
    NPZ = auto()
    CLASSIC_NETCDF = auto()
    HDF5 = auto()
    LEGACY_VTK = auto()
    XML_VTK = auto()


def _other(what: str) -> str:
    return f"it is {what}, which is not read; {GRIDS}, from VTK, HDF5, NetCDF and numpy files"


_AMREX = _other("an AMReX plotfile (AMR)")
_OPENFOAM = _other("an OpenFOAM case (an unstructured mesh)")
_FLUENT = _other("a Fluent file (an unstructured mesh)")
_FIRST_BYTES: dict[bytes, Format | str] = {
    rb"\x93NUMPY": Format.NPY,
    rb"PK\x03\x04.{26}[^\0]*?\.npy": Format.NPZ,
    rb"CDF[\x01\x02\x05]": Format.CLASSIC_NETCDF,
    rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n": Format.HDF5,  # MATLAB puts a block first
    rb"(\xef\xbb\xbf)?\s*(?i:# vtk datafile)": Format.LEGACY_VTK,
    rb".*<VTKFile": Format.XML_VTK,
    rb"PK\x03\x04": "it is a zip file with no numpy arrays in it; unpack it first",
    rb"\x1f\x8b": "it is compressed with gzip; unpack it first",
    rb"version https://git-lfs": "it is only a Git LFS pointer; run git lfs pull",
    rb"MATLAB 5\.0": "it is a MATLAB file of a kind that is not HDF5; save it with -v7.3",
    rb"GRIB": "it is a GRIB file; convert it to NetCDF",
    rb"HyperCLaw": _AMREX,
    rb".*\bFoamFile\s*\{": _OPENFOAM,
    rb'\s*\([01] "': _FLUENT,
    rb".{4}ADF Database": _other("a CGNS file (a curvilinear or unstructured mesh)"),
    rb"(#[^\n]*\n|\s)*FORMAT\s+type:\s*ensight": _other("an EnSight case"),
    rb"\$MeshFormat": _other("a Gmsh file (an unstructured mesh)"),
    rb"#std \d": _other("a Nek5000 or NekRS file (an unstructured mesh)"),
    rb"#!TDV": _other("a Tecplot file"),
    rb".*<Xdmf": _other("an XDMF file"),
    rb"\s*EFIT": _other("a G-EQDSK equilibrium (in cylindrical coordinates)"),
}
_WITHOUT_SIGNATURE = {".foam": _OPENFOAM} | dict.fromkeys(
    (".xyz", ".x", ".q", ".p3d"), _other("a PLOT3D file (a curvilinear grid), by its name")
)
_ENTRIES = {
    ("Level_0",): _AMREX,
    ("constant/polyMesh", "system/controlDict", "processor0/constant"): _OPENFOAM,
    (".zgroup", ".zarray", "zarr.json"): "it is a Zarr store; convert it to NetCDF",
    ("md.idx",): _other("an ADIOS2 data set"),
}


def identify(path: Path) -> Format | str:
    """Return a file's format, or else what to tell the user who gave it as a field."""
    if path.is_dir():
        found = (
            text for names, text in _ENTRIES.items() if any((path / n).exists() for n in names)
        )
        return next(found, "it is a folder; name a file in it")
    if not path.is_file() and path.exists():
        return "it is not a regular file"  # to look into a pipe would use it up
    with path.open("rb") as file:
        start = file.read(4096)
    for signature, kind in _FIRST_BYTES.items():
        if re.match(signature, start, re.DOTALL):
            return kind
    unknown = "it is not a VTK file, nor HDF5, NetCDF, .npy or .npz" if start else "it is empty"
    return _WITHOUT_SIGNATURE.get(path.suffix.lower(), unknown)

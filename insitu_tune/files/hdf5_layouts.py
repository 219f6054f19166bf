"""Hand an HDF5 file to the reader of its layout: a mesh's, NetCDF-4, openPMD or plain arrays."""

import re
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.hdf5_file import opened
from insitu_tune.files.arrays.openpmd import is_mesh_record
from insitu_tune.files.arrays.variables import texts
from insitu_tune.files.field import AnyField, ReadOptions
from insitu_tune.files.formats import not_read, open_with
from insitu_tune.files.guards.hdf5 import check_heaps
from insitu_tune.files.messages import parsing
from insitu_tune.meshes.geometry import GRIDS

_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
_PLAIN = "arrays.hdf5_file:open_plain"
# What only these programs put at the top of an HDF5 file.
_SOLVERS = {
    ("meshes/1", "results/1"): "solvers.fluent:open_fluent",
    ("CGNSLibraryVersion",): "solvers.cgns:open_cgns",
    ("eb_prop1", "num_el_blk"): "solvers.exodus:open_exodus",
}
_REFUSED = {
    ("ENS_MAA",): "a MED file, of an unstructured mesh",
    ("refine level",): "a FLASH file, of a refined mesh (AMR)",
    ("Chombo_global", "level_0/boxes"): "a Chombo or AMReX file, of a refined mesh (AMR)",
    ("LogicalLocations",): "an Athena++ file, of mesh blocks (AMR)",
    ("Grid00000001",): "an Enzo file, of a refined mesh (AMR)",
    ("PartType0",): "a GADGET file, of particles",
}


def open_hdf5(path: Path, options: ReadOptions) -> AnyField:
    check_heaps(path)
    placed_by_user = options.axes is not None and options.spacing is not None
    with parsing("HDF5"), opened(path) as file:
        solvers = (name for entries, name in _SOLVERS.items() if any(e in file for e in entries))
        if solver := next(solvers, None):
            reader = solver
        elif "_NCProperties" in file.attrs or path.suffix.lower() in _NETCDF_SUFFIXES:
            reader = "arrays.netcdf_file:open_netcdf4"
        elif "VTKHDF" in file and not _is_image(file["VTKHDF"].attrs):
            reader = "vtk.hdf_mesh:open_vtkhdf_mesh"
        elif "VTKHDF" in file:
            reader = _PLAIN if placed_by_user else "vtk.hdf:open_vtkhdf"
        else:
            _refuse_other_layouts(file, options)
            has_meshes = file.visititems(lambda _, item: is_mesh_record(item) or None)
            reader = "arrays.openpmd:open_openpmd" if has_meshes and not placed_by_user else _PLAIN
    return open_with(reader, path, options)


def _is_image(attrs: Any) -> bool:
    kind = "".join(texts(attrs.get("Type", "")))
    return kind == "ImageData" or (not kind and "WholeExtent" in attrs)


def _refuse_other_layouts(file: Any, options: ReadOptions) -> None:
    for entries, kind in _REFUSED.items():
        if any(entry in file for entry in entries):
            raise InputError(not_read(kind))
    geometry = "".join(texts(file.attrs.get("geometry", file.attrs.get("Coordinates", ""))))
    if re.match("(?i)spherical", geometry):
        raise InputError(f"it is in {geometry} coordinates; {GRIDS}")
    if re.match("(?i)cylindrical|polar", geometry) and options.coordinates != "cylindrical":
        raise InputError(f"it is in {geometry} coordinates; give --coordinates cylindrical")

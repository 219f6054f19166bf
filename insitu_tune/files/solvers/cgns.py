"""A CGNS file, in HDF5 or ADF. Its zones are its pieces."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import MeshField, ReadOptions
from insitu_tune.files.guards.child import in_child
from insitu_tune.files.vtk.pipeline import output, stepped_field, time_steps
from insitu_tune.meshes.vtk_grid import as_numpy
from insitu_tune.meshes.vtk_mesh import vtk_leaves

with needs_extra("files", "reading a CGNS file"):
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkIOCGNSReader import vtkCGNSReader

_VELOCITY = "Velocity"


def open_cgns(path: Path, options: ReadOptions) -> MeshField:
    def reader() -> tuple[Any, tuple[float, ...]]:
        made = vtkCGNSReader()
        made.SetFileName(str(path))
        times = time_steps(made)
        made.EnableAllBases()
        return made, times

    def survey() -> tuple[tuple[float, ...], int]:
        made, times = reader()
        made.LoadMeshOff()
        bases = output(made)
        blocks = map(bases.GetBlock, range(bases.GetNumberOfBlocks()))
        return times, sum(base.GetNumberOfBlocks() for base in blocks if base)

    times, zones = in_child(survey)
    pieces = max(zones, 1)

    def read(number: int, time: float | None) -> Any:
        made, _ = reader()
        made.EnableAllPointArrays()
        made.EnableAllCellArrays()
        data = output(made, time, number, pieces)
        for zone, *_ in vtk_leaves(data):
            for home in (zone.GetPointData(), zone.GetCellData()):
                _add_velocity(home)
        return data

    field = stepped_field(path, options, times, [1] * pieces, read)
    return replace(field, usual_arrays=[_VELOCITY])


def _add_velocity(arrays: Any) -> None:
    """A compressible solver often stores only the conserved variables."""
    momentum, density = arrays.GetArray("Momentum"), arrays.GetArray("Density")
    if momentum and density and not arrays.HasArray(_VELOCITY):
        with np.errstate(all="ignore"):
            velocity = numpy_to_vtk(as_numpy(momentum) / as_numpy(density)[:, None], deep=True)
        velocity.SetName(_VELOCITY)
        arrays.AddArray(velocity)

"""Particles out, at full precision: .csv, .npz or .vtp."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from insitu_tune.core.atomic import check_writable, replacing
from insitu_tune.core.errors import InputError
from insitu_tune.core.extras import needs_extra

if TYPE_CHECKING:
    from insitu_tune.advection import Particles

_ROWS_AT_ONCE = 65_536


def check_particle_path(path: Path) -> None:
    """Refuse, before the work is done, a path that `write_particles` would refuse."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"cannot write {path}: its name must end in {' or '.join(_WRITERS)}")
    if path.suffix.lower() == ".vtp":
        with needs_extra("files", "writing a .vtp file"):
            import vtkmodules.vtkIOXML  # noqa: F401
    check_writable(path)


def write_particles(path: Path, particles: Particles) -> None:
    """Write the file whole or not at all, in the format that its suffix names."""
    check_particle_path(path)
    with replacing(path) as scratch:
        _WRITERS[path.suffix.lower()](scratch, particles)


def _write_csv(path: Path, particles: Particles) -> None:
    columns = particles.ids, *particles.positions.T, particles.steps, particles.status
    with path.open("w", encoding="ascii") as file:
        file.write("id,x,y,z,steps,status\n")
        for first in range(0, len(particles), _ROWS_AT_ONCE):
            rows = zip(*(c[first : first + _ROWS_AT_ONCE].tolist() for c in columns), strict=True)
            file.writelines(",".join(map(str, row)) + "\n" for row in rows)


def _write_npz(path: Path, particles: Particles) -> None:
    with path.open("wb") as file:
        np.savez(
            file,
            ids=particles.ids,
            positions=particles.positions,
            steps=particles.steps,
            status=particles.status,
        )


def _write_vtp(path: Path, particles: Particles) -> None:
    from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray
    from vtkmodules.vtkCommonCore import vtkPoints, vtkStringArray
    from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
    from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

    from insitu_tune.advection.records import STATUS_NAMES

    points, vertices, legend, data = vtkPoints(), vtkCellArray(), vtkStringArray(), vtkPolyData()
    points.SetData(numpy_to_vtk(particles.positions))
    offsets = np.arange(len(particles) + 1)
    vertices.SetData(*(numpy_to_vtkIdTypeArray(a, deep=True) for a in (offsets, offsets[:-1])))
    data.SetPoints(points)
    data.SetVerts(vertices)
    columns = {"id": particles.ids, "steps": particles.steps, "status": particles.status_codes}
    for name, values in columns.items():
        array = numpy_to_vtk(values)
        array.SetName(name)
        data.GetPointData().AddArray(array)
    legend.SetName("status_names")
    for name in STATUS_NAMES:
        legend.InsertNextValue(name)
    data.GetFieldData().AddArray(legend)

    writer = vtkXMLPolyDataWriter()
    writer.SetInputData(data)
    writer.SetFileName(str(path))
    writer.AddObserver("ErrorEvent", lambda *_: None)  # an observed error is not printed
    if not writer.Write() or writer.GetErrorCode():
        raise OSError(0, "VTK could not finish the file; is the disk full?")


_WRITERS = {".csv": _write_csv, ".npz": _write_npz, ".vtp": _write_vtp}

"""A CGNS file, in HDF5 or ADF. Its zones are its pieces."""

from pathlib import Path
from typing import Any

from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import MeshField, ReadOptions
from insitu_tune.files.guards.child import in_child
from insitu_tune.files.vtk.pipeline import output, stepped_field, time_steps

with needs_extra("files", "reading a CGNS file"):
    from vtkmodules.vtkIOCGNSReader import vtkCGNSReader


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
        return output(made, time, number, pieces)

    return stepped_field(path, options, times, [1] * pieces, read)

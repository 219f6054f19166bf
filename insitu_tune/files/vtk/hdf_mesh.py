"""A mesh in a VTKHDF file. The partitions of an unstructured grid are its pieces."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from vtkmodules.vtkIOHDF import vtkHDFReader

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.hdf5_file import opened
from insitu_tune.files.field import MeshField, ReadOptions
from insitu_tune.files.guards.child import in_child
from insitu_tune.files.messages import parsing
from insitu_tune.files.vtk.pipeline import output, stepped_field, time_steps


def open_vtkhdf_mesh(path: Path, options: ReadOptions) -> MeshField:
    with parsing("HDF5"), opened(path) as file:
        if "Type" not in file["VTKHDF"].attrs:
            raise InputError("it is a VTKHDF file of no stated Type, which VTK no longer reads")

    def reader() -> Any:
        made = vtkHDFReader()
        made.SetFileName(str(path))
        return made

    times, sizes = in_child(lambda: time_steps(reader())), [1]
    level = options.time_step(len(times) or 1, times)
    with parsing("HDF5"), opened(path) as file:
        if is_one_grid := "Types" in (root := file["VTKHDF"]) and "NumberOfCells" in root:
            first, count = 0, len(root["NumberOfCells"])
            if times and "Steps/PartOffsets" in root:
                first = int(root["Steps/PartOffsets"][level])
                counts = root.get("Steps/NumberOfParts")
                count = int(counts[level]) if counts else 1
            sizes = root["NumberOfCells"][first : first + count].tolist()

    def read(number: int, time: float | None) -> Any:
        return output(reader(), time, number, len(sizes))

    return replace(stepped_field(path, options, times, sizes, read), has_regions=not is_one_grid)

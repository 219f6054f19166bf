"""A Fluent case and its data file: .cas and .dat, or .cas.h5 and .dat.h5."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import MeshField, ReadOptions
from insitu_tune.files.vtk.pipeline import output, stepped_field

with needs_extra("files", "reading a Fluent file"):
    from vtkmodules.vtkIOFLUENTCFF import vtkFLUENTCFFReader
    from vtkmodules.vtkIOGeometry import vtkFLUENTReader

_VELOCITIES = ("X_VELOCITY", "Y_VELOCITY", "Z_VELOCITY"), ("SV_U", "SV_V", "SV_W")


def open_fluent(path: Path, options: ReadOptions) -> MeshField:
    if not (named := re.fullmatch(r"(?s)(.*)\.(cas|dat|msh)(\.h5)?", path.name, re.IGNORECASE)):
        raise InputError("it is a Fluent file, whose name must end in .cas or .cas.h5")
    stem, hdf5 = named[1], named[3] or ""
    case, data = path, options.solution_file() or path.with_name(f"{stem}.dat{hdf5}")
    if named[2].lower() == "dat":
        case = path.with_name(f"{stem}.cas{hdf5}")
        if not case.is_file():
            raise InputError("it is Fluent's data file; name the case, and this with --solution")
    if not data.is_file():
        raise InputError(f"it is a Fluent case without {data.name}; name its data with --solution")

    def read(*_: Any) -> Any:
        with TemporaryDirectory() as folder:  # VTK finds the data file by the case's name
            for kind, file in ("dat", data), ("cas", case):
                (link := Path(folder, f"flow.{kind}{hdf5.lower()}")).symlink_to(file.absolute())
            reader = vtkFLUENTCFFReader() if hdf5 else vtkFLUENTReader()
            reader.SetFileName(str(link))
            reader.UpdateInformation()
            if options.array is None:
                _choose_velocity(reader)
            return output(reader)

    return stepped_field(path.with_name(f"{stem}.cas"), options, (), [1], read)


def _choose_velocity(reader: Any) -> None:
    """A data file also has the velocity's earlier values, its gradients and body forces."""
    names = [reader.GetCellArrayName(n) for n in range(reader.GetNumberOfCellArrays())]
    if family := next((each for each in _VELOCITIES if each[0] in names), None):
        for name in names:
            reader.SetCellArrayStatus(name, name in family)

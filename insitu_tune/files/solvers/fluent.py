"""A Fluent case and its data file: .cas and .dat, or .cas.h5 and .dat.h5."""

import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import MeshField, ReadOptions
from insitu_tune.files.messages import DAMAGED, listing
from insitu_tune.files.vtk.pipeline import output, stepped_field

with needs_extra("files", "reading a Fluent file"):
    from vtkmodules.vtkIOFLUENTCFF import vtkFLUENTCFFReader
    from vtkmodules.vtkIOGeometry import vtkFLUENTReader

_VELOCITIES = (
    *("X_VELOCITY,Y_VELOCITY,Z_VELOCITY", "X_VELOCITY,Y_VELOCITY"),
    *("SV_U,SV_V,SV_W", "SV_U,SV_V"),
)
# A binary section of a velocity component: its precision, values a cell, and first and last cell.
_SECTION = re.compile(rb"\n\(([23])300 \(11[123] \d+ (\d+) \d+ \d+ (\d+) (\d+)\)\s*\(")
_END = re.compile(rb"[)\s]+End of Binary")


def open_fluent(path: Path, options: ReadOptions) -> MeshField:
    if not (named := re.fullmatch(r"(?s)(.*)\.(cas|dat|msh)(\.h5)?", path.name, re.IGNORECASE)):
        raise InputError("it is a Fluent file, whose name must end in .cas or .cas.h5")
    stem, hdf5 = named[1], named[3] or ""
    case, data = path, options.solution_file() or path.with_name(f"{stem}.dat{hdf5}")
    if named[2].lower() == "dat":
        case = path.with_name(f"{stem}.cas{hdf5}")
        if not case.is_file():
            raise InputError("it is Fluent's data file; name the case, and this with --solution")
    if named[2].lower() == "msh" and not data.is_file():
        raise InputError("it is a Fluent mesh, which has no velocity; name the case (.cas) instead")
    if not data.is_file():
        raise InputError(f"it is a Fluent case without {data.name}; name its data with --solution")

    def read(*_: Any) -> Any:
        if not hdf5:
            _check_lengths(data)
        with TemporaryDirectory() as folder:  # VTK finds the data file by the case's name
            for kind, file in ("dat", data), ("cas", case):
                (link := Path(folder, f"flow.{kind}{hdf5.lower()}")).symlink_to(file.absolute())
            reader = vtkFLUENTCFFReader() if hdf5 else vtkFLUENTReader()
            reader.SetFileName(str(link))
            reader.UpdateInformation()
            _choose_fluid(reader)
            return output(reader)

    field = stepped_field(path.with_name(f"{stem}.cas"), options, (), [1], read)
    return replace(field, usual_arrays=_VELOCITIES)


def _check_lengths(data: Path) -> None:
    """VTK reads on in a binary section that has lost bytes, as by a transfer in text mode."""
    content = data.read_bytes()
    for section in _SECTION.finditer(content):
        kind, width, first, last = map(int, section.groups())
        length = 4 * (kind - 1) * width * (last - first + 1)
        if not _END.match(content, min(section.end() + length, len(content))):
            raise InputError(f"{DAMAGED}: the velocities in {data.name} have the wrong length")


def _choose_fluid(reader: Any) -> None:
    """Of a zone of faces, VTK would give the cells beside it again, with the faces' values."""
    if hasattr(reader, "GetZoneSectionSelection"):
        zones = reader.GetZoneSectionSelection()
        names = [zones.GetArrayName(n) for n in range(zones.GetNumberOfArrays())]
        if not (fluids := [name for name in names if name.endswith(":fluid")]):
            raise InputError(f"it has no zone of fluid, only {listing(names)}; is it truncated?")
        for name in names:
            zones.SetArraySetting(name, name in fluids)

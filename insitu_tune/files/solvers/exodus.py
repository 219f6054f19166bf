"""An Exodus file, or the files of a parallel run, named like flow.e.4.0."""

import re
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import MeshField, ReadOptions
from insitu_tune.files.guards.child import in_child
from insitu_tune.files.guards.netcdf import check_length
from insitu_tune.files.vtk.pipeline import output, stepped_field, time_steps

with needs_extra("files", "reading an Exodus file"):
    from vtkmodules.vtkIOIOSS import vtkIOSSReader


def open_exodus(path: Path, options: ReadOptions) -> MeshField:
    files = [path]
    if parallel := re.fullmatch(r"(.*\.(\d{1,7})\.)(\d+)", path.name):
        numbers = range(int(parallel[2]))
        files = [path.with_name(f"{parallel[1]}{n:0{len(parallel[3])}}") for n in numbers]
    if path not in files:  # its numbers mean something else
        files = [path]
    if missing := next((file for file in files if not file.is_file()), None):
        raise InputError(f"its piece {missing.name} is missing")

    def reader(needed: Path) -> Any:
        with needed.open("rb") as file:
            if file.read(3) == b"CDF":
                check_length(needed)
        made = vtkIOSSReader()
        made.SetDatabaseTypeOverride("exodus")
        made.SetScanForRelatedFiles(False)
        made.SetReadIds(False)
        made.SetReadAllFilesToDetermineStructure(False)
        for each in files:
            made.AddFileName(str(each))
        return made

    def read(number: int, time: float | None) -> Any:
        return output(reader(files[number]), time, number, len(files))

    times = in_child(lambda: time_steps(reader(files[0])))
    return stepped_field(path, options, times, [file.stat().st_size for file in files], read, files)

"""An EnSight case, in the Gold or the older format, or a .sos file that lists its pieces."""

import re
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import MeshField, ReadOptions
from insitu_tune.files.guards.child import in_child
from insitu_tune.files.vtk.pipeline import output, stepped_field, time_steps

with needs_extra("files", "reading an EnSight case"):
    from vtkmodules.vtkIOEnSight import vtkGenericEnSightReader


def open_ensight(path: Path, options: ReadOptions) -> MeshField:
    text, cases = path.read_text(errors="replace"), [path]
    if re.search(r"type:\s*master_server", text):
        cases = [path.parent / name for name in re.findall(r"(?m)^\s*casefile:\s*(.*\S)", text)]
    if not cases or (missing := [case.name for case in cases if not case.is_file()]):
        raise InputError(f"its piece {missing[0]} is missing" if cases else "it lists no cases")

    def reader(case: Path) -> Any:
        made = vtkGenericEnSightReader()
        made.SetCaseFileName(str(case.absolute()))
        return made

    def read(number: int, time: float | None) -> Any:
        return output(reader(cases[number]), time)

    times = in_child(lambda: time_steps(reader(cases[0])))
    return stepped_field(path, options, times, [1] * len(cases), read)

"""An EnSight case, in the Gold or the older format, or a .sos file that lists its pieces."""

import re
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import MeshField, ReadOptions
from insitu_tune.files.guards.child import in_child
from insitu_tune.files.guards.vtk import count_words
from insitu_tune.files.messages import DAMAGED
from insitu_tune.files.vtk.pipeline import output, stepped_field, time_steps
from insitu_tune.meshes.vtk_mesh import vtk_leaves

with needs_extra("files", "reading an EnSight case"):
    from vtkmodules.vtkIOEnSight import vtkGenericEnSightReader

_VECTOR = re.compile(
    r"(?m)^\s*vector per (node|element):(?:[ \t]+\d+)*[ \t]+(\S+)[ \t]+([^/\s]\S*)"
)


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
        data = output(reader(cases[number]), time)
        _check_lengths(cases[number], data, times.index(time) if time in times else 0, len(times))
        return data

    times = in_child(lambda: time_steps(reader(cases[0])))
    return stepped_field(path, options, times, [1] * len(cases), read, cases)


def _check_lengths(case: Path, data: Any, level: int, levels: int) -> None:
    """VTK silently makes up what a short file of vectors lacks. The older format is not checked."""
    text = case.read_text(errors="replace")
    for home, name, pattern in _VECTOR.findall(text) if re.search(r"ensight\s+gold", text) else ():
        files = sorted(case.parent.glob(pattern.strip('"').replace("*", "[0-9]")))
        if len(files) not in (1, levels or 1):
            continue
        file = files[level if len(files) > 1 else 0]
        homes = (leaf.data.GetAttributes(home == "element") for leaf in vtk_leaves(data))
        sizes = [each.GetArray(name).GetNumberOfValues() for each in homes if each.HasArray(name)]
        with file.open("rb") as stream:
            is_text = b"\n" in (start := stream.read(400))[:82] and b"\0" not in start
        held = file.stat().st_size // 4
        if is_text:  # less the title, and the three words that begin each part
            held = count_words(file) - len(start.partition(b"\n")[0].split())
            held -= 3 * sum(map(bool, sizes))
        if held < sum(sizes) and b"partial" not in file.read_bytes():
            raise InputError(f"{DAMAGED}: {file.name} has too few values")

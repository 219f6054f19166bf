"""Run any of VTK's readers. For a mesh, that is done in a child process (`guards/child.py`)."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import MeshField, Piece, ReadOptions
from insitu_tune.files.guards.vtk import complaints_raised
from insitu_tune.files.messages import DAMAGED, naming

with needs_extra("files", "reading a mesh file"):
    from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline

_TIME_ARRAYS = "TIME", "TimeValue"  # VisIt's name, and ParaView's


def time_steps(reader: Any) -> tuple[float, ...]:
    """Have a reader look through its file, and return the times that it finds."""
    with complaints_raised(harmless_pass=True):
        reader.UpdateInformation()
    times = reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS())
    return tuple(map(float, times or ()))


def output(reader: Any, time: float | None = None, piece: int = 0, pieces: int = 1) -> Any:
    """Return what a reader makes of one piece, at one of its times."""
    with complaints_raised(harmless_pass=True):
        if time is None:
            worked = reader.UpdatePiece(piece, pieces, 0)
        else:
            worked = reader.UpdateTimeStep(time, piece, pieces, 0)
    if not worked or (made := reader.GetOutputDataObject(0)) is None:
        raise InputError(f"{DAMAGED}: VTK's reader gives up")
    data = made.NewInstance()
    data.ShallowCopy(made)
    return data


def stated_time(field_data: Any) -> float | None:
    """Return the time in a data set's field data, which may be None."""
    arrays = filter(None, map(field_data.GetArray, _TIME_ARRAYS) if field_data else ())
    return next((float(a.GetComponent(0, 0)) for a in arrays if a.GetNumberOfValues()), None)


def stepped_field(
    path: Path,
    options: ReadOptions,
    times: Sequence[float],
    sizes: Sequence[float],
    read: Callable[[int, float | None], Any],
    files: Sequence[Path] = (),
) -> MeshField:
    """Return the chosen time step of a file that may have several regions.

    Args:
        times: Empty if the file states none.
        read: Returns VTK's data object, given a piece's number and the time.
        files: Of the pieces, if each has one of its own.
    """
    options.refuse_grid_flags()
    level = options.time_step(len(times) or 1, times)

    def read_pieces(numbers: Sequence[int]) -> Iterable[Piece]:
        for number in numbers:
            name = f"its piece {files[number].name}" if len(files) > 1 else ""
            with naming(name):
                data = read(number, times[level] if times else None)
            yield Piece(data, label=name and f"{name}: ")

    steps: dict[str, Any] = {"levels": len(times) or 1, "times": tuple(times) or None}
    return MeshField(path.stem, sizes, read_pieces, options.array, has_regions=True, **steps)

"""Other people's advection, on one core. Each returns steps a second, and any end points."""

import subprocess
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Measurement = tuple[float, NDArray[Any] | None]


class PointMesh(NamedTuple):
    """A field's points, indexed as it is; and any cells, which count the points with x fastest."""

    name: str
    points: NDArray[np.float32]
    cells: NDArray[np.int64] | None = None


def in_a_row(vectors: NDArray[Any]) -> NDArray[Any]:
    return vectors.transpose(2, 1, 0, 3).reshape(-1, 3)


def build_stock_filter(prefix: Path, folder: Path) -> Path:
    source = Path(__file__).with_name("stock_filter")
    options = [f"-DCMAKE_PREFIX_PATH={prefix.resolve()}", "-DCMAKE_BUILD_TYPE=Release"]
    for arguments in (["-S", str(source), "-B", str(folder), *options], ["--build", str(folder)]):
        done = subprocess.run(["cmake", *arguments], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stdout + done.stderr)
    return folder / "stock_filter"


def stock_filter(
    program: Path,
    field: NDArray[Any],
    seeds: NDArray[Any],
    steps: int,
    step_size: float,
    mesh: PointMesh | None = None,
) -> Measurement:
    """Viskores' filter. It is credited with every step, though it drops slow particles."""
    folder = program.parent
    in_a_row(field).tofile(folder / "field")
    seeds.astype(np.float32).tofile(folder / "seeds")
    arguments = [program, folder, len(field), len(seeds), steps, step_size]
    if mesh:
        arguments.append(mesh.name)
        in_a_row(mesh.points).tofile(folder / "points")
        if mesh.cells is not None:
            mesh.cells.tofile(folder / "cells")
    seconds = subprocess.check_output(list(map(str, arguments)), text=True).split()[-1]
    return len(seeds) * steps / float(seconds), np.fromfile(folder / "ends", "f4").reshape(-1, 3)


def stream_tracer(
    field: NDArray[Any],
    seeds: NDArray[Any],
    steps: int,
    step_size: float,
    mesh: PointMesh | None = None,
) -> Measurement:
    """VTK's tracer. It steps by length and keeps every point, so it gets a tenth of the seeds."""
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonCore import vtkPoints
    from vtkmodules.vtkCommonDataModel import vtkPolyData
    from vtkmodules.vtkFiltersFlowPaths import vtkStreamTracer

    data, points, source = _data_set(len(field), mesh), vtkPoints(), vtkPolyData()
    tracer, vectors = vtkStreamTracer(), numpy_to_vtk(in_a_row(field), deep=True)
    vectors.SetName("velocity")
    data.GetPointData().SetVectors(vectors)
    points.SetData(numpy_to_vtk(seeds[::10], deep=True))
    source.SetPoints(points)
    tracer.SetInputData(data)
    tracer.SetSourceData(source)
    tracer.SetIntegratorTypeToRungeKutta4()
    tracer.SetIntegrationStepUnit(tracer.LENGTH_UNIT)
    tracer.SetInitialIntegrationStep(
        step_size * np.linalg.norm(field[::4, ::4, ::4], axis=3).mean()
    )
    tracer.SetMaximumNumberOfSteps(steps - 1)
    tracer.SetMaximumPropagation(1e9)
    tracer.SetComputeVorticity(False)
    tracer.SetForceSerialExecution(True)
    started = perf_counter()
    tracer.Update()
    seconds = perf_counter() - started
    lines = tracer.GetOutput()
    return (lines.GetNumberOfPoints() - lines.GetNumberOfLines()) / seconds, None


def _data_set(count: int, mesh: PointMesh | None) -> Any:
    from vtkmodules import vtkCommonDataModel as model
    from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray
    from vtkmodules.vtkCommonCore import vtkPoints

    if mesh is None:
        data = model.vtkImageData()
        data.SetDimensions([count] * 3)
        data.SetSpacing([1 / (count - 1)] * 3)
        return data
    if mesh.cells is None:
        data = model.vtkStructuredGrid()
        data.SetDimensions([count] * 3)
    else:
        data, cells, corners = (
            model.vtkUnstructuredGrid(),
            model.vtkCellArray(),
            mesh.cells.shape[1],
        )
        cells.SetData(corners, numpy_to_vtkIdTypeArray(mesh.cells.ravel(), deep=True))
        data.SetCells(model.VTK_TETRA if corners == 4 else model.VTK_HEXAHEDRON, cells)
    data.SetPoints(points := vtkPoints())
    points.SetData(numpy_to_vtk(in_a_row(mesh.points), deep=True))
    return data

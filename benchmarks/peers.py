"""Other people's advection, on one core. Each returns steps a second, and any end points."""

import subprocess
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

Measurement = tuple[float, NDArray[Any] | None]


def build_stock_filter(prefix: Path, folder: Path) -> Path:
    source = Path(__file__).with_name("stock_filter")
    options = [f"-DCMAKE_PREFIX_PATH={prefix.resolve()}", "-DCMAKE_BUILD_TYPE=Release"]
    for arguments in (["-S", str(source), "-B", str(folder), *options], ["--build", str(folder)]):
        done = subprocess.run(["cmake", *arguments], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stdout + done.stderr)
    return folder / "stock_filter"


def stock_filter(
    program: Path, field: NDArray[Any], seeds: NDArray[Any], steps: int, step_size: float
) -> Measurement:
    """Viskores' filter. It is credited with every step, though it drops slow particles."""
    folder = program.parent
    np.ascontiguousarray(field.transpose(2, 1, 0, 3)).tofile(folder / "field")
    seeds.astype(np.float32).tofile(folder / "seeds")
    arguments = (program, folder, len(field), len(seeds), steps, step_size)
    seconds = subprocess.check_output(list(map(str, arguments)), text=True).split()[-1]
    return len(seeds) * steps / float(seconds), np.fromfile(folder / "ends", "f4").reshape(-1, 3)


def stream_tracer(
    field: NDArray[Any], seeds: NDArray[Any], steps: int, step_size: float
) -> Measurement:
    """VTK's tracer. It steps by length and keeps every point, so it gets a tenth of the seeds."""
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonCore import vtkPoints
    from vtkmodules.vtkCommonDataModel import vtkImageData, vtkPolyData
    from vtkmodules.vtkFiltersFlowPaths import vtkStreamTracer

    image, points, source, tracer = vtkImageData(), vtkPoints(), vtkPolyData(), vtkStreamTracer()
    image.SetDimensions(field.shape[:3])
    image.SetSpacing([1 / (len(field) - 1)] * 3)
    vectors = numpy_to_vtk(field.transpose(2, 1, 0, 3).reshape(-1, 3), deep=True)
    vectors.SetName("velocity")
    image.GetPointData().SetVectors(vectors)
    points.SetData(numpy_to_vtk(seeds[::10], deep=True))
    source.SetPoints(points)
    tracer.SetInputData(image)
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

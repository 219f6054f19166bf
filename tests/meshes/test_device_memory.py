"""Arrays on a GPU. Pages that may not be read stand for its memory, which is reserved so."""

import ctypes
import mmap

import numpy as np
import pytest
from vtkmodules import vtkCommonCore
from vtkmodules.util.numpy_support import numpy_to_vtk

from insitu_tune import InputError
from insitu_tune.advection import Block, advect
from insitu_tune.hooks import AdvectionHook
from tests.support.meshes import EVEN, OPTIONS, assert_ends, blueprint, vtk_grid

_MAPPINGS = []  # VTK and Conduit keep only the address


def unreadable(like):
    _MAPPINGS.append(pages := mmap.mmap(-1, like.nbytes))
    array = np.frombuffer(pages, like.dtype).reshape(like.shape)
    address, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(like.nbytes)
    assert ctypes.CDLL(None).mprotect(address, size, 0) == 0
    return array


class _OnGpu:
    """Like CuPy's arrays, it refuses to become one of numpy's."""

    def __init__(self, like):
        self.__cuda_array_interface__ = unreadable(like).__array_interface__

    def __array__(self, *_, **__):
        raise TypeError("no implicit conversion")


class _CopiesItself(_OnGpu):
    """Like numba's."""

    def __init__(self, values):
        super().__init__(values)
        self.__array__ = values.copy


def _blueprint(half, **changes):
    domain = blueprint(half, uneven=True, ghosts="ascent_ghosts")
    return domain | {path.replace("__", "/"): value for path, value in changes.items()}


def _vtk_meshes():
    values = unreadable(np.ones((729, 3)))
    (together := numpy_to_vtk(values)).SetName("velocity")
    (apart := vtkCommonCore.vtkSOADataArrayTemplate["float64"]()).SetName("velocity")
    apart.SetNumberOfComponents(3)
    for number, part in enumerate(values.reshape(3, -1)):
        apart.SetArray(number, part, len(part), True, True)
    for array in (together, apart):
        (grid := vtk_grid(1)).GetPointData().AddArray(array)
        yield grid, "the array 'velocity'"
    (marks := numpy_to_vtk(unreadable(np.ones(512, np.uint8)))).SetName("vtkGhostType")
    (grid := vtk_grid(1)).GetCellData().AddArray(marks)
    yield grid, "the array 'vtkGhostType'"
    (grid := vtk_grid(1, uneven=True)).SetYCoordinates(numpy_to_vtk(unreadable(EVEN)))
    yield grid, "an array of coordinates"


def _meshes():
    points = 13 * 9 * 9
    for on_gpu in (unreadable, _OnGpu):
        for path, like in (
            ("fields/velocity/values/w", np.ones(points)),
            ("fields/velocity/values", np.ones((points, 3), np.float32)),
            ("fields/ascent_ghosts/values", np.ones(12 * 8 * 8, np.int32)),
            ("coordsets/coords/values/y", EVEN),
        ):
            yield _blueprint(1, **{path: on_gpu(like)}), path
        parts = tuple(on_gpu(np.ones(points)) for _ in "uvw")
        yield _blueprint(1, fields__velocity__values=parts), "fields/velocity/values"
    values = np.ones((9, 9, 9, 3))
    yield Block(unreadable(values)[::-1], (1, 0, 0), 0.125), "its velocity"
    yield Block((values[..., 0], unreadable(values)[..., 1])), "its velocity"
    yield Block(values, coords=[EVEN, unreadable(EVEN), EVEN]), "its coords"
    yield from _vtk_meshes()


def gpu_arrays_on_rank_1(comm):
    """What must be read is refused on every rank, and the rest is not touched."""
    with AdvectionHook(comm=comm, field="velocity", **OPTIONS) as hook:
        for mesh, name in _meshes():
            with pytest.raises(InputError, match=f"rank 1: .*{name} .*GPU"):
                hook(mesh if comm.rank else _blueprint(0))
        own = _blueprint(comm.rank)
        velocity = own["fields"]["velocity"]
        velocity["values"]["u"] = _CopiesItself(velocity["values"]["u"])
        for name, on_gpu in (("pressure", unreadable), ("density", _OnGpu)):
            own["fields"][name] = velocity | {"values": on_gpu(np.ones(13 * 9 * 9))}
        assert_ends(hook(own))


def test_the_engine_alone_refuses_them_too():
    velocity = unreadable(np.ones((4, 4, 4, 3)))
    with pytest.raises(InputError, match="its velocity points to memory that the CPU cannot read"):
        advect([Block(velocity)], [[1, 1, 1]], 1, 0.1)

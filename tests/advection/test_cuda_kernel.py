import sys

import numpy as np
import pytest

from insitu_tune import InputError, Settings
from insitu_tune.advection import Block, Domain, Tracers, advect
from tests.support.flows import assert_same, sampled, scattered, swirl
from tests.support.jobs import run, succeeded

pytestmark = pytest.mark.parametrize("kernel", ["cuda"], indirect=True)


class OnDevice:
    """An array on the GPU. For the simulator, whose GPU is the host, it only says so."""

    def __init__(self, values):
        from numba import config, cuda

        self.simulated = config.ENABLE_CUDASIM
        self.array = values.copy() if self.simulated else cuda.to_device(values)
        name = "__array_interface__" if self.simulated else "__cuda_array_interface__"
        self.__cuda_array_interface__ = getattr(self.array, name)

    def fill(self, values):
        if self.simulated:
            self.array[...] = values
        else:
            self.array.copy_to_device(values)


def test_gives_the_cpu_kernels_bits(kernel):
    domain = Domain(sampled(swirl, stretch=1.3).cut((2, 2, 1), shared=0), period=(2.1, None, None))
    seeds, settings = scattered(60), Settings(4, launch_size=25)
    found = advect(domain, seeds, 20, 0.1, kernel=kernel, settings=settings)
    assert_same(found.gather(), advect(domain, seeds, 20, 0.1).gather())


@pytest.mark.parametrize("shared", [0, 1])
def test_a_field_on_the_device_is_used_in_place(kernel, shared):
    hosts, seeds = sampled(swirl, dtype=np.float32).cut((2, 1, 1), shared, ghosts=1), scattered(20)
    arrays = [OnDevice(block.velocity) for block in hosts]
    domain = Domain(
        [Block(a, b.origin, b.spacing, ghosts=1) for a, b in zip(arrays, hosts, strict=True)]
    )
    for _ in range(2):
        found = advect(domain, seeds, 15, 0.1, kernel=kernel).gather()
        assert_same(found, advect(hosts, seeds, 15, 0.1).gather())
        for array, block in zip(arrays, hosts, strict=True):
            block.velocity[...] *= -0.5
            array.fill(block.velocity)
    with pytest.raises(InputError, match="on a GPU needs"):
        advect(domain, seeds, 15, 0.1, kernel="cpu")


def test_tracers_copy_a_level_that_is_on_the_device(kernel):
    values, seeds = sampled(swirl, dtype=np.float32).velocity, scattered(10)
    domain = Domain([Block(array := OnDevice(values), spacing=0.1)])
    tracers = Tracers(domain, seeds)
    array.fill(-values)
    levels = [[Block(level, spacing=0.1)] for level in (values, -values)]
    expected = advect(levels[0], seeds, 8, 0.1, until=levels[1]).gather()
    assert_same(tracers.advance(domain, 8, 0.1, kernel=kernel).gather(), expected)


def test_two_dimensional_components_on_the_device(kernel):
    u, v = (sampled(swirl).velocity[:, :, 3, n].copy() for n in range(2))
    grid, seeds = {"origin": (0, 1), "spacing": (0.1, -0.1)}, scattered(10)
    found = advect([Block((OnDevice(u), OnDevice(v)), **grid)], seeds, 9, 0.1, kernel=kernel)
    assert_same(found.gather(), advect([Block((u, v), **grid)], seeds, 9, 0.1).gather())


_COMPILE = """
from types import SimpleNamespace
import numpy as np
from numba import cuda
from numba.cuda import dispatcher, types
from numba.cuda.np.numpy_support import from_dtype
from insitu_tune.advection.kernels import cuda_code
from insitu_tune.advection.records import MOVING, POINT
from insitu_tune.advection.tables import Later, Tables

# numba-cuda asks the driver about the GPU even when it is told what to compile for.
dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
def array(dtype, dimensions=1):
    return types.Array(from_dtype(np.dtype(dtype)), dimensions, "C")
whole, ring = types.int64, array(MOVING)
members = [("f8", 2), ("i8", 2), ("f8", 2), ("i8", 2), ("i8", 1), ("i4", 1), ("i8", 3)]
tables = types.NamedTuple([*(array(*member) for member in members), whole], Tables)
buffers, three = types.Tuple([ring, ring, array(POINT), array("i8")]), types.UniTuple(whole, 3)
launch = tables, buffers, three, types.Tuple([types.float64, whole, whole, whole])
later = types.NamedTuple([array("i8", 3), types.float64, types.float64], Later)
for kernel, signature in [
    (cuda_code.advance_ring, (*launch, types.none)),
    (cuda_code.advance_ring, (*launch, later)),
    (cuda_code.copy_between_rings, (types.UniTuple(ring, 2), whole, whole, whole)),
    (cuda_code.gather, (whole, three, whole, array("f8", 3))),
]:
    print(cuda.compile_ptx(kernel.py_func, signature, cc=(8, 0))[0])
"""


def test_compiles_to_ptx(kernel):
    ptx = succeeded(run([sys.executable, "-c", _COMPILE], {"NUMBA_ENABLE_CUDASIM": "0"})).stdout
    assert ptx.count(".entry") == 4
    assert "fma.rn.f64" in ptx

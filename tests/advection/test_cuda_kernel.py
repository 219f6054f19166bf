from dataclasses import replace

import numpy as np
import pytest

from insitu_tune import InputError, Settings
from insitu_tune.advection import Block, Domain, Tracers, advect
from tests.support.flows import assert_same, sampled, scattered, swirl
from tests.support.refined import refined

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


def test_a_refined_mesh_on_the_device(kernel):
    hosts = refined(lambda points, level: points[..., ::-1] - 0.4 + level / 9, centred=True)
    blocks = [replace(block, velocity=OnDevice(block.velocity)) for block in hosts]
    seeds = np.random.default_rng(0).uniform(0.2, 0.7, (12, 3))
    found = advect(blocks, seeds, 9, 0.05, kernel=kernel).gather()
    assert_same(found, advect(hosts, seeds, 9, 0.05).gather())


def test_two_dimensional_components_on_the_device(kernel):
    u, v = (sampled(swirl).velocity[:, :, 3, n].copy() for n in range(2))
    grid, seeds = {"origin": (0, 1), "spacing": (0.1, -0.1)}, scattered(10)
    found = advect([Block((OnDevice(u), OnDevice(v)), **grid)], seeds, 9, 0.1, kernel=kernel)
    assert_same(found.gather(), advect([Block((u, v), **grid)], seeds, 9, 0.1).gather())

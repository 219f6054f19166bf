"""The cuda kernel through numba-cuda's real arrays, compiler and packing, on a fake driver."""

import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest

from insitu_tune import Settings
from insitu_tune.advection import Domain, advect
from tests.support import fake_driver
from tests.support.fake_driver import on_fake_gpus
from tests.support.flows import assert_same, assert_same_paths, sampled, scattered, swirl

pytestmark = pytest.mark.parametrize("kernel", ["cuda"], indirect=True)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    return fake_driver.build(tmp_path_factory.mktemp("driver"))


def _laid_out(blocks, separate=False, on_gpu=True):
    from numba import cuda

    def place(values):
        return cuda.to_device(values) if on_gpu else values

    def lay_out(velocity):
        parts = np.moveaxis(velocity, -1, 0)
        return tuple(place(part.copy()) for part in parts) if separate else place(velocity)

    return [replace(block, velocity=lay_out(block.velocity)) for block in blocks]


def _assert_as_on_cpu(found, expected):
    assert_same(found.gather(), expected.gather())
    if expected.paths is not None:
        assert_same_paths(found.gather_paths(), expected.gather_paths())


def _every_variant(comm, driver):
    seeds, settings, both = scattered(30), Settings(4, launch_size=20), (False, True)
    for dtype, stretch in itertools.product((np.float32, np.float64), (1.0, 1.4)):
        grid = sampled(swirl, (9, 5, 5), dtype=dtype, stretch=stretch)
        levels = [grid._replace(velocity=scale * grid.velocity) for scale in (1, -0.5)]
        blocks = [level.cut((2, 1, 1), shared=0) for level in levels]
        for separate, on_gpu in itertools.product(both, both):
            first, second = (Domain(_laid_out(each, separate, on_gpu)) for each in blocks)
            for unsteady, every in itertools.product(both, (None, 3)):
                until = (second, blocks[1]) if unsteady else (None, None)
                how = {"settings": settings, "record_every": every}
                _assert_as_on_cpu(
                    advect(first, seeds, 7, 0.1, kernel="cuda", until=until[0], **how),
                    advect(blocks[0], seeds, 7, 0.1, until=until[1], **how),
                )
    assert set(driver.launches) == set(driver.kernels)


def test_every_variant_launches_and_gives_the_cpu_kernels_bits(kernel, library):
    on_fake_gpus(library, _every_variant)

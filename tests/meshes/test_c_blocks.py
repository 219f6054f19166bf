"""The blocks of a C host, made here with ctypes. tests/adaptors holds the struct to the header."""

import ctypes
import itertools

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection import Domain, advect
from insitu_tune.advection.backend.device_array import DeviceArray
from insitu_tune.hooks import to_blocks
from insitu_tune.meshes.c_blocks import CBlock, CMesh
from tests.support import fake_driver
from tests.support.flows import sampled, swirl


def c_block(values, address=None, **members):
    """Describe `values`, indexed `[i, j, k, component]`, as a C host would."""
    *strides, apart = values.strides
    first = address or values.ctypes.data
    block = CBlock(ctypes.sizeof(CBlock), 1, values.itemsize // 4, values.shape[:3], coords_type=2)
    block.spacing, block.strides = (0.1,) * 3, tuple(each // values.itemsize for each in strides)
    block.velocity = tuple(first + n * apart for n in range(values.shape[3]))
    for name, value in members.items():
        setattr(block, name, value)
    return block


def taken(block):
    return to_blocks(CMesh(ctypes.addressof(block), 1))


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_any_order_of_the_axes_is_read_in_place(order):
    stored = np.random.default_rng(0).random(np.array([3, 4, 5, 3])[list(order)] * 2)
    values = stored[::2, ::2, ::2, ::2].transpose(np.argsort(order))
    (block,) = taken(c_block(values))
    np.testing.assert_array_equal(np.stack(block.velocity, axis=-1), values)
    assert np.shares_memory(block.velocity[0], stored)


def test_a_plane_needs_two_components_and_two_lines():
    values, lines = np.ones((3, 2, 1, 2), "f4"), np.array([0, 1, 3, 7], "f4")
    given = {"points": (4, 3, 1), "on_cells": 1, "origin": (0, 0, 5), "coords_type": 1}
    (block,) = taken(c_block(values, coords=(lines.ctypes.data,) * 2, **given))
    assert [line.tolist() for line in block.coords] == [[0.5, 2, 5], [0.5, 2], [5]]
    assert len(block.velocity) == 2


@pytest.mark.parametrize(("on_cells", "shape"), [(0, (5, 4, 3)), (1, (4, 3, 2))])
def test_flags_on_cells_give_the_ghost_layers(on_cells, shape):
    values, flags = np.ones((*shape, 3)), np.zeros((4, 3, 2), np.uint8, order="F")
    flags[:2] = flags[:, -1] = 1
    block = c_block(values, points=(5, 4, 3), on_cells=on_cells, ghost_cells=flags.ctypes.data)
    assert taken(block)[0].ghosts == [[2, 0], [0, 1], [0, 0]]
    flags[...] = 1
    assert taken(block) == []


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        *(
            ({"strides": bad}, "strides")
            for bad in [(0, 0, 0), (-60, 15, 3), (1, 1, 1), (2**60, 15, 3)]
        ),
        ({"strides": (-(2**63), 15, 3)}, "strides"),
        ({"points": (1, 1, 1)}, "points"),
        ({"points": (3, -4, 5)}, "points"),
        ({"points": (2**40,) * 3}, "points"),
        ({"kind": 7}, "kind"),
        ({"type": 0}, "type"),
        ({"size": 8}, "size"),
        ({"coords": (None, 4096, 4096)}, r"coords\[0\] is null"),
        ({"coords": (4096,) * 3}, "cannot read"),
    ],
)
def test_a_bad_member_is_named(members, cause):
    values = np.ones((3, 4, 5, 3))
    with pytest.raises(InputError, match=f"block 0: .*{cause}"):
        taken(c_block(values, **members))


def _on_a_gpu(comm, driver):
    from numba import cuda

    values = np.ascontiguousarray(sampled(swirl).velocity)
    on_gpu = cuda.to_device(values)
    address = DeviceArray.of(on_gpu).address
    blocks, seeds = taken(c_block(values, address, on_device=1)), [[0.9, 0.7, 0.3]]
    found = advect(blocks, seeds, 20, 0.01, kernel="cuda").local
    expected = advect(taken(c_block(values)), seeds, 20, 0.01).local
    assert (found.positions.tolist(), found.steps) == (expected.positions.tolist(), [20])
    with pytest.raises(InputError, match="cuda"):
        advect(blocks, seeds, 20, 0.01)
    with pytest.raises(InputError, match="cannot read"):
        Domain(taken(c_block(values, address)))


@pytest.mark.parametrize("kernel", ["cuda"], indirect=True)
def test_device_memory_is_read_in_place_on_a_fake_driver(kernel, tmp_path):
    fake_driver.on_fake_gpus(fake_driver.build(tmp_path), _on_a_gpu)

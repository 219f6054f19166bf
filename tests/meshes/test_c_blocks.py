"""The blocks of a C host, made here with ctypes. tests/adaptors holds the struct to the header."""

import ctypes
import itertools

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection import Domain, advect
from insitu_tune.advection.backend.device_array import DeviceArray
from insitu_tune.hooks import to_blocks
from insitu_tune.meshes.c_blocks import CBlock, CMesh, CScalar
from insitu_tune.meshes.convert import to_scalar_blocks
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


def test_a_scalar_on_the_cells_and_its_faults():
    block, values = c_block(flow := np.ones((3, 3, 3, 3))), np.arange(8, dtype="f4")
    block.scalars[1] = CScalar(b"p", values.ctypes.data, 1, 1, (1, 2, 4))
    mesh = CMesh(ctypes.addressof(block), 1)
    (found,) = to_scalar_blocks(mesh, "p")
    assert found.velocity[0].T.ravel().tolist() == values.tolist()
    assert (found.origin, taken(block)[0].velocity[0].shape) == ([0.05] * 3, flow.shape[:3])
    with pytest.raises(InputError, match="no scalar 'T'; its scalars: p"):
        to_scalar_blocks(mesh, "T")
    block.scalars[1].shape = 3, 3, 3
    with pytest.raises(InputError, match=r"scalar 'p'.*shape \[3, 3, 3\], but it has 2x2x2 cells"):
        to_scalar_blocks(mesh, "p")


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
        ({"velocity_shape": (3, 4, 5), "on_cells": 1}, "but it has 2x3x4 cells"),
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


def test_a_grid_has_its_level():
    values = np.ones((3, 4, 5, 3))
    assert taken(c_block(values, level=2))[0].level == 2


def point_at(block, member, values):
    """Set the "coords" or the "velocity" from an array whose last index is the component."""
    prefix, (*strides, apart) = "coords_" * (member == "coords"), values.strides
    setattr(block, member, tuple(values.ctypes.data + n * apart for n in range(values.shape[-1])))
    setattr(block, f"{prefix}strides", tuple(each // values.itemsize for each in strides))
    setattr(block, f"{prefix}type", values.itemsize // 4)


def curvilinear(points, values, **members):
    block = CBlock(ctypes.sizeof(CBlock), 2, points=points.shape[:3], **members)
    point_at(block, "coords", points)
    point_at(block, "velocity", values)
    return block


@pytest.mark.parametrize("on_cells", [0, 1])
def test_a_curvilinear_block_loses_its_ghost_layers_and_keeps_its_holes(on_cells):
    rng, flags = np.random.default_rng(0), np.zeros((5, 4, 3), np.uint8, order="F")
    points = rng.random((3, 6, 5, 4), np.float32).transpose(1, 2, 3, 0)
    values = rng.random((6 - on_cells, 5 - on_cells, 4 - on_cells, 3))
    flags[2, 1, 1] = 2
    given = curvilinear(points, values, on_cells=on_cells, ghost_cells=flags.ctypes.data)
    given.ghosts = (1, 0), (0, 1), (0, 0)
    (block,) = taken(given)
    np.testing.assert_array_equal(np.stack(block.points, -1), points[1:, :-1])
    np.testing.assert_array_equal(np.stack(block.velocity, -1), values[1:, :-1])
    assert np.shares_memory(block.points[0], points)
    assert np.argwhere(block.ghost_cells).tolist() == [[1, 1, 1]]
    assert block.on == ("cells" if on_cells else "points")
    for layers in (-1, 0), (3, 2):
        given.ghosts[0][:] = layers
        with pytest.raises(InputError, match="its ghosts"):
            taken(given)


def test_explicit_points_on_straight_lines_make_a_grid():
    points = np.stack(np.meshgrid([0.0, 1, 3], [2.0, 4], [0.0], indexing="ij"), -1)[..., :2]
    (block,) = taken(curvilinear(points, points))
    assert [line.tolist() for line in block.coords] == [[0, 1, 3], [2, 4], [0]]


CORNERS = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]])
FLOW = np.ones((5, 3), np.float32)
LISTED = np.array([0, 1, 2, 3, 1, 2, 3, -1, 1, 2, 4, -1, 2, 3, 4, -1, 3, 1, 4, -1], np.int32)
OFFSETS, TYPES = np.array([0, 4, 20], np.int32), np.array([10, 42], np.uint8)


def unstructured(**members):
    """A tetrahedron, and another as a polyhedron. Arrays in `members` must outlive the block."""
    block = CBlock(ctypes.sizeof(CBlock), 3, points=(5, 1, 1), cell_count=2, connectivity_size=20)
    block.index_type, block.cell_types_type = 3, 5
    point_at(block, "coords", CORNERS)
    point_at(block, "velocity", FLOW)
    arrays = {"connectivity": LISTED, "offsets": OFFSETS, "cell_types": TYPES}
    for name, value in (arrays | members).items():
        setattr(block, name, value.ctypes.data if isinstance(value, np.ndarray) else value)
    return block


@pytest.mark.parametrize(("first", "first_offset"), [(0, 0), (1, 0), (1, 1)])
@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_points_are_numbered_from_0_or_1(first, first_offset, dtype):
    listed = np.where(LISTED < 0, LISTED, LISTED + first).astype(dtype)
    offsets, code = OFFSETS.astype(dtype) + first_offset, {"i4": 3, "i8": 4}[dtype]
    given = unstructured(connectivity=listed, offsets=offsets, first_index=first, index_type=code)
    (block,) = taken(given)
    for found, expected in zip(block.cells, (TYPES, OFFSETS, LISTED), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert np.shares_memory(block.cells.connectivity, listed) == (first == 0)
    assert np.shares_memory(block.points[1], CORNERS)
    ends = advect([block], [[0.1, 0.1, 0.1]], 5, 0.1).local
    np.testing.assert_allclose(ends.positions, [[0.6] * 3])


def test_a_particle_ends_at_a_ghost_cell_that_no_block_owns():
    flags = np.array([0, 1], np.uint8)
    blocks = taken(unstructured(ghost_cells=flags, on_cells=1, velocity_shape=(2, 0, 0)))
    ends = advect(blocks, [[0.1, 0.1, 0.1]], 5, 0.1).local
    np.testing.assert_allclose(ends.positions, [[0.3] * 3])


def test_a_block_of_no_points_and_no_cells_is_passed_over():
    assert taken(unstructured(points=(0, 1, 1), cell_count=0, connectivity_size=0)) == []


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        *(
            ({name: 4096}, f"its {name} points to memory that the CPU cannot read")
            for name in ("connectivity", "offsets", "cell_types", "ghost_cells")
        ),
        *(({name: (4096,) * 3}, f"its {name} points to") for name in ("coords", "velocity")),
        ({"connectivity": None}, "connectivity is null"),
        ({"coords": (None,) * 3}, r"coords\[2\] is null, but it has 3-D cells"),
        ({"coords": (None, None, 4096)}, r"coords\[0\] is null"),
        ({"coords_strides": (-3, 0, 0)}, "coords_strides"),
        ({"points": (-5, 1, 1)}, "its points"),
        ({"points": (5, 3, 1)}, "its points"),
        ({"cell_count": 0}, "cell_count is 0"),
        ({"cell_count": -2}, "cell_count is -2"),
        ({"connectivity_size": 0}, "connectivity_size is 0"),
        ({"connectivity_size": 16}, "offsets run from 0 to 20"),
        ({"offsets": OFFSETS + 1}, "offsets run from 1 to 21"),
        ({"offsets": None, "connectivity_size": 19}, "need offsets"),
        ({"cell_type": 10}, "either cell_type or cell_types"),
        ({"cell_types": None}, "either cell_type or cell_types"),
        ({"index_type": 2}, "index_type is 2, not INSITU_TUNE_INT32 or"),
        ({"first_index": 2}, "first_index is 2"),
        ({"first_index": 1}, "has point 0, but its points are 1 to 5"),
        ({"velocity_shape": (2, 1, 1)}, "but it has 5 points"),
        ({"ghosts": ((1, 1),)}, "give it ghost_cells"),
        ({"level": 1}, "level"),
        ({"on_device": 1}, "on_device"),
        ({"kind": 1}, "its kind is INSITU_TUNE_GRID"),
    ],
)
def test_a_bad_member_of_an_unstructured_block_is_named(members, cause):
    with pytest.raises(InputError, match=f"block 0: .*{cause}"):
        taken(unstructured(**members))

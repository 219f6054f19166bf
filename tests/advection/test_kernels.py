"""The suite that every kernel passes, on one rank."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from insitu_tune import Settings
from insitu_tune.advection import Block, Domain, advect
from tests.support.flows import (
    along_x,
    assert_same,
    reference,
    rotation,
    sampled,
    scattered,
    swirl,
)


@pytest.fixture
def go(kernel):
    def go(blocks, seeds, steps, step_size, **options):
        return advect(blocks, seeds, steps, step_size, kernel=kernel, **options).gather()

    return go


@pytest.fixture
def close(kernel):
    """Viskores works in float32."""
    tolerance = 2e-5 if kernel == "viskores" else 1e-11
    return lambda actual, expected: assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.fixture
def same(kernel, close):
    """Compare runs on different cuts, which only Viskores may tell apart."""

    def nearly(first, second):
        close(first.positions, second.positions)
        assert (first.status == second.status).all()

    return nearly if kernel == "viskores" else assert_same


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("stretch", [1.0, 1.7])
def test_agrees_with_an_independent_rk4(go, close, dtype, stretch):
    grid, seeds = sampled(swirl, dtype=dtype, stretch=stretch), scattered(60)
    ends, taken = reference(grid, seeds, 30, 0.07)
    found = go([grid.block()], seeds, 30, 0.07)
    close(found.positions, ends)
    assert (found.steps == taken).all()
    assert set(found.status[taken < 30]) == {"left_domain"}
    assert set(found.status[taken == 30]) == {"done"}


def test_converges_at_fourth_order(go):
    exact = [1 + 0.3 * np.cos(6), 0.5 + 0.3 * np.sin(6), 0.5]
    blocks = sampled(rotation).cut((2, 2, 1))
    ends = [go(blocks, [[1.3, 0.5, 0.5]], n, 6 / n).positions[0] for n in (8, 16, 32)]
    errors = np.linalg.norm(np.subtract(ends, exact), axis=1)
    assert_allclose(np.log2(errors[:-1] / errors[1:]), 4, atol=0.15)


def test_settings_do_not_change_a_bit(go):
    domain, seeds = Domain(sampled(swirl).cut((2, 2, 1), shared=0)), scattered(25)
    expected = go(domain, seeds, 20, 0.07)
    for values in [
        (1, True, None),
        (7, False, None),
        (None, False, 4),
        (3, True, 11),
        (10**9, 0, 1),
    ]:
        assert_same(go(domain, seeds, 20, 0.07, settings=Settings(*values)), expected)


def test_batch_and_launch_size_set_the_launches(kernel):
    domain, seeds = Domain([sampled(rotation).block()]), scattered(6, (0.8, 0.4, 0), (1.2, 0.6, 1))
    for settings, launches in [(Settings(), 1), (Settings(3), 4), (Settings(5, launch_size=2), 6)]:
        counters = advect(domain, seeds, 10, 0.1, settings=settings, kernel=kernel).counters
        assert (counters.launches, counters.steps, counters.messages) == (launches, 60, 0)


@pytest.mark.parametrize("stretch", [1.0, 1.7])
@pytest.mark.parametrize(("shared", "ghosts"), [(1, 0), (0, 0), (3, 0), (0, 2), (1, 1)])
def test_any_cut_gives_the_one_block_answer(go, same, stretch, shared, ghosts):
    grid = sampled(swirl, low=(-1 / 3, 0.1, 0), stretch=stretch, dtype=np.float32)
    seeds = scattered(30, low=(0, 0.1, 0))
    blocks = grid.cut((2, 2, 2), shared=shared, ghosts=ghosts)
    same(go(blocks, seeds, 20, 0.11), go([grid.block()], seeds, 20, 0.11))


def test_t_junctions_and_blocks_one_point_thick(go, same):
    grid, seeds = sampled(swirl), scattered(40)
    windows = np.s_[:9, :, :], np.s_[9:10, :, :], np.s_[10:, :4, :], np.s_[10:, 4:, :7]
    blocks = [grid.block(window) for window in (*windows, np.s_[10:, 4:, 7:])]
    same(go(blocks, seeds, 20, 0.11), go([grid.block()], seeds, 20, 0.11))


def test_a_step_may_jump_over_blocks(go, close):
    found = go(sampled(along_x).cut((10, 1, 1)), [[0.05, 0.5, 0.5]], 2, 0.9)
    close(found.positions, [[1.85, 0.5, 0.5]])


def test_memory_layout_does_not_matter(go):
    grid, seeds = sampled(swirl, dtype=np.float32), scattered(15)
    v = grid.velocity
    padded = np.zeros((42, 11, 11, 5), np.float32)
    padded[::2, :, :, 1:4] = v
    packed = np.zeros(v.shape[:3], [("flag", "u1"), ("velocity", "f4", 3)])  # unaligned
    packed["velocity"] = v
    frozen = v.copy()
    frozen.flags.writeable = False
    expected = go([Block(v, spacing=0.1)], seeds, 15, 0.1)
    for velocity in (
        np.asfortranarray(v),
        v.transpose(2, 1, 0, 3).copy().transpose(2, 1, 0, 3),
        padded[::2, :, :, 1:4],
        (v[..., 0].copy(), v[..., 1].astype(np.float64), np.asfortranarray(v[..., 2])),
        v.astype(np.float64),
        frozen,
        packed["velocity"],
    ):
        assert_same(go([Block(velocity, spacing=0.1)], seeds, 15, 0.1), expected)


def test_a_descending_axis_is_its_ascending_twin(go):
    grid, seeds = sampled(swirl), scattered(15)
    x, y, z = grid.coords
    expected = go([grid.block()], seeds, 15, 0.1)
    flipped = grid.velocity[:, ::-1]
    assert_same(go([Block(flipped, coords=(x, y[::-1], z))], seeds, 15, 0.1), expected)
    assert_same(go([Block(flipped, (0, 1, 0), (0.1, -0.1, 0.1))], seeds, 15, 0.1), expected)


def test_seeds_on_shared_and_outer_faces_come_back_once(go):
    seeds = [[1, 0.25, 0.25], [1, 0.5, 0.25], [1, 0.5, 0.5], [0, 0, 0], [0.5, 1, 1], [2, 1, 1]]
    found = go(sampled(along_x).cut((2, 2, 2)), seeds, 4, 0.125)
    assert found.ids.tolist() == list(range(6))
    assert found.steps.tolist() == [4, 4, 4, 4, 4, 0]


def test_a_face_that_rounds_inward_is_still_included(go):
    block = Block(np.ones((4, 4, 4, 3)), spacing=0.7)
    assert go([block], [[2.1, 2.1, 2.1]], 1, -0.1).status.tolist() == ["done"]


def test_flow_along_a_shared_face_makes_progress(go, close):
    found = go(sampled(lambda x, y, z: (0, 1, 0)).cut((2, 1, 1)), [[1, 0, 0.5]], 90, 0.01)
    close(found.positions, [[1, 0.9, 0.5]])


def test_the_gap_between_blocks_is_filled(go, close):
    found = go(sampled(along_x).cut((2, 1, 1), shared=0), [[0.9, 0.5, 0.5]], 10, 0.03)
    close(found.positions, [[1.2, 0.5, 0.5]])


def test_a_hole_stops_particles_but_its_faces_do_not(go, close):
    grid = sampled(along_x)
    blocks = [grid.block(w) for w in (np.s_[:9, :, :], np.s_[8:13, :6, :], np.s_[12:, :, :])]
    seeds = [[0.51, 0.8, 0.5], [0.51, 0.2, 0.5], [0.51, 0.5, 0.5], [1.0, 0.8, 0.5], [0.8, 0.8, 0.5]]
    found = go(blocks, seeds, 10, 0.1)
    assert found.status.tolist() == ["left_domain", "done", "done", "outside", "left_domain"]
    close(found.positions[:, 0], [0.71, 1.51, 1.51, 1.0, 0.8])
    # Its end is beyond the hole, but its middle stages are in it.
    assert go(blocks, [[0.7, 0.8, 0.5]], 1, 0.6).status.tolist() == ["left_domain"]


def test_a_stage_outside_the_box_samples_its_face(go, close):
    grid = sampled(lambda x, y, z: (20 * (1.95 - x), 0, 0))
    found = go([grid.block()], [[1.7, 0.5, 0.5]], 1, 0.11)
    assert found.status.tolist() == ["done"]
    close(found.positions, reference(grid, [[1.7, 0.5, 0.5]], 1, 0.11)[0])


@pytest.mark.parametrize("repeats_first_point", [False, True])
@pytest.mark.parametrize("counts", [(1, 1, 1), (2, 1, 2)])
def test_periodic_axes_wrap_and_positions_come_back_unwrapped(
    go, close, repeats_first_point, counts
):
    def flow(x, y, z):
        return 1 + 0.3 * np.sin(np.pi * x), 0.05 * np.cos(2 * np.pi * z), -0.7

    extra = int(repeats_first_point)
    one = sampled(flow, (20 + extra, 11, 10 + extra), high=(1.9 + extra / 10, 1, 0.9 + extra / 10))
    tiled = sampled(flow, (101, 11, 61), (-2, 0, -4), (8, 1, 2))
    seeds = scattered(12, (-1, 0.3, -0.5), (3, 0.7, 1.5))
    found = go(Domain(one.cut(counts, shared=0), period=(2, None, 1)), seeds, 30, 0.1)
    close(found.positions, reference(tiled, seeds, 30, 0.1)[0])


def test_two_dimensional_fields(go, close):
    grid, seeds = sampled(rotation), scattered(8, (0.8, 0.3, 0), (1.2, 0.7, 0))
    plane = grid.velocity[:, :, 0]
    expected, _ = reference(grid, seeds, 20, 0.1)
    halves = [Block(plane[:9, :, :2], (0, 0), 0.1), Block(plane[9:, :, :2], (0.9, 0), (0.1, 0.1))]
    for blocks in (
        [Block(plane[..., :2], coords=grid.coords[:2])],
        [Block((plane[..., 0], plane[..., 1]), spacing=0.1)],
        [Block(plane[:, :, None] + [0, 0, 5], spacing=(0.1, 0.1, 0))],
        halves,
    ):
        close(go(blocks, seeds, 20, 0.1).positions, expected)
    close(go(halves, seeds[:, :2], 20, 0.1).positions, expected)


def test_every_status(go):
    grid = sampled(along_x)
    grid.velocity[:, :3] = 0
    grid.velocity[10, 5, 5], grid.velocity[10, 5, 9] = np.nan, np.inf
    seeds = {
        (0.15, 0.9, 0.1): ("done", 10),
        (1.75, 0.9, 0.1): ("left_domain", 2),
        (0.55, 0.1, 0.5): ("stalled", 0),
        (0.55, 0.55, 0.55): ("invalid", 3),
        (0.55, 0.55, 0.95): ("invalid", 3),
        (np.nan, 0.5, 0.5): ("invalid", 0),
        (0.5, -np.inf, 0.5): ("invalid", 0),
        (2.01, 0.5, 0.5): ("outside", 0),
        (0.5, 0.5, -1e308): ("outside", 0),
    }
    found = go(grid.cut((2, 1, 1)), list(seeds), 10, 0.1)
    assert list(zip(found.status, found.steps, strict=True)) == list(seeds.values())
    assert np.isfinite(found.positions[:5]).all()


def test_a_huge_velocity_leaves_the_domain(go):
    found = go([sampled(lambda x, y, z: (1e30, 0, 0)).block()], [[1, 0.5, 0.5]], 5, 1.0)
    assert (found.status[0], found.steps[0]) == ("left_domain", 0)


def test_zero_steps_and_no_seeds(go):
    blocks, seeds = [sampled(swirl).block()], scattered(5)
    found = go(blocks, seeds, 0, 0.1)
    assert (found.positions == seeds).all()
    assert set(found.status) == {"done"}
    assert go(blocks, np.empty((0, 3)), 5, 0.1).positions.shape == (0, 3)


def test_small_steps_far_from_the_origin_are_not_lost(go):
    block = Block(sampled(along_x, dtype=np.float32).velocity, origin=(1e6, 0, 0), spacing=0.1)
    found = go([block], [[1e6 + 0.5, 0.5, 0.5]], 1000, 0.001)
    assert found.positions[0, 0] - 1e6 == pytest.approx(1.5, abs=1e-4)


def test_backward_returns_to_the_seed(go):
    blocks, seeds = sampled(rotation).cut((2, 1, 1)), [[1.3, 0.5, 0.5]]
    back = go(blocks, go(blocks, seeds, 100, 0.01).positions, 100, -0.01)
    assert_allclose(back.positions, seeds, atol=1e-5)


@pytest.mark.parametrize(("speed", "step_size"), [(1e-6, 1e4), (1e-9, 1.0)])
def test_slow_flow_moves(go, speed, step_size):
    found = go([sampled(lambda x, y, z: (speed, 0, 0)).block()], [[0.5, 0.5, 0.5]], 10, step_size)
    assert found.positions[0, 0] - 0.5 == pytest.approx(10 * speed * step_size, rel=1e-4)


def test_a_slow_component_beside_a_fast_one_is_not_lost(go):
    grid = sampled(lambda x, y, z: (10, 0.02, 0), high=(1e4, 1e4, 1e4))
    found = go([grid.block()], [[10, 9000, 5000]], 100, 0.02)
    assert found.positions[0, 1] - 9000 == pytest.approx(0.04, rel=1e-5)


def test_two_components_in_the_xz_plane(go, close):
    block = Block(np.broadcast_to([1.0, 2.0], (5, 1, 5, 2)))
    close(go([block], [[0.5, 7, 0.5]], 10, 0.1).positions, [[1.5, 7, 2.5]])


def test_a_reused_domain_sees_new_values(go, close):
    blocks = sampled(along_x).cut((2, 1, 1), shared=0)
    domain = Domain(blocks)
    for speed in (1.0, 2.0):
        for block in blocks:
            block.velocity[..., 0] = speed
        close(go(domain, [[0.8, 0.5, 0.5]], 10, 0.03).positions[0, 0], 0.8 + 0.3 * speed)


def test_the_callers_arrays_are_not_changed(go):
    grid, seeds = sampled(swirl), scattered(10)
    before = grid.velocity.copy(), seeds.copy()
    go([Block(grid.velocity, spacing=0.1)], seeds, 10, 0.1)
    assert all(itertools.starmap(np.array_equal, zip(before, (grid.velocity, seeds), strict=True)))

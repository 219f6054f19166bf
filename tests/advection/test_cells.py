"""Curvilinear and unstructured meshes on one rank: against exact flows, and against VTK."""

import logging

import numpy as np
import pytest

from insitu_tune import InputError, Settings
from insitu_tune.advection import (
    Block,
    CellList,
    CurvilinearBlock,
    Domain,
    Seeds,
    Tracers,
    UnstructuredBlock,
    advect,
    ftle,
)
from insitu_tune.advection.analysis.step_size import choose_step_size
from insitu_tune.advection.analysis.walls import forget_walls
from insitu_tune.advection.mesh.cells.blocks import StraightBlock
from insitu_tune.core.notices import warn_once
from tests.support.cells import FLATS, SOLIDS, Mesh, lattice, rk4, spin, swirl
from tests.support.flows import assert_same


def mesh_of(kind, jitter=0.25, seed=0):
    return Mesh.of(kind, lattice((5, 4, 6) if kind in SOLIDS else (9, 8), jitter, seed))


def seeds_in(mesh, count=100, low=0.3):
    return np.random.default_rng(1).uniform(low, 1 - low, (count, mesh.points.shape[1]))


def ends_of(blocks, seeds, steps=40, step_size=0.08, **options):
    return advect(blocks, seeds, steps, step_size, **options).gather()


def assert_at(ends, positions, tolerance=1e-10):
    assert set(ends.status) == {"done"}
    np.testing.assert_allclose(ends.positions[:, : positions.shape[1]], positions, 0, tolerance)


def sampled_at(blocks, points):
    """The velocity, from a step so short that it does not change."""
    ends = ends_of(blocks, points, 1, 1e-7)
    assert set(ends.status) == {"done"}
    return (ends.positions[:, : points.shape[1]] - points) / 1e-7


@pytest.mark.parametrize("kind", SOLIDS + FLATS)
@pytest.mark.parametrize("handedness", [1, -1])
def test_a_linear_field_gives_the_exact_flow(kind, handedness):
    mesh = mesh_of(kind)
    mesh.points[:, 0] = 0.5 + handedness * (mesh.points[:, 0] - 0.5)  # -1 inverts every cell
    inner = mesh.points[np.linalg.norm(mesh.points - 0.5, axis=1) < 0.4]
    halves = (inner + np.roll(inner, 1, axis=0)) / 2  # many are on edges
    seeds = np.vstack([seeds_in(mesh), inner, halves])
    for pieces in (1, 4):
        ends = ends_of(mesh.cut(spin(mesh.points), pieces), seeds)
        assert_at(ends, rk4(spin, seeds, 40, 0.08))


@pytest.mark.parametrize("kind", SOLIDS[:-1] + FLATS)
def test_values_are_interpolated_as_vtk_does(kind):
    grid = lattice((3, 3, 3) if kind in SOLIDS else (4, 4), 0.25 * (kind != "polyhedron"))
    mesh = Mesh.of(kind, grid**1.3)
    values = np.random.default_rng(2).normal(size=mesh.points.shape)
    points, sample = seeds_in(mesh, 60, 0.02), mesh.sampler(values)
    expected = np.array([sample(np.append(point, 0.0)[:3]) for point in points])
    # VTK's Newton iteration stops at 1e-4 or so, and it takes a margin of 1e-3 as inside.
    assert np.median(errors := np.abs(sampled_at([mesh.block(values)], points) - expected)) < 1e-5
    assert errors.max() < 5e-3


@pytest.mark.parametrize("kind", SOLIDS + FLATS)
def test_settings_threads_and_cuts_change_no_bit(kind):
    mesh = mesh_of(kind, seed=3)
    seeds = np.vstack([seeds_in(mesh, 40 if "poly" in kind else 400, -0.05), mesh.points[::3]])
    for on, at in (("points", mesh.points), ("cells", mesh.centres)):
        whole = ends_of([mesh.block(swirl(at), on=on)], seeds, threads=1)
        assert {"done", "left_domain", "outside"} <= set(whole.status)
        for ghosts, settings in (("marked", Settings(3, launch_size=17)), ("unmarked", Settings())):
            blocks = mesh.cut(swirl(at), 3, ghosts, on)
            assert_same(ends_of(blocks, seeds, settings=settings, threads=2), whole)


@pytest.mark.parametrize("kind", ["hexahedron", "tetra", "quad", "triangle"])
def test_cell_values_make_a_continuous_field_that_is_exact_inside(kind):
    mesh = Mesh.of(kind, lattice((7, 7, 7) if kind in SOLIDS else (9, 9), 0.1))
    seeds = seeds_in(mesh, low=0.36)
    assert_at(
        ends_of([mesh.block(spin(mesh.centres), on="cells")], seeds), rk4(spin, seeds, 40, 0.08)
    )
    blocks = mesh.cut(np.random.default_rng(0).normal(size=mesh.centres.shape), 3, on="cells")
    vertices = mesh.points[np.abs(mesh.points - 0.5).max(axis=1) < 0.4]
    np.testing.assert_allclose(*(sampled_at(blocks, vertices + d) for d in (-1e-6, 1e-6)), 0, 1e-3)


def test_cell_values_stay_exact_in_a_mesh_that_is_one_cell_thick():
    mesh = Mesh.of("hexahedron", lattice((6, 9, 1)) ** 2)
    points = seeds_in(mesh, low=0.25)
    found = sampled_at([mesh.block(1 + mesh.centres[:, 1:2] * [1, 0, 0], on="cells")], points)
    np.testing.assert_allclose(found[:, 0], 1 + points[:, 1], 0, 1e-6)


def test_cell_values_are_continuous_through_a_period_and_an_inexact_seam():
    points = lattice((16, 3))
    wave = np.sin(2 * np.pi * (points[1:, 1:, :1] - 1 / 32)) * [0, 1]
    domain = Domain([CurvilinearBlock(wave, points, on="cells")], period=(1, None))
    np.testing.assert_allclose(
        sampled_at(domain, np.array([[1e-6, 0.5], [1 - 1e-6, 0.5]])), 0, 0, 1e-4
    )
    radius, angle = np.ix_([1, 1 + 1e-6, 1.5, 2, 2.5], np.linspace(0, 2 * np.pi + 2e-7, 33))
    ring = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)
    block = CurvilinearBlock(turning(ring[1:, 1:] + ring[:-1, :-1]) / 2, ring, on="cells")
    np.testing.assert_allclose(*sampled_at([block], np.array([[2, -1e-5], [2, 1e-5]])), 0, 1e-3)


def annulus(inner=1.0, rings=8):
    radius, angle = np.ix_(np.linspace(inner, 2, rings + 1), np.linspace(0, 2 * np.pi, 65))
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)


def turning(points):
    return np.stack([-points[..., 1], points[..., 0]], axis=-1)


@pytest.mark.parametrize("courant", [None, 0.5])
def test_a_curvilinear_grid_that_meets_itself(courant):
    block = CurvilinearBlock(turning(annulus()), annulus())
    ends = ends_of([block], [[1.5, 0], [0, 0]], 400, 2 * np.pi / 400, courant=courant)
    assert ends.status.tolist() == ["done", "outside"]
    np.testing.assert_allclose(ends.positions, [[1.5, 0, 0], [0, 0, 0]], atol=1e-7)


def test_collapsed_cells_round_an_axis():
    points = annulus(0.0)
    seeds = np.array([[-0.5, 0], [0, 0], [-0.5, 1e-9], [-0.5, 0.01]])
    ends = ends_of([CurvilinearBlock(points * 0 + [1, 0], points)], seeds, 20, 0.05)
    assert_at(ends, seeds + np.array([1, 0]))


def test_no_particle_vanishes_in_a_disc_of_skewed_quads():
    x, y = np.moveaxis(2 * lattice((10, 10)) - 1, -1, 0)
    points = np.stack([x * np.sqrt(1 - y**2 / 2), y * np.sqrt(1 - x**2 / 2)], axis=-1)
    angles, vertices = np.linspace(0, 2 * np.pi, 100, endpoint=False), points[2:-2, 2:-2]
    seeds = np.vstack([0.7 * np.column_stack([np.cos(angles), np.sin(angles)]), *vertices])
    seeds = seeds[seeds.any(axis=1)]
    assert_at(
        ends_of([CurvilinearBlock(turning(points), points)], seeds, 300, np.pi / 150), seeds, 1e-7
    )


def test_curvilinear_blocks_that_share_no_points_are_bridged_by_their_ghosts():
    points = lattice((8, 6, 5), 0.2)
    seeds = np.random.default_rng(0).uniform(0, 1, (300, 3))
    whole = ends_of([CurvilinearBlock(swirl(points), points)], seeds)
    padded = np.pad(points, [(1, 1)] * 3 + [(0, 0)], "reflect", reflect_type="odd")
    blocks = []
    for window in [np.s_[a:b, c:d] for a, b in ((0, 6), (4, 11)) for c, d in ((0, 5), (3, 9))]:
        velocity = np.full(padded[window].shape, 1e30, order="F")
        velocity[1:-1, 1:-1, 1:-1] = swirl(padded[window][1:-1, 1:-1, 1:-1])
        blocks.append(CurvilinearBlock(velocity, np.asfortranarray(padded[window]), ghosts=1))
    assert_same(ends_of(blocks, seeds), whole)


def test_ghost_coordinates_that_were_never_filled_bridge_nothing():
    points = lattice((8, 8)) - 0.25
    seeds = np.random.default_rng(0).uniform(-0.25, 0.75, (200, 2))
    padded = (np.pad(each, [(1, 1), (1, 1), (0, 0)]) for each in (swirl(points), points))
    expected = ends_of(
        [CurvilinearBlock(swirl(points), points), UnstructuredBlock([], [], {})], seeds
    )
    assert_same(ends_of([CurvilinearBlock(*padded, ghosts=1)], seeds), expected)


@pytest.mark.parametrize("flat", range(3))
def test_a_mesh_of_two_dimensions_may_lie_in_any_plane(flat):
    mesh, seeds = mesh_of("triangle"), seeds_in(mesh_of("triangle"))
    block = mesh.block(spin(mesh.points))
    points = np.insert(block.points, flat, 7.0, axis=1)
    for velocity in (block.velocity, np.insert(block.velocity, flat, 5.0, axis=1)):
        ends = ends_of(
            [UnstructuredBlock(velocity, points, block.cells)], np.insert(seeds, flat, 3.0, 1)
        )
        assert_at(ends, np.insert(rk4(spin, seeds, 40, 0.08), flat, 3.0, axis=1))


def test_a_polyhedron_need_not_be_convex_nor_have_its_faces_turned_alike():
    outline = [(0, 0), (2, 0), (2, 0.5), (0.5, 0.5), (0.5, 2), (0, 2)]
    points = np.array([(x, y, z) for z in (0, 1) for x, y in outline], float)
    sides = [[n, (n + 1) % 6, (n + 1) % 6 + 6, n + 6][:: (-1) ** n] for n in range(6)]
    seeds = np.array([[1.5, 0.2, 0.5], [0.2, 1.5, 0.3], [0.3, 0.5, 0.5], [1.0, 1.0, 0.5]])
    for cells in (
        {"polyhedron12": [[range(6), range(6, 12), *sides]]},
        {"hexa_prism": [range(12)]},
    ):
        ends = ends_of([UnstructuredBlock(spin(points), points, cells)], seeds, 5, 0.01)
        assert ends.status.tolist() == ["done"] * 3 + ["outside"]
        np.testing.assert_allclose(ends.positions[:3], rk4(spin, seeds[:3], 5, 0.01), 0, 1e-10)


def test_cells_in_vtks_layout_with_higher_orders_and_boundary_faces(caplog):
    mesh = mesh_of("tetra")
    rows, seeds = np.array([nodes for _, nodes in mesh.cells]), seeds_in(mesh)
    expected = ends_of([mesh.block(swirl(mesh.points))], seeds)
    for width, warnings in ((4, 0), (10, 1)):  # Lagrange cells of the first and the second order
        nodes = np.append(np.resize(rows.T, (width, len(rows))).T, [0, 1, 2, 0])
        offsets = np.append(np.arange(len(rows) + 1) * width, [len(nodes) - 1, len(nodes)])
        cells = CellList([71] * len(rows) + [5, 1], offsets, nodes)
        with caplog.at_level(logging.WARNING):
            assert_same(
                ends_of([UnstructuredBlock(swirl(mesh.points), mesh.points, cells)], seeds),
                expected,
            )
        assert caplog.text.count("only their corners") == warnings


@pytest.mark.parametrize(
    ("number", "nodes"), [(8, [0, 1, 2, 3]), (6, [0, 1, 2, 3]), (11, range(8))]
)
def test_pixels_strips_and_voxels(number, nodes):
    points = lattice((1, 1, 1) if number == 11 else (1, 1)).T
    points = points.reshape(len(points), -1).T
    seeds = np.random.default_rng(0).uniform(0.3, 0.7, (20, points.shape[1]))
    block = UnstructuredBlock(spin(points), points, CellList(number, [0, len(nodes)], nodes))
    assert_at(ends_of([block], seeds), rk4(spin, seeds, 40, 0.08))


@pytest.mark.parametrize("cells", [{"triangle_strip": [range(6)]}, CellList(6, [0, 6], range(6))])
def test_a_strip_is_its_triangles(cells):
    points, values = lattice((2, 1)).reshape(-1, 2), np.random.default_rng(0).normal(size=(6, 2))
    mesh = Mesh(points, [("triangle", [n, n + 1, n + 2]) for n in range(4)])
    seeds, sample = seeds_in(mesh, 30, 0.02), mesh.sampler(values)
    expected = [sample(np.append(seed, 0.0)) for seed in seeds]
    found = sampled_at([UnstructuredBlock(values, points, cells)], seeds)
    np.testing.assert_allclose(found, expected, 0, 1e-5)


def test_a_period_wraps_the_mesh():
    points = lattice((6, 5), 0.2)
    domain = Domain([CurvilinearBlock(points * 0 + [1, 0], points)], period=(1, None))
    for courant in (None, 0.5):
        assert_at(ends_of(domain, [[-2.3, 0.4]], 50, 0.07, courant=courant), np.array([[1.2, 0.4]]))


def slit(kind):
    """A flow along x, towards a gap that is a hundredth of a cell wide."""
    points = lattice((6, 4, 4) if kind in SOLIDS else (6, 4))
    meshes = [Mesh.of(kind, points + np.eye(points.shape[-1])[0] * x) for x in (0, 1.0016)]
    return [mesh.block(mesh.points * 0 + np.eye(points.shape[-1])[0]) for mesh in meshes]


@pytest.mark.parametrize("kind", ["hexahedron", "tetra", "polyhedron", "triangle"])
def test_courant_crosses_no_hole_and_long_steps_are_warned_of(kind, caplog):
    domain, seeds = Domain(slit(kind)), np.random.default_rng(0).uniform(0.1, 0.9, (30, 3))
    forget_walls(domain.channel)
    ends = ends_of(domain, seeds, 3, 0.37, courant=0.5)
    assert set(ends.status) == {"left_domain"}
    np.testing.assert_allclose(ends.positions[:, 0], 1, atol=1e-3)
    np.testing.assert_allclose(
        seeds[:, 0] + 0.37 * (ends.steps + ends.step_fractions), ends.positions[:, 0]
    )
    assert not caplog.text
    assert "done" in ends_of(domain, seeds, 3, 0.37).status
    assert "across a hole" in caplog.text


def test_courant_stops_at_a_hole_behind_a_periodic_side_and_passes_a_thin_layer():
    points = np.stack(
        np.meshgrid([0, 0.002, 0.012, 0.5, 1], [0, 0.5, 0.5 + 1e-7, 1], indexing="ij"), -1
    )
    hole = np.arange(4)[:, None] + np.zeros(3) == 1
    domain = Domain(
        [CurvilinearBlock(points * 0 + [1, 0.5], points, ghost_cells=hole)], period=(1, None)
    )
    ends = ends_of(
        domain,
        np.random.default_rng(0).uniform([0.6, 0.35], [0.9, 0.45], (20, 2)),
        9,
        0.07,
        courant=0.5,
    )
    assert set(ends.status) == {"left_domain"}
    np.testing.assert_allclose(ends.positions[:, 0], 1.002, atol=1e-3)


def test_courant_follows_cells_that_differ_a_thousandfold():
    x = np.cumsum(np.append(0, 1e-4 * 1.2 ** np.arange(39)))
    points = np.stack(np.meshgrid(x, [0, 1.0], indexing="ij"), axis=-1)
    domain = Domain([CurvilinearBlock(points * [-30, 0], points)])
    assert ends_of(domain, [[0.5, 0.5]], 2, 0.1).status[0] == "left_domain"
    ends = ends_of(domain, [[0.5, 0.5]], 2, 0.1, courant=0.5)
    assert_at(ends, np.array([[0.5 * np.exp(-6), 0.5]]), 1e-7)
    assert choose_step_size(domain) == pytest.approx(0.5 / 180, rel=0.06)
    assert choose_step_size(Domain([CurvilinearBlock(points * 0, points)])) is None


def test_paths_tracers_and_ftle():
    mesh = mesh_of("wedge")
    block, seeds = mesh.block(spin(mesh.points)), seeds_in(mesh, 20)
    domain = Domain([block])
    paths = advect(domain, seeds, 9, 0.1, record_every=3).gather_paths()
    np.testing.assert_allclose(paths.positions[2::4], rk4(spin, seeds, 6, 0.1), 0, 1e-10)
    tracers = Tracers(domain, seeds)
    block.velocity[:] *= 3  # the speed grows linearly, so its mean is doubled
    assert_at(tracers.advance([block], 100, 0.005).gather(), rk4(spin, seeds, 100, 0.01), 1e-9)
    block.points[:] *= 1.01
    for moved in ([block], domain):
        with pytest.raises(InputError, match="moving mesh"):
            tracers.advance(moved, 1, 0.1)
    block.velocity[:] = (block.points - 0.5) * [0.2, -0.2, 0]
    exponent = ftle([block], (4, 4, 4), 20, 0.05, low=[0.3] * 3, high=[0.7] * 3).gather().exponent
    np.testing.assert_allclose(exponent, 0.2, 1e-7)


def test_an_unchanged_mesh_is_set_up_once():
    mesh = mesh_of("tetra")
    first = Domain([mesh.block(spin(mesh.points))])
    assert Domain([mesh.block(swirl(mesh.points))]).mesh is first.mesh
    mesh.points[7] += 1e-9
    assert Domain([mesh.block(spin(mesh.points))]).has_moved_from(first)


@pytest.mark.parametrize("kind", ["hexahedron", "tetra", "pyramid", "mixed", "quad", "polygon"])
def test_flat_and_tangled_cells_end_every_particle(kind):
    mesh = mesh_of(kind, jitter=1.5)
    mesh.points[::3] = mesh.points[::3].round(0)
    domain = Domain(mesh.cut(swirl(mesh.points), 2))
    for courant in (None, 0.5):
        assert len(ends_of(domain, Seeds.whole(domain, 60), 10, courant=courant)) == 60


def _tetra(**changes):
    given = {
        "velocity": np.ones((4, 3)),
        "points": np.eye(4, 3),
        "cells": {"tetra": [[0, 1, 2, 3]]},
    }
    return UnstructuredBlock(**given | changes)


@pytest.mark.parametrize(
    ("blocks", "words"),
    [
        ([_tetra(cells={"tetra": [[0, 1, 2, 4]]})], "index 4, which is out of range"),
        ([_tetra(), _tetra(cells={"tetra": [[0, 1, 2, -1]]})], "block 1: .* index -1"),
        ([_tetra(cells={"tetra": [[0, 1, 2, 2**32 + 3]]})], "out of range"),
        ([_tetra(cells={"brick": [[0, 1, 2, 3]]})], "unknown cell type, 'brick'"),
        ([_tetra(cells=CellList(99, [0, 4], range(4)))], "unknown cell type, VTK's number 99"),
        ([_tetra(cells=CellList(10, [0, 5], range(4)))], "offsets must ascend"),
        ([_tetra(cells=CellList(42, [0, 4], range(4)))], "and then -1"),
        ([_tetra(cells={"hexahedron": [[0, 1, 2, 3]]})], "hexahedron has 8 points"),
        ([_tetra(cells={"tetra": [[0.0, 1, 2, 3]]})], "must be integers"),
        ([_tetra(cells={"polyhedron": [[0, 1, 2, 3]]})], "a list of faces"),
        ([_tetra(cells={"triangle": [[0, 1, 2]]})], "a surface in space"),
        ([_tetra(cells={"line": [[0, 1]]})], "no rank holds a cell"),
        ([_tetra(cells={"tetra": None})], "must be integers"),
        ([_tetra(cells=[[0, 1, 2, 3]])], "cells must be a dict"),
        ([_tetra(points=np.eye(4, 3) * [1, 1, np.nan])], "points must be finite"),
        ([_tetra(points=np.eye(4, 2))], "3-D cells, but all its points have one z"),
        ([_tetra(points=np.zeros((4, 3)))], "a single point"),
        ([_tetra(velocity=np.ones((1, 3)))], 'give on="cells"'),
        ([_tetra(velocity=np.ones((4, 2)))], "three velocity components"),
        ([_tetra(on="faces")], "on must be"),
        ([_tetra(), _tetra(velocity=np.ones((1, 3)), on="cells")], "others on cells"),
        ([_tetra(), _tetra(velocity=np.zeros((4, 3)))], "mark stale cells as ghosts"),
        ([_tetra(), Block(np.ones((2, 2, 2, 3)))], "cannot be mixed"),
        ([CurvilinearBlock(np.ones((3, 3, 2)), np.ones((3, 4, 2)))], "3x3x1 velocities, but 3x4x1"),
    ],
)
def test_bad_meshes_are_refused_by_name(blocks, words):
    with pytest.raises(InputError, match=words):
        Domain(blocks)


@pytest.mark.parametrize("kernel", ["cuda", "viskores"])
def test_the_other_kernels_refuse_in_one_line(kernel):
    with pytest.raises(InputError, match="unstructured mesh; use the cpu kernel"):
        advect([_tetra()], [[0.1, 0.1, 0.1]], 1, 0.1, kernel=kernel)


@pytest.mark.parametrize("kind", ["quad", "hexahedron"])
def test_points_in_the_order_of_a_lattice_get_a_warning(kind, caplog):
    warn_once.cache_clear()
    corners = np.indices((2,) * (2 if kind == "quad" else 3)).T
    points = corners.reshape(-1, corners.shape[-1])
    for order, warns in (([0, 1, 3, 2, 4, 5, 7, 6], False), (range(8), True)):
        Domain([UnstructuredBlock(1.0 * points, points, {kind: [order[: len(points)]]})])
        assert ("VTK's order" in caplog.text) == warns


@pytest.mark.parametrize(("start", "status"), [(1.25, "done"), (2.0, "left_domain")])
def test_straight_blocks_are_joined_across_one_cell_but_not_across_a_solid(start, status):
    blocks = []
    for x in (np.linspace(0, 1, 5), start + np.linspace(0, 1, 5)):
        points, flow = tuple(np.meshgrid(x, [0.0, 1], indexing="ij")), np.ones((5, 2, 2)) * [1, 0]
        curved = CurvilinearBlock(flow, points)
        blocks.append(StraightBlock(flow, coords=(x, [0, 1]), curvilinear=curved))
    assert ends_of(blocks, [[0.5, 0.5]], 16, 0.1).status == [status]

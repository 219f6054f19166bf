"""Samples, stop conditions, curved coordinates and Poincaré sections, against exact answers."""

import math

import numpy as np
import pytest

from insitu_tune import InputError, Settings
from insitu_tune.advection import (
    Block,
    CurvilinearBlock,
    Domain,
    Plane,
    Seeds,
    Threshold,
    Tracers,
    UnstructuredBlock,
    advect,
    ftle,
    poincare,
    sample_at,
)
from insitu_tune.advection.analysis.step_size import choose_step_size
from insitu_tune.advection.integrate.stop_notation import checked_stops
from insitu_tune.core.notices import warn_once
from tests.support.analyses import EARTH, grid, heat, rolling_sphere, tokamak, turning
from tests.support.flows import assert_same


def block_of(kind, warmer=0.0):
    """`turning` and `heat` on a square."""
    line = np.linspace(-2, 2, 9)
    points = grid(line, line)
    flow, scalars = turning(points), {"T": heat(points) + warmer}
    if kind == "grid":
        return [Block(flow, coords=(line, line), scalars=scalars)]
    if kind == "curvilinear":
        return [CurvilinearBlock(flow, points, scalars=scalars)]
    fine = grid(*[np.linspace(0, 1, 5)] * 2)
    inner = Block(turning(fine), 0, 0.25, level=1, scalars={"T": heat(fine) + warmer})
    return [Block(flow, -2, 0.5, scalars=scalars), inner]


KINDS = pytest.mark.parametrize("kind", ["grid", "curvilinear", "refined"])


@KINDS
def test_samples_are_the_scalar_at_each_point(kind):
    seeds = [[1, 0], [0.3, 0.2], [1.9, 1.9], [5, 5]]
    result = advect(
        block_of(kind), seeds, 25, 0.1, record_every=4, direction="both", sample=["T", "speed"]
    )
    ends, paths = result.gather(), result.gather_paths()
    assert list(ends.status) == ["done", "done", "left_domain", "outside"]
    for found in (ends, paths, result.backward.gather()):
        at = found.positions[:-1]
        np.testing.assert_allclose(found.samples["T"], [*heat(at), np.nan], 1e-12)
        np.testing.assert_allclose(found.samples["speed"][:-1], np.hypot(*at.T[:2]), 1e-12)


def test_a_scalar_may_lie_on_the_cells_of_a_velocity_on_points():
    line = np.linspace(-2, 2, 9)
    points, centres = grid(line, line), grid(*[line[1:] - 0.25] * 2)
    curved = Domain([CurvilinearBlock(turning(points), points, scalars={"T": heat(centres)})])
    straight = Domain([Block(turning(points), -2, 0.5)])
    straight.add_scalar("T", [Block((heat(centres),) * 3, -1.75, 0.5)])
    levels = Domain(block_of("refined"))
    levels.add_scalar("T", [Block((heat(centres),) * 3, -1.75, 0.5)])
    for domain in (curved, straight, levels):
        found = sample_at(domain, [[0.3, -0.6], [2, 2], [2.1, 0]], ["T"])["T"]
        np.testing.assert_allclose(found, [*heat(np.array([[0.3, -0.6], [1.75, 1.75]])), np.nan])
        ends = advect(domain, [[1, 0]], 20, 0.1, stop=["T>312"]).gather()
        np.testing.assert_allclose(heat(ends.positions), 312, 0, 1e-4)


@pytest.mark.parametrize("flow_on", ["points", "cells"])
@pytest.mark.parametrize("heat_on", ["points", "cells"])
def test_a_curvilinear_block_with_ghosts_may_have_scalars(flow_on, heat_on):
    line = np.linspace(-2, 2, 9)
    at = {"points": grid(line, line), "cells": grid(*[line[1:] - 0.25] * 2)}
    flow, scalars = turning(at[flow_on]), {"T": heat(at[heat_on])}
    block = CurvilinearBlock(flow, at["points"], ghosts=1, on=flow_on, scalars=scalars)
    found = sample_at(Domain([block]), [[0.3, -0.6], [1.9, 0]], ["T"])["T"]
    np.testing.assert_allclose(found, [*heat(np.array([[0.3, -0.6]])), np.nan])


def test_a_call_refreshes_each_field_once(monkeypatch):
    levels, refreshed, refresh = [Domain(block_of("grid")) for _ in range(2)], [], Domain.refresh
    monkeypatch.setattr(Domain, "refresh", lambda self: (refreshed.append(self), refresh(self)))
    advect(levels[0], [[1, 0]], 3, 0.1, until=levels[1], sample=["T", "speed"], stop="T>321")
    assert refreshed == [*levels, *(level.scalars["T"] for level in levels)]


def test_tracers_sample_and_stop_between_their_levels():
    tracers = Tracers(block_of("grid"), [[0, 0], [1, 0]], record_every=3, sample="T", stop="T>321")
    for level in (1, 2):
        tracers.advance(block_of("grid", warmer=10.0 * level), 10, 0.1)
    result = tracers.result_with_paths()
    ends, paths = result.gather(), result.gather_paths()
    assert list(ends.status) == ["done", "stopped"]
    np.testing.assert_allclose(paths.samples["T"], heat(paths.positions) + 10 * paths.times, 1e-12)
    np.testing.assert_allclose(ends.samples["T"], [320, 321], 0, 1e-4)


@KINDS
def test_a_stop_is_located_inside_its_step(kind):
    domain, seeds = Domain(block_of(kind)), [[1, 0], [0, 1], [0.1, 0], [1.5, 0]]
    ends = advect(domain, seeds, 200, 0.03, stop=[Plane((0, 0), (1, 0)), "T>312"]).gather()
    assert set(ends.status) == {"stopped"}
    angle = math.atan2(7, 10) - math.acos(12 / math.hypot(10, 7) / 1)  # where the heat is 312
    times = 0.03 * (ends.steps + ends.step_fractions)
    np.testing.assert_allclose(times, [angle, math.pi, math.pi / 2, 0], 0, 2e-6)
    np.testing.assert_allclose(ends.positions[1:3, :2], [[0, -1], [0, 0.1]], 0, 1e-7)
    assert np.abs(ends.positions[1:3, 0]).max() < 1e-12


def test_a_stop_that_is_not_met_changes_no_bit():
    domain, seeds = Domain(block_of("grid")), np.random.default_rng(0).uniform(-2, 2, (50, 2))
    never = [Plane((9, 0), (1, 0)), Threshold("T", below=0), Threshold("speed", above=9)]
    plain = advect(domain, seeds, 40, 0.1).gather()
    assert_same(advect(domain, seeds, 40, 0.1, stop=never).gather(), plain)


def test_planes_at_an_outlet_through_a_period_and_one_way():
    flow = [Block(np.ones((5, 5, 2)) * [1, 0], 0, 0.25)]
    assert advect(flow, [[0.1, 0.5]], 9, 0.4, stop="x=1").gather().status == ["stopped"]
    wrapped = Domain(flow, period=[1, None])
    ends = advect(wrapped, [[0.6, 0.5], [0.5, 0.5]], 9, 0.3, stop="x=0.5").gather()
    np.testing.assert_allclose(ends.positions[:, 0], 1.5, 1e-12)
    against = Plane((0.5, 0), (-1, 0), one_way=True)
    assert advect(wrapped, [[0.1, 0.5]], 9, 0.3, stop=against).gather().status == ["done"]
    with pytest.raises(InputError, match="the x axis wraps"):
        advect(wrapped, [[0.1, 0.5]], 9, 0.3, stop="0,0:1,1")


def test_stops_as_text():
    assert checked_stops(["p rgh > 1e3", "lat = -10", "(0, 0, 1): 1 1 0"]) == (
        Threshold("p rgh", above=1000.0),
        Plane((0.0, -10.0, 0.0), (0.0, 1.0, 0.0)),
        Plane((0.0, 0.0, 1.0), (1.0, 1.0, 0.0)),
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample": ["P"]}, "no scalar 'P'; the scalars are: T, speed"),
        ({"stop": "P<0"}, "no scalar 'P'"),
        ({"sample": [1]}, "names of scalars"),
        ({"stop": [Plane((0, 0, 0), (0, 0, 0))]}, "needs a normal"),
        ({"stop": [Plane((0, 0, 0), None)]}, "normal must be two or three finite numbers"),
        ({"stop": [Threshold("T")]}, "needs above=, or below="),
        ({"stop": [Threshold("T", above=1, below=2)]}, "every 'T' is above 1 or below 2"),
        ({"stop": "T>nan"}, "must be a finite number"),
        ({"stop": "R=1"}, "R is none of the axes"),
        ({"stop": "hot"}, "no plane or threshold"),
        ({"stop": [3]}, "Plane and Threshold"),
        ({"stop": "x=1", "kernel": "viskores"}, "does not take a stop condition"),
    ],
)
def test_bad_samples_and_stops_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        advect(block_of("grid"), [[1, 0]], 1, 0.1, **options)


def test_an_equal_value_meets_a_threshold_that_says_so():
    flow = [Block(np.ones((3, 3, 2)), scalars={"mask": np.ones((3, 3))})]
    ends = [advect(flow, [[0, 0]], 1, 0.1, stop=f"mask{sign}1").local for sign in (">", ">=", "<=")]
    assert [each.status[0] for each in ends] == ["done", "stopped", "stopped"]


def test_planes_in_an_axisymmetric_field():
    domain = Domain([Block(np.ones((3, 1, 3, 3)) * [0, 1, 0.1])], coordinates="cylindrical")
    for stop, angle in ((Plane((1, 0.25), (0, 1)), 2.5), ("phi = 90°", math.pi / 2)):
        ends = advect(domain, [[1, 0]], 50, 0.1, stop=stop).gather()
        np.testing.assert_allclose(ends.positions, [[1, angle, angle / 10]])
    with pytest.raises(InputError, match="φ is in radians"):
        poincare(domain, [[1, 0]], section="phi=90")
    with pytest.raises(InputError, match="does not go all round"):
        Domain([Block(np.ones((3, 3, 2)))], coordinates="cylindrical")


def test_a_box_crosses_the_date_line_and_drifters_start_on_the_top_level():
    lines = np.arange(0, 360, 10.0), [-10, 10], [0.494025, 1.5, 9]
    domain = Domain([Block(np.zeros((36, 2, 3, 3)), coords=lines)], coordinates="geographic")
    longitudes = Seeds.region(domain, 99, (170, 0, 1), (-170, 5, 2)).positions[:, 0]
    assert np.abs(longitudes - 180).max() <= 10
    for seeds in ([[5, 0]], [[5, 0, 0], [5, 0, 0.494]]):
        ends = advect(domain, seeds, 0, 1.0).gather()
        assert (set(ends.status), set(ends.positions[:, 2])) == ({"done"}, {0.494025})
    assert advect(domain, [[5, 0, -1]], 0, 1.0).gather().status == ["outside"]


def test_bad_scalars_and_coordinates_are_refused():
    flow = np.ones((3, 4, 2))
    with pytest.raises(InputError, match=r"scalar 'T': it has the shape \(2, 3\)"):
        Domain([Block(flow, scalars={"T": np.ones((2, 3))})])
    with pytest.raises(InputError, match="the scalar 'T': there is no scalar 'T'"):
        Domain([Block(flow, scalars={"T": flow[..., 0]}), Block(flow, (2, 0))])
    for origin, spacing, coordinates, message in (
        (0, 1, "polar", "must be cartesian or cylindrical or geographic"),
        (-1, 1, "cylindrical", "R starts at -1"),
        (1, 90, "cylindrical", "φ in radians"),
        (0, 50, "geographic", "the second runs from 0 to 150"),
    ):
        with pytest.raises(InputError, match=message):
            Domain([Block(flow, origin, spacing)], coordinates=coordinates)


@pytest.mark.parametrize("angles", [np.zeros(1), np.arange(16) * math.pi / 8])
def test_a_rigid_rotation_in_cylindrical_coordinates_makes_one_turn(angles):
    lines = np.linspace(1, 2, 5), angles, np.array([0.0, 1])
    flow = grid(*lines)[..., :1] * [0, 1, 0]
    domain = Domain([Block(flow, coords=lines)], coordinates="cylindrical")
    ends = advect(domain, [[1.3, 1, 0.5]], 50, 2 * math.pi / 50).gather()
    np.testing.assert_allclose(ends.positions, [[1.3, 1 + 2 * math.pi, 0.5]], 1e-12)


@pytest.mark.parametrize("first", [0, 1 / 64])
def test_a_stream_goes_through_the_axis(first):
    lines = first + np.arange(33) / 32, np.arange(256) * math.pi / 128
    angle = grid(*lines)[..., 1]
    domain = Domain(
        [Block((np.cos(angle), -np.sin(angle)), coords=lines)], coordinates="cylindrical"
    )
    across = np.array([0, 1e-6, 0.004, 0.2])
    seeds = np.column_stack([np.hypot(0.5, across), np.arctan2(across, -0.5)])
    for courant in (None, 0.5):
        radius, angle, _ = advect(domain, seeds, 100, 0.01, courant=courant).gather().positions.T
        np.testing.assert_allclose(radius * np.exp(1j * angle), 0.5 + 1j * across, 0, 2e-4)


@pytest.mark.parametrize("last", [90, 89.5])
@pytest.mark.parametrize("pole", [1, -1])
def test_over_the_pole(last, pole):
    lines = np.arange(360.0), np.arange(-last, last + 0.1)
    domain = Domain([Block(rolling_sphere(grid(*lines)), coords=lines)], coordinates="geographic")
    seeds = [[0, pole * 80], [0.3, pole * 89.9]]
    ends = advect(domain, seeds, 77, pole * math.radians(20) / 77, sample="speed").gather()
    assert set(ends.status) == {"done"}
    np.testing.assert_allclose(
        [abs(ends.positions[0, 0]), ends.positions[0, 1]], [180, pole * 80], 0, 1e-6
    )
    np.testing.assert_allclose(ends.positions[1, 1], pole * 70.1, 0, 1e-3)
    np.testing.assert_allclose(ends.samples["speed"], EARTH, 1e-4)


def test_metres_on_a_sphere_from_a_seed_with_the_other_longitudes():
    lines = np.linspace(170, 290, 25), np.linspace(-70, -50, 4)
    flow = np.ones((25, 4, 2)) * [0.1, 0]
    for block in (Block(flow, coords=lines), CurvilinearBlock(flow, grid(*lines))):
        domain = Domain([block], coordinates="geographic")
        ends = advect(domain, [[-170, -60]], 24, 3600).gather()
        np.testing.assert_allclose(ends.positions, [[190.1554, -60, 0]], 0, 1e-4)
        half_a_cell = math.radians(2.5) * EARTH * math.cos(math.radians(200 / 3)) / 0.1
        assert 0.9 < choose_step_size(domain) / half_a_cell <= 1


def test_a_rigid_rotation_of_the_sphere_stretches_nothing():
    lines = np.arange(0, 360, 0.5), np.linspace(-90, 90, 361)
    domain = Domain([Block(rolling_sphere(grid(*lines)), coords=lines)], coordinates="geographic")
    exponent = ftle(domain, (37, 19), 50, 0.02).gather().exponent[..., 0]
    assert np.isnan(exponent[:, [0, -1]]).all()
    assert np.abs(exponent[:, 1:-1]).max() < 0.1


@pytest.mark.parametrize("coordinates", ["cartesian", "cylindrical", "geographic"])
def test_the_vector_path_gives_the_bits_of_the_scalar_one(coordinates):
    """A `courant` that splits no step sends every particle down the scalar path."""
    random, on_sphere = np.random.default_rng(0), coordinates == "geographic"
    lines = np.linspace(0, 2, 9), np.arange(8) * math.pi / 4, np.linspace(0, 1, 3)
    lines = (np.arange(8) * 45.0, np.linspace(-90, 90, 9), lines[2]) if on_sphere else lines
    flow = random.normal(size=(*map(len, lines), 3)) * [*[1 + EARTH * on_sphere] * 2, 0.1]
    block = Block(flow, coords=lines, scalars={"T": random.normal(size=flow.shape[:3])})
    domain = Domain([block], coordinates=coordinates)
    seeds, stops = random.uniform(*domain.bounds, (400, 3)), ["T>0.9", "x=1", "y=1", "z=0.5"]
    ends = [advect(domain, seeds, 30, 0.03, stop=stops, courant=c).gather() for c in (None, 1e9)]
    assert_same(*ends)
    assert np.bincount(ends[0].status_codes)[[0, 5]].min() > 40


def test_crossings_are_of_fourth_order():
    domain, errors = Domain(block_of("grid")), []
    for step_size in (0.4, 0.2, 0.1):
        found = poincare(domain, [[0, 1]], section="y=0", crossings=3, step_size=step_size).gather()
        assert list(found.numbers) == [1, 2, 3]
        assert found.q is None
        assert not found.positions[:, 1].any()
        late = np.abs(found.times - (1.5 + 2 * np.arange(3)) * math.pi).max()
        errors.append([np.abs(found.positions[:, 0] - 1).max(), late])
    assert (np.log2(np.divide(errors[:-1], errors[1:])) > 3.8).all()


@pytest.mark.parametrize("kind", ["axisymmetric", "torus", "triangles"])
@pytest.mark.parametrize("way", [1, -1])
def test_the_safety_factor_of_circular_surfaces(kind, way):
    angles = np.arange(8) * math.pi / 4 if kind == "torus" else np.zeros(1)
    lines = np.linspace(2, 4, 21), angles, np.linspace(-1, 1, 21)
    block = Block(tokamak(points := grid(*lines)), coords=lines)
    if kind == "triangles":
        first = np.arange(21**2).reshape(21, 21)[:-1, :-1].reshape(-1, 1)
        cells = {"triangle": np.vstack([np.add(first, [0, 1, 21]), np.add(first, [1, 22, 21])])}
        block = UnstructuredBlock(tokamak(points).reshape(-1, 3), points.reshape(-1, 3), cells)
    domain, radii = Domain([block], coordinates="cylindrical"), np.array([0.2, 0.8])
    seeds = np.column_stack([3 + radii, 0 * radii, 0 * radii])
    section = poincare(domain, seeds, crossings=60, step_size=way * 0.02, sample="speed")
    found = section.gather()
    assert list(found.ids) == [0] * 60 + [1] * 60
    assert set(section.lines.local.status) == {"stopped"}
    assert not found.positions[:, 1].any()
    assert (way * found.times > 0).all()
    minor = np.hypot(found.positions[:, 0] - 3, found.positions[:, 2])
    np.testing.assert_allclose(minor, radii.repeat(60), 1e-6)
    np.testing.assert_allclose(found.q, 5 / np.sqrt(9 - minor**2), 2e-3)
    np.testing.assert_allclose(found.samples["speed"], np.hypot(5, minor), 1e-9)


def test_a_line_that_loops_with_a_helical_axis_gets_no_safety_factor(caplog):
    warn_once.cache_clear()
    lines = np.linspace(2, 4, 21), np.arange(64) * math.pi / 32, np.linspace(-1, 1, 21)
    radius, angle, _ = np.moveaxis(points := grid(*lines), -1, 0)
    shift = 0.03 * np.stack([np.cos(angle), 0 * angle, np.sin(angle)], axis=-1)
    drift = (5 / radius)[..., None] * shift[..., ::-1] * [-1, 0, 1]
    block = Block(tokamak(points - shift) + drift, coords=lines)
    domain, seeds = Domain([block], coordinates="cylindrical"), [[3.05, 0, 0], [3.53, 0, 0]]
    q = poincare(domain, seeds, crossings=60, step_size=0.02).gather().q[::60]
    np.testing.assert_allclose(q, [np.nan, 5 / math.sqrt(9 - 0.25)], 5e-3)
    assert "helical axis" in caplog.text
    assert np.isnan(poincare(domain, seeds, crossings=5, step_size=0.02).local.q).all()
    sector = Domain(
        [Block(block.velocity[:, :9], coords=(lines[0], lines[1][:9], lines[2]))],
        coordinates="cylindrical",
    )
    assert not len(poincare(sector, seeds).local)
    assert "give that axis's period" in caplog.text


def test_a_line_that_never_crosses_ends_with_a_status_and_a_warning(caplog):
    seeds = [[0.5, 0], [0, 0], [9, 9], [1.5, 0]]
    section = poincare(
        block_of("grid"), seeds, section="x=1", crossings=2, steps=1234, settings=Settings(7)
    )
    assert list(section.lines.gather().status) == ["done", "stalled", "outside", "stopped"]
    assert list(section.gather().ids) == [3, 3]
    assert (section.local.positions[:, 1] < 0).all()
    assert "1,234 steps without crossing" in caplog.text
    with pytest.raises(InputError, match="give the section"):
        poincare(block_of("grid"), seeds)

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from insitu_tune import InputError
from insitu_tune.advection import Block, Domain, FtleLattice, Tracers, advect, ftle
from tests.support.flows import along_x, sampled


@pytest.mark.parametrize(("step_size", "exponent"), [(0.1, 0.5), (-0.1, 0.3)])
def test_a_saddle_has_its_known_exponent(kernel, step_size, exponent):
    saddle = sampled(lambda x, y, z: (0.5 * (x - 1), 0.3 * (0.5 - y), 0.2 * (0.5 - z)))
    box = {"low": (0.8, 0.3, 0.3), "high": (1.2, 0.7, 0.7)}
    grid = ftle(saddle.cut((2, 1, 1)), (3, 4, 3), 10, step_size, kernel=kernel, **box).gather()
    assert_allclose(grid.exponent, np.full((3, 4, 3), exponent), atol=1e-5)
    assert grid.status[1, 0, 1] == "done"
    assert grid.description.startswith(f"{'forward' if step_size > 0 else 'backward'} FTLE of a fr")


def test_a_periodic_box_has_no_ridge_where_it_wraps():
    """A drifting shear: every particle wraps along both axes, and the flow map is known."""
    line, time, k = np.arange(256) / 256, 2.3, 2 * np.pi
    velocity = np.stack(np.broadcast_arrays(1 + np.sin(k * line), np.ones((4, 1))), axis=-1)
    domain = Domain([Block(velocity, spacing=(1 / 4, 1 / 256))], period=(1, 1))
    grid = ftle(domain, (5, 401), 230, 0.01).gather()
    y = np.linspace(0, 1, 401)
    shear = np.abs(np.sin(k * (y + time)) - np.sin(k * y))
    expected = np.log(shear / 2 + np.sqrt(1 + shear**2 / 4)) / time
    assert_allclose(grid.exponent[..., 0], np.tile(expected, (5, 1)), atol=3e-3)
    assert_allclose(grid.exponent[:, 0], grid.exponent[:, -1], atol=1e-9)


def _gyre(time, x, y):
    sway = 0.25 * np.sin(2 * np.pi * time / 10)
    f, slope = sway * x**2 + (1 - 2 * sway) * x, 2 * sway * x + 1 - 2 * sway
    across, up = np.sin(np.pi * f) * np.cos(np.pi * y), np.cos(np.pi * f) * np.sin(np.pi * y)
    return np.stack([-across, up * slope], axis=-1) * 0.1 * np.pi


def gyre_errors():
    """How far the exponent is from SciPy's, which has the flow's formula and no grid."""
    x, y = np.ix_(np.linspace(0, 2, 257), np.linspace(0, 1, 129))
    domain = Domain([Block(velocity := _gyre(0, x, y), spacing=1 / 128)])
    lattice = FtleLattice(domain, (41, 21))
    tracers = Tracers(domain, lattice.seeds)
    for time in np.linspace(0, 10, 101)[1:]:
        velocity[...] = _gyre(time, x, y)
        tracers.advance(domain, 2, 0.05)
    grid = lattice.ftle(tracers.result()).gather()
    assert grid.description == "forward FTLE accumulated from time 0 to 10"

    seeds = np.stack(np.meshgrid(np.linspace(0, 2, 41), np.linspace(0, 1, 21), indexing="ij"), -1)
    solved = solve_ivp(
        lambda t, p: _gyre(t, p[::2], p[1::2]).ravel(),
        (0, 10),
        seeds.ravel(),
        "DOP853",
        rtol=1e-10,
        atol=1e-12,
    )
    gradient = np.stack(np.gradient(solved.y[:, -1].reshape(41, 21, 2), 0.05, axis=(0, 1)), -1)
    return np.abs(grid.exponent[..., 0] - np.log(np.linalg.norm(gradient, 2, (-2, -1))) / 10)


def test_the_unsteady_double_gyre_agrees_with_scipy():
    errors = gyre_errors()
    assert np.median(errors) < 1e-4
    assert errors.max() < 3e-3


def test_particles_that_leave_make_no_false_ridge():
    grid = ftle([sampled(along_x).block()], None, 5, 0.11).gather()
    assert grid.exponent.shape == (21, 11, 11)
    assert (np.isnan(grid.exponent) == (grid.status == "left_domain")).all()
    assert_allclose(grid.exponent[:15], 0, atol=1e-12)


def test_two_counts_lie_in_the_plane_of_a_flat_field():
    block = Block(np.zeros((5, 1, 4, 2)), origin=(0, 7, 0))
    grid = ftle([block], (9, 7), 1, 1.0).gather()
    assert (grid.exponent.shape, grid.origin, grid.spacing) == ((9, 1, 7), (0, 7, 0), (0.5, 1, 0.5))
    assert (grid.exponent == 0).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape": (1, 1, 1)}, "two points or more"),
        ({"shape": 5}, "count for each axis"),
        ({"shape": (10**5,) * 3}, "would need about"),
        ({"shape": (10**9,) * 3}, "too large"),
        ({"low": (0, 1, 0)}, "along y, but no width"),
        ({"steps": 0}, "at least one step"),
        ({"direction": "both"}, "forward or backward"),
    ],
)
def test_bad_requests_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        ftle(
            [sampled(along_x).block()], **{"shape": (3, 3, 3), "steps": 1, "step_size": 1} | change
        )


def test_another_calls_result_is_refused():
    domain = Domain([sampled(along_x).block()])
    with pytest.raises(InputError, match="not that of this lattice"):
        FtleLattice(domain, (2, 2, 2)).ftle(advect(domain, [[1, 1, 1]], 1, 0.1))

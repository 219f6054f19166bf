"""Steps that `courant` splits: against exact flows, at walls, and for any cut and settings."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from insitu_tune import InputError, Settings
from insitu_tune.advection import Block, Domain, Tracers, advect, ftle
from insitu_tune.hooks import AdvectionHook
from tests.cli.commands import here
from tests.support.flows import (
    along_x,
    assert_same,
    assert_same_paths,
    reference,
    rotation,
    sampled,
    scattered,
    share,
    swirl,
)
from tests.support.jobs import on_ranks

CIRCLING = scattered(50, (0.7, 0.2, 0), (1.3, 0.8, 1))


def turned(seeds, angle):
    x, y, z = (seeds - (1, 0.5, 0)).T
    cos, sin = np.cos(angle), np.sin(angle)
    return np.c_[1 + cos * x - sin * y, 0.5 + sin * x + cos * y, z]


def line(x, speeds):
    """A 2-D flow along x."""
    velocity = np.zeros((len(x), 2, 2))
    velocity[..., 0] = np.reshape(speeds, (-1, 1))
    return Block(velocity, coords=(x, [0.0, 1.0]))


def test_short_steps_are_not_split():
    blocks, seeds = [sampled(swirl, stretch=1.2).block()], scattered(300)
    plain, split = (advect(blocks, seeds, 200, 0.004, courant=c).gather() for c in (None, 0.5))
    assert_same(plain, split)
    assert not split.step_fractions.any()


@pytest.mark.parametrize("stretch", [1, 2])
@pytest.mark.parametrize("step_size", [3.0, -3.0])
def test_long_steps_keep_their_times_and_the_exact_path(stretch, step_size):
    blocks = [sampled(rotation, stretch=stretch).block()]
    result = advect(blocks, CIRCLING, 4, step_size, courant=0.5, record_every=2)
    paths = result.gather_paths()
    assert (result.duration, set(paths.status)) == (4 * step_size, {"done"})
    assert_array_equal(paths.times, [0, 2 * step_size, 4 * step_size] * 50)
    assert_allclose(paths.positions, turned(CIRCLING.repeat(3, axis=0), paths.times), atol=1e-3)


def test_it_agrees_with_many_short_steps_on_cells_that_differ_a_thousandfold():
    grid, seeds = sampled(swirl, stretch=3.2), scattered(40)
    widths = np.diff(grid.coords[0])
    assert widths.max() > 1000 * widths.min()
    ends = advect([grid.block()], seeds, 5, 0.1, courant=0.25).gather()
    expected, taken = reference(grid, seeds, 1000, 0.0005)
    assert_array_equal(ends.status == "done", taken == 1000)
    assert_allclose(ends.positions[taken == 1000], expected[taken == 1000], atol=1e-3)


@pytest.mark.parametrize("every", [1, 2, 3])
def test_a_particle_that_leaves_inside_a_step_ends_its_path_at_its_own_time(every):
    seeds = scattered(40)
    result = advect([sampled(along_x).block()], seeds, 9, 0.7, courant=0.5, record_every=every)
    ends, paths = result.gather(), result.gather_paths()
    assert set(ends.status) == {"left_domain"}
    assert_allclose(ends.positions[:, 0], 1.975, atol=0.025)
    assert_allclose((ends.steps + ends.step_fractions) * 0.7, (ends.positions - seeds)[:, 0])
    assert_array_equal(paths.positions[paths.offsets[1:] - 1], ends.positions)
    assert_allclose(paths.positions[:, 0], seeds[:, 0].repeat(paths.sizes) + paths.times)
    assert ((np.diff(paths.times) > 0) | (paths.times[1:] == 0)).all()


@pytest.mark.parametrize("courant", [0.5, 1])
@pytest.mark.parametrize("wall", ["NaN", "at rest", "a hole"])
@pytest.mark.parametrize("width", [1, 0.01])
def test_no_particle_crosses_a_thin_wall(wall, width, courant, caplog):
    x = np.r_[0:10, 10 + width * np.arange(-1, 2) + width, 13:30].astype(float)
    speeds = np.ones(len(x))
    speeds[11] = {"NaN": np.nan, "at rest": 0, "a hole": 1}[wall]
    blocks = [line(x, speeds)]
    if wall == "a hole":  # three cells of an even grid are missing
        even = [np.ones((11, 2, 2)) * (width, 0)] * 2
        blocks = [Block(v, (n * 13 * width, 0), (width, 1)) for n, v in enumerate(even)]
    reach = 10 * width if wall == "a hole" else x[11]
    seeds = np.c_[np.linspace(0, 0.85 * reach, 200), np.full(200, 0.5), np.zeros(200)]
    ends = advect(blocks, seeds, 3, 7.3, courant=courant).gather()
    assert 0.79 * reach < ends.positions[:, 0].min() <= ends.positions[:, 0].max() <= reach
    assert "through a wall" not in caplog.text


def test_a_step_of_too_many_parts_or_an_infinite_speed_ends_as_invalid():
    x = np.arange(5.0)
    for speed, step_size in ((1, 1e6), (1e300, 1e300), (np.inf, 1)):
        ends = advect([line(x, [speed] * 5)], [[0.5, 0.5, 0]], 2, step_size, courant=0.5).gather()
        assert (ends.status[0], ends.positions[0, 0]) == ("invalid", 0.5)


def test_a_periodic_uneven_axis_is_measured_through_its_wrap():
    x = np.array([0, 0.1, 0.5, 0.6, 1.0])
    domain = Domain([line(x, np.ones(5))], period=(1, None, None))
    ends = advect(domain, [[0.3, 0.5, 0]], 2, 16, courant=0.5).gather()
    assert (ends.status[0], ends.positions[0, 0]) == ("done", pytest.approx(32.3))


def test_tracers_follow_a_flow_that_speeds_up():
    grid = sampled(rotation)
    tracers = Tracers([grid.block()], CIRCLING, record_every=1)
    for speed in (2, 3):
        tracers.advance([grid._replace(velocity=speed * grid.velocity).block()], 1, 1, courant=0.5)
    paths = tracers.result_with_paths().gather_paths()
    angles = paths.times + paths.times**2 / 2
    assert_array_equal(paths.times, [0, 1, 2] * 50)
    assert_allclose(paths.positions, turned(CIRCLING.repeat(3, axis=0), angles), atol=1e-4)


def test_ftle_of_a_saddle_in_one_step():
    saddle = sampled(lambda x, y, z: (x - 1, 0.5 - y, 0.0)).block()
    box = {"low": (0.95, 0.3, 0.4), "high": (1.05, 0.7, 0.6)}
    exponent = ftle([saddle], (5, 5, 3), 1, 2.0, courant=0.25, **box).gather().exponent
    assert_allclose(exponent, 1, atol=1e-3)


def _any_cut_and_settings(comm):
    draw = np.random.default_rng(0)
    for case in range(12):
        grid, seeds = sampled(swirl, stretch=draw.choice([1, 1.7])), scattered(3000)
        later = grid._replace(velocity=grid.velocity[::-1].copy())
        call = seeds, 40, draw.choice([0.15, -0.4])
        how = {"courant": draw.choice([0.3, 1]), "record_every": draw.choice([1, 7])}
        alone = Domain([grid.block()] * (comm.rank == 0), comm=comm)
        until = [later.block()] * (comm.rank == 0) if case % 3 == 0 else None
        expected = advect(alone, *call, until=until, threads=1, **how)
        cut = draw.integers(1, 4, 3), draw.integers(2)
        sizes = (draw.choice([None, n]) for n in (3, 200))
        settings = Settings(next(sizes), case % 4 < 2, next(sizes), balance=case % 2 == 1)
        until = None if until is None else share(later.cut(*cut), comm)
        domain = Domain(share(grid.cut(*cut), comm), comm=comm)
        found = advect(domain, *call, until=until, settings=settings, threads=2, **how)
        assert_same(found.gather(), expected.gather())
        assert_same_paths(found.gather_paths(), expected.gather_paths())

    domain = Domain(share(sampled(rotation, (81, 41, 11)).cut((3, 1, 1)), comm), comm=comm)
    call = domain, scattered(20_000, (0.9, 0.4, 0), (1.1, 0.6, 1)), 30, 0.5
    plain, balanced = (
        advect(*call, courant=0.5, settings=Settings(balance=b)) for b in (False, True)
    )
    assert balanced.counters.copied_bytes > 0
    assert_same(balanced.gather(), plain.gather())
    with pytest.raises(InputError, match="courant"):
        advect(*call, courant=comm.rank + 1)


@pytest.mark.mpi
def test_the_same_bits_for_any_cut_settings_and_threads():
    on_ranks(3, _any_cut_and_settings)


@pytest.mark.parametrize("courant", [0, -1, math.nan, True, "0.5"])
def test_bad_values_are_refused(courant):
    with pytest.raises(InputError, match="courant must be a positive number of cells"):
        advect([sampled(swirl).block()], CIRCLING, 1, 1, courant=courant)


@pytest.mark.parametrize("name", ["cuda", "viskores"])
def test_the_other_kernels_refuse_it(name):
    with pytest.raises(InputError, match=f"the {name} kernel does not take courant"):
        AdvectionHook(particles=5, steps=1, step_size=1, courant=0.5, kernel=name)


def test_the_hook_and_the_command(tmp_path):
    grid = sampled(rotation)
    with AdvectionHook(seeds=CIRCLING, steps=2, step_size=3, courant=0.5) as hook:
        ends = hook(grid.block()).gather()
    assert_allclose(ends.positions, turned(CIRCLING, 6), atol=1e-4)
    np.save(tmp_path / "field.npy", grid.velocity)
    np.savetxt(tmp_path / "seeds.csv", CIRCLING, delimiter=",")
    flags = [
        "--axes",
        "xyzc",
        "--spacing",
        "0.1,0.1,0.1",
        "--steps",
        "2",
        "--step-size",
        "3",
        "--courant",
        "0.5",
    ]
    files = "--seeds", tmp_path / "seeds.csv", "--out", tmp_path / "ends.csv"
    here("advect", tmp_path / "field.npy", *flags, *files)
    written = np.genfromtxt(tmp_path / "ends.csv", delimiter=",", names=True)
    assert_allclose(written["x"], ends.positions[:, 0])

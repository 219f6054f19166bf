"""The warning about steps that can pass through a wall, and the step size that it advises."""

import math
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from mpi4py import MPI

from insitu_tune.advection import Block, Domain, Seeds, Tracers, advect, ftle
from insitu_tune.advection.analysis import wall_scan, walls
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.files import load_field
from insitu_tune.hooks import AdvectionHook
from tests.support.flows import Grid, rotation, sampled, share
from tests.support.jobs import cli, on_ranks, succeeded

SEED = [[8.5, 1, 1]]


@pytest.fixture
def comm():
    """A job is warned once, so each test is a job of its own."""
    own = MPI.COMM_WORLD.Dup()
    yield own
    own.Free()


@pytest.fixture
def scans(monkeypatch):
    made, scan = [], wall_scan.scan
    monkeypatch.setattr(wall_scan, "scan", lambda *given: made.append(1) or scan(*given))
    return made


def channel(wall=np.nan, speed=1.0, shape=(41, 3, 3)):
    """A flow along x, with a wall at x = 10."""
    velocity = np.zeros((*shape, 3))
    velocity[..., 0] = speed
    if wall is not None:
        velocity[10] = wall
    return velocity


def advice(text):
    """The step size in the one warning."""
    (line,) = [line for line in text.splitlines() if "through a wall" in line]
    return float(line.split()[-1])


def follow(domain, seeds, step_size, caplog, duration=18):
    """Return the ends with long steps, and with the advised ones."""
    steps = math.ceil(abs(duration / step_size))
    for _ in range(2):
        before = advect(domain, seeds, steps, step_size).gather()
    advised = math.copysign(advice(caplog.text), step_size)
    after = advect(domain, seeds, math.ceil(abs(duration / advised)), advised).gather()
    return before.positions, after.positions


def test_one_warning_whose_step_stops_the_particle(comm, caplog, kernel):
    blocks = [Block(channel())]
    for _ in range(3):
        ends = advect(blocks, SEED, 3, 6.0, comm=comm, kernel=kernel).gather()
    assert (ends.positions[0, 0], ends.status[0]) == (26.5, "done")
    assert (advice(caplog.text), "near x = 10;" in caplog.text) == (0.9, True)
    ends = advect(blocks, SEED, 20, 0.9, comm=comm, kernel=kernel).gather()
    assert (ends.positions[0, 0], ends.status[0]) == (8.5, "invalid")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("wall", [np.nan, np.inf, 0.0, "hole"])
def test_any_wall_along_any_axis_either_way(comm, caplog, wall, axis, sign, order):
    velocity = np.roll(np.moveaxis(channel(None if wall == "hole" else wall), 0, axis), axis, 3)
    velocity, unit = np.array(velocity, np.float32, order=order), np.eye(3)[axis]
    blocks = [Block(velocity)]
    if wall == "hole":
        low, _, high = np.split(velocity, [10, 11], axis)
        blocks = [Block(low), Block(high, 11 * unit)]
    seed = 1 + unit * (9 - 1.5 * sign)
    ends = follow(Domain(blocks, comm=comm), [seed], 6.0 * sign, caplog)
    before, after = ((end[0, axis] - 10) * sign for end in ends)
    assert -2 < after <= 0 < before
    assert f"near {'xyz'[axis]} = 10;" in caplog.text


@pytest.mark.parametrize(
    ("speeds", "seed", "step_size"),
    [
        (np.where(np.arange(41) < 4, 0.1, 8), 2.5, 1.0),  # slow at the seed
        (np.where(np.arange(41) < 8, 12, 0.1), 6.5, 1.0),  # slow at the wall
    ],
)
def test_the_speed_anywhere_within_reach_counts(comm, caplog, speeds, seed, step_size):
    domain = Domain([Block(channel(speed=speeds[:, None, None]))], comm=comm)
    seeds = [[x, 1, 1] for x in np.linspace(seed - 2, seed, 30)]
    before, after = follow(domain, seeds, step_size, caplog, 60)
    assert 6 < after[:, 0].min() <= after[:, 0].max() < 10 < before[:, 0].max()


def test_a_wall_in_the_fine_cells_of_a_stretched_grid(comm, caplog):
    x = np.cumsum(np.where(abs(np.arange(41) - 10.5) < 2, 0.01, 1))
    domain = Domain([Block(channel(), coords=(x, range(3), range(3)))], comm=comm)
    before, after = follow(domain, [[5.3, 1, 1]], 1.0, caplog)
    assert x[8] < after[0, 0] < x[10] < before[0, 0]


@pytest.mark.parametrize("plane", [0, 1, 10, 40])
def test_a_wall_that_is_reached_across_the_wrap(comm, caplog, plane):
    domain = Domain([Block(np.roll(channel(), plane - 10, 0))], comm=comm, period=(41, None, None))
    before, after = follow(domain, [[plane - 1.5, 1, 1]], 6.0, caplog)
    assert after[0, 0] < plane < before[0, 0]


def test_a_broadcast_field_with_a_wall_is_not_read_whole(comm, caplog):
    velocity = np.broadcast_to(channel(shape=(41, 1, 1)), (41, 30_000, 30_000, 3))
    before, after = follow(Domain([Block(velocity)], comm=comm), SEED, 6.0, caplog)
    assert after[0, 0] < 10 < before[0, 0]


@pytest.mark.parametrize("wall", [np.nan, 0.0])
def test_a_small_wall_anywhere_among_the_tiles_of_a_scan(monkeypatch, wall):
    random = np.random.default_rng(0)
    velocity = random.uniform(0.5, 1, (12, 11, 10, 3))
    for i, j, k in random.integers(1, 8, (4, 3)):
        velocity[i, j : j + 2, k : k + 2] = wall
    whole, tiled = np.zeros((2, 3, 3, 12))
    wall_scan.scan(Domain([Block(velocity)]), whole)
    monkeypatch.setattr(wall_scan, "_TILE", 30)
    wall_scan.scan(Domain([Block(velocity)]), tiled)
    assert whole[0, wall_scan.FIRST].any()
    np.testing.assert_array_equal(tiled, whole)


def test_arrays_on_a_gpu_are_not_read(comm, caplog):
    nowhere = {"shape": (41, 3, 3, 3), "typestr": "<f4", "data": (4096, False), "version": 3}
    domain = Domain([Block(SimpleNamespace(__cuda_array_interface__=nowhere))], comm=comm)
    for _ in range(2):
        walls.warn_of_long_steps([domain], IntegrationParameters(3, 6.0), 3)
    assert not caplog.text


def test_a_scan_takes_little_memory(comm):
    domain = Domain([Block(channel(shape=(100, 100, 100)))], comm=comm)
    tracemalloc.start()
    advect(domain, SEED, 3, 0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 30_000 < peak < 200_000


@pytest.mark.parametrize("case", range(20))
def test_no_particle_passes_a_slanted_wall_unless_warned(comm, caplog, case):
    random = np.random.default_rng(case)
    coords = [np.cumsum(random.uniform(1 if case % 2 else 0.2, 1, 24)) for _ in range(2)]
    velocity = random.uniform(0.3, 1, (24, 24, 1, 3)) * random.uniform(0.2, 1, 3)
    i, j = np.indices((24, 24))
    velocity[i + j == 24] = np.nan
    cuts = [slice(0, 9), slice(9, 24)]
    blocks = [Block(velocity[cut], coords=(coords[0][cut], coords[1])) for cut in cuts]
    domain = Domain(blocks, comm=comm)
    seeds = Seeds.region(domain, 300, (coords[0][0], coords[1][0]), (coords[0][9], coords[1][9]))

    def passed(step_size):
        ends = advect(domain, seeds, math.ceil(200 / step_size), step_size).local.positions
        return (sum(np.interp(ends[:, a], coords[a], range(24)) for a in (0, 1)) > 25).any()

    for step_size in 0.3 * 1.2 ** np.arange(25):
        if passed(step_size):
            assert not passed(advice(caplog.text))
            return
    pytest.fail("no step passed the wall")


def _thick():
    velocity = channel()
    velocity[10:20] = np.nan
    return velocity


def _closed():
    velocity = channel(None)
    velocity[:2], velocity[30:], velocity[:, 0] = 0, np.nan, 0
    return velocity


def _beside():
    velocity = channel(None, shape=(41, 9, 3))
    velocity[:, 4] = np.nan
    return velocity


@pytest.mark.parametrize(
    ("blocks", "step_size"),
    [
        ([Block(channel())], 2.0),
        ([Block(channel(0.0))], 1.5),
        ([Block(channel(), spacing=(1, 1e-3, 1e3), origin=(0, 1, 0))], 1.0),
        ([Block(channel(None))], 6.0),
        (
            Grid([np.arange(41.0), np.arange(3.0), np.arange(3.0)], channel(None)).cut(
                (5, 1, 1), 0
            ),
            6.0,
        ),
        ([Block(_thick())], 6.0),
        ([Block(_closed())], 6.0),
        ([Block(_beside())], 6.0),
        ([sampled(rotation, (41, 41, 3), (-19, -19.5, 0), (21, 20.5, 2)).block()], 0.5),
        ([sampled(lambda x, y, z: (y - 2, 0, 0), (41, 5, 3), high=(40, 4, 2)).block()], 6.0),
    ],
    ids=["nan", "solid", "narrow", "open", "halo", "thick", "closed", "beside", "eddy", "shear"],
)
def test_no_warning_where_no_wall_can_be_passed(comm, caplog, scans, blocks, step_size):
    advect(blocks, [[3, 1, 1], [30, 1, 1]], 3, step_size, comm=comm)
    assert (len(scans), caplog.text) == (1, "")


@pytest.mark.parametrize("name", ["tank", "tokamak", "turbulence"])
def test_the_built_in_fields_have_no_walls(comm, caplog, scans, name):
    field = load_field(f"{name}:33", comm=comm)
    advect(field.domain, field.seeds(100), 3, 0.3)
    assert (len(scans), caplog.text) == (1, "")


def test_a_large_field_is_scanned_once_in_many_calls_and_then_seen_anew(comm, caplog, scans):
    velocity = channel(None, shape=(61, 61, 61))
    for _ in range(20):
        advect([Block(velocity)], SEED, 3, 0.5, comm=comm)
    assert (len(scans), caplog.text) == (1, "")
    velocity[10] = np.nan
    advect([Block(velocity)], np.tile([12.0, 1, 1], (5_000, 1)), 4_000, 0.01, comm=comm)
    assert (len(scans), caplog.text) == (2, "")
    advect([Block(velocity)], SEED, 3, 6.0, comm=comm)
    assert (len(scans), advice(caplog.text)) == (3, 0.9)


def test_a_second_case_on_the_same_grid_is_scanned_if_its_steps_are_long(comm, caplog):
    for wall in (None, np.nan):
        advect([Block(channel(wall, shape=(100, 64, 64)))], SEED, 3, 6.0, comm=comm)
    assert advice(caplog.text) == 0.9


def test_each_hook_is_warned(comm, caplog):
    for _ in range(2):
        with AdvectionHook(seeds=SEED, steps=3, step_size=6.0, comm=comm) as hook:
            hook(Block(channel()))
    assert caplog.text.count("through a wall") == 2


def test_a_new_wall_in_a_small_field_is_seen_at_once(comm, caplog):
    domain = Domain([Block(velocity := channel(None))], comm=comm)
    advect(domain, SEED, 3, 6.0)
    velocity[10] = np.nan
    advect(domain, SEED, 3, 6.0)
    assert advice(caplog.text) == 0.9


@pytest.mark.parametrize("wall", [np.nan, 0.0])
def test_a_flow_that_starts_from_rest_is_warned_of_in_its_first_fast_level(
    comm, caplog, scans, wall
):
    domain = Domain([Block(velocity := channel(wall, 0.0, (61, 61, 61)))], comm=comm)
    tracers = Tracers(domain, [[1, 1, 1]])
    for speed in (0, 0, 0.1, 0.2, 0.4, 0.8, 1.2):
        velocity[...] = channel(wall, speed, velocity.shape[:3])
        tracers.advance(domain, 1, 1.0)
    assert (len(scans), caplog.text) == (4, "")  # two scans, of two levels each
    for _ in range(3):
        velocity[...] = channel(wall, 9, velocity.shape[:3])
        tracers.advance(domain, 1, 1.0)
        assert advice(caplog.text) == 0.1


def test_the_second_level_counts_however_it_is_cut(comm, caplog):
    def level(wall, speed, cuts):
        grid = Grid([np.arange(41.0), np.arange(3.0), np.arange(3.0)], channel(wall, speed))
        return Domain(grid.cut((cuts, 1, 1), 0), comm=comm)

    advect(level(None, 1, 2), SEED, 1, 2.9, until=level(None, 1, 3))
    assert not caplog.text  # halo cells that were never filled would look like a wall
    advect(level(np.nan, 0.1, 2), [[12, 1, 1]], 3, 6.0, until=level(np.nan, 2, 3))
    assert advice(caplog.text) == 0.45


def test_a_second_level_that_is_given_as_blocks_counts(comm, caplog):
    advect([Block(channel(speed=0.1))], [[12, 1, 1]], 3, 6.0, until=[Block(channel())], comm=comm)
    assert advice(caplog.text) == 0.9


def test_ftle(comm, caplog):
    ftle([Block(channel()[:, :, 0, :2])], (9, 3), 3, -6.0, comm=comm)
    assert advice(caplog.text) == 0.9


@pytest.mark.parametrize("compute", ["ends", "pathlines"])
def test_the_hook_warns_once(comm, caplog, compute):
    with AdvectionHook(compute=compute, seeds=SEED, steps=1, step_size=6.0, comm=comm) as hook:
        for cycle in range(4):
            hook(Block(channel()), cycle, 6.0 * cycle)
    assert advice(caplog.text) == 0.9


def _on_another_rank(world):
    for wall in (np.nan, 0.0, "hole"):
        comm, velocity = world.Dup(), channel(None if wall == "hole" else wall)
        velocity[7:] *= 0.5  # the fastest flow is on a rank that has no wall
        cuts = [(0, 7), (7, 10), (11, 41)] + [(10, 11)] * (wall != "hole")
        blocks = [Block(velocity[a:b], (a, 0, 0)) for a, b in cuts]
        domain = Domain(share(blocks, comm), comm=comm)
        for step_size in (0.5, 0.5, 14.0, 14.0):
            ends = advect(domain, [[5, 1, 1]], 2, step_size).gather()
        assert comm.rank or ends.positions[0, 0] > 11
        ends = advect(domain, [[5, 1, 1]], 20, 1.8).gather()
        assert comm.rank or 8 < ends.positions[0, 0] <= 10


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_warn_once_of_a_wall_between_them(ranks):
    lines = on_ranks(ranks, _on_another_rank).stderr.splitlines()
    assert [advice(line) for line in lines] == [1.8] * 3


def test_the_command_warns_once(tmp_path):
    np.save(tmp_path / "u.npy", channel(shape=(41, 4, 5)))
    (tmp_path / "seeds.csv").write_text("x,y,z\n8.5,1,1\n")
    flags = "advect u.npy --axes xyzc --spacing 1 --seeds seeds.csv --steps 3 --step-size 6"
    done = succeeded(cli(*flags.split(), "--cycles", 2, "--out", "a.csv", ranks=2, cwd=tmp_path))
    assert advice(done.stderr) == 0.9


@pytest.mark.parametrize(("interval", "advised"), [(0.5, []), (6, [0.45])])
def test_the_command_goes_by_the_steps_that_pathlines_take(tmp_path, interval, advised):
    for speed in (1, 2):
        np.save(tmp_path / f"{speed}.npy", channel(speed=speed, shape=(41, 4, 5)))
    flags = "advect 1.npy --until 2.npy --axes xyzc --spacing 1 --particles 50 --step-size 6"
    done = succeeded(cli(*flags.split(), "--interval", interval, "--out", "a.csv", cwd=tmp_path))
    assert [advice(line) for line in done.stderr.splitlines() if "wall" in line] == advised

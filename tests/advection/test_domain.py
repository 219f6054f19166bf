import numpy as np
import pytest
from mpi4py import MPI

from insitu_tune import InputError
from insitu_tune.advection import Block, Domain, Seeds, advect
from tests.support.flows import along_x, assert_same, sampled, scattered, swirl

V = np.ones((3, 3, 3, 3))
LINE = [0, 1, 2]


@pytest.mark.parametrize(
    ("blocks", "cause"),
    [
        ([], "no rank holds a block"),
        (V, "list of Block"),
        ([V], "expected a Block"),
        ([Block(np.ones((3, 3, 3, 4)))], "2 or 3 components"),
        ([Block((V[0], V[0, :2], V[0]))], "all of one shape"),
        ([Block(V[..., :2])], "three velocity components"),
        ([Block(V.astype(complex))], "real numbers, not complex128"),
        ([Block(V.astype(bool))], "real numbers"),
        ([Block(None)], "real numbers"),
        ([Block(np.int8(1))], "2 or 3 components"),
        ([Block(V[:0])], "no points"),
        ([Block(V[:1, :1, :1])], "single point"),
        ([Block(V, spacing=(1, 0, 1))], "must not be zero"),
        ([Block(V, origin=(0, np.nan, 0))], "origin must be finite"),
        ([Block(V, origin=(0, 0))], "one number an axis"),
        ([Block(V, origin=1e20)], "too fine"),
        ([Block(V, coords=(LINE, LINE, [0, np.nan, 2]))], "coords must be finite"),
        ([Block(V, coords=(LINE, LINE, np.ma.masked_equal(LINE, 1)))], "masked"),
        ([Block(V, coords=(LINE, [0, 2, 1], LINE))], "y coordinates"),
        ([Block(V, coords=(LINE, LINE, [0, 1]))], "coords have shapes"),
        ([Block(np.ones((2, 3, 2)), coords=([0, 1, 2], [0, 1]))], "points; transpose it"),
        ([Block(V, spacing=1, coords=(LINE,) * 3)], "not both"),
        ([Block(V, ghosts=2)], "ghosts leave none"),
        ([Block(V, ghosts=-1)], "ghosts must be"),
        ([Block(V), Block(V, (2, 0, 0), 0.5)], "mixed resolutions"),
        ([Block(V), Block(V, (2.4, 0, 0))], "not on the same grid"),
        ([Block(V), Block(V, coords=([2, 3, 4], [0, 0.5, 1], LINE))], "mixed resolutions"),
        ([Block(V), Block(2 * V, (2, 0, 0))], "different velocities"),
    ],
)
def test_bad_blocks_are_refused_with_the_cause(blocks, cause):
    with pytest.raises(InputError, match=cause):
        Domain(blocks)


@pytest.mark.parametrize("period", [(1, None, None), (3.5, None, None), (-2, None, None), 2, (2,)])
def test_a_period_must_fit(period):
    with pytest.raises(InputError, match="period"):
        Domain([Block(V)], period=period)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"steps": -1}, "steps must be"),
        ({"steps": 2.5}, "steps must be"),
        ({"step_size": 0}, "step size"),
        ({"step_size": float("nan")}, "step size"),
        ({"step_size": "0.1"}, "step size"),
        ({"seeds": None}, "no seeds"),
        ({"seeds": [[1, 1]]}, r"\(n, 3\)"),
        ({"seeds": [["a", "b", "c"]]}, "numbers"),
        ({"seeds": Seeds.local([[1, 1, 1]], ids=[1, 2])}, "ids must be"),
        ({"seeds": Seeds.local([[1, 1, 1]], ids=np.ma.masked_equal([1], 1))}, "masked"),
        ({"settings": 16}, "must be a Settings"),
        ({"kernel": "fpga"}, "unknown kernel"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        advect([Block(V)], **{"seeds": [[1, 1, 1]], "steps": 1, "step_size": 0.1, **change})


def test_a_repeated_end_must_repeat_and_a_wrap_must_be_a_cell():
    with pytest.raises(InputError, match="check any period"):
        Domain([sampled(swirl).block()], period=(2, None, None))
    with pytest.raises(InputError, match="period 100"):
        Domain([Block(V, coords=([0, 0.4, 1], LINE, LINE))], period=(100, None, None))


def test_round_off_in_origins_and_shared_values_is_tolerated():
    grid = sampled(along_x)
    left, right = grid.cut((2, 1, 1))
    right = Block(right.velocity + 1e-7, np.float32([1.0000001, 0, 0]), np.float32([0.1] * 3))
    found = advect([left, right], [[0.9, 0.5, 0.5]], 10, 0.03).gather()
    assert found.positions[0, 0] == pytest.approx(1.2)


def test_uneven_ghosts():
    grid, seeds = sampled(swirl), scattered(20)
    padded = np.pad(grid.velocity, [(2, 0), (1, 1), (0, 3), (0, 0)], constant_values=np.nan)
    block = Block(padded, (-0.2, -0.1, 0), 0.1, ghosts=((2, 0), 1, (0, 3)))
    assert_same(*(advect([b], seeds, 20, 0.1).gather() for b in (block, grid.block())))


@pytest.mark.parametrize("dtype", [">f4", ">f8", "f2", ">i2"])
def test_coordinates_and_seeds_of_any_type(dtype):
    line = np.array([0, 1, 3], dtype)
    seeds = Seeds.local(np.array([[1, 2, 0]], dtype), ids=np.array([7], ">i4"))
    ends = advect([Block(V, coords=[line] * 3)], seeds, 2, 0.25).gather()
    assert (ends.ids.tolist(), ends.positions.tolist()) == ([7], [[1.5, 2.5, 0.5]])


def test_a_masked_seed_is_invalid_and_a_masked_corner_is_refused():
    seeds = np.ma.masked_equal([[0, 0, 0], [0, 1, 0]], 1)
    assert advect([Block(V)], seeds, 2, 0.25).gather().status.tolist() == ["done", "invalid"]
    with pytest.raises(InputError, match="finite point"):
        Seeds.line(Domain([Block(V)]), 5, *seeds)


def test_many_domains_and_communicators_leak_none():
    for _ in range(2500):  # more than MPICH has
        comm = MPI.COMM_WORLD.Dup()
        domain = Domain([Block(V)], comm=comm)
        assert domain.channel == Domain([Block(V)], comm=comm).channel
        comm.Free()

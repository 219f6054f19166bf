"""Two time levels, and tracers that live on through many."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from insitu_tune import InputError, Settings, TooLargeError
from insitu_tune.advection import Block, Domain, Tracers, advect
from tests.support.flows import along_x, assert_same, rotation, sampled, scattered, swirl

in_time = pytest.mark.parametrize("kernel", ["cpu", "cuda"], indirect=True)
SEED = [[1.3, 0.5, 0.5]]


def _spinning(rate):
    block = sampled(rotation, (5, 3, 2)).block()
    block.velocity[...] *= rate
    return [block]


def _orders(ends, angle):
    exact = [1 + 0.3 * np.cos(angle), 0.5 + 0.3 * np.sin(angle), 0.5]
    errors = np.linalg.norm(np.subtract(ends, exact), axis=1)
    return np.log2(errors[:-1] / errors[1:])


@in_time
def test_fourth_order_in_the_step_where_the_field_is_linear_in_time(kernel):
    ends = [
        advect(_spinning(1), SEED, n, 2 / n, until=_spinning(3), kernel=kernel).local.positions[0]
        for n in (16, 32, 64)
    ]
    assert_allclose(_orders(ends, angle=4), 4, atol=0.1)


def test_second_order_in_the_time_between_levels():
    def end(levels):
        tracers = Tracers(Domain(_spinning(1)), SEED)
        for time in np.linspace(0, 1, levels + 1)[1:]:
            tracers.advance(_spinning(np.exp(time)), 20, 1 / levels / 20)
        return tracers.result().local.positions[0]

    assert_allclose(_orders([end(n) for n in (4, 8, 16)], angle=np.e - 1), 2, atol=0.02)


@in_time
def test_equal_levels_give_the_steady_bits(kernel):
    blocks, seeds = sampled(swirl).cut((2, 1, 1), shared=0), scattered(15)
    found = advect(blocks, seeds, 15, 0.1, until=blocks, kernel=kernel).gather()
    assert_same(found, advect(blocks, seeds, 15, 0.1).gather())


@in_time
def test_settings_cuts_and_kernels_do_not_change_a_bit(kernel):
    first, second, seeds = sampled(swirl, dtype=np.float32), sampled(rotation), scattered(15)
    expected = advect([first.block()], seeds, 15, 0.1, until=[second.block()]).gather()
    how = {"until": second.cut((1, 3, 2)), "settings": Settings(4, False, 6), "kernel": kernel}
    assert_same(advect(first.cut((2, 2, 1), shared=0), seeds, 15, 0.1, **how).gather(), expected)


@in_time
def test_a_flow_that_starts_from_rest_moves_and_an_interval_may_be_left_unfinished(kernel):
    still, moving = ([sampled(f).block()] for f in (lambda *_: (0, 0, 0), along_x))
    found = advect(still, SEED, 5, -0.1, until=moving, interval=2, kernel=kernel).local
    assert found.status.tolist() == ["done"]
    assert found.positions[0, 0] == pytest.approx(1.3 - 0.5**2 / 4)


@in_time
def test_tracers_keep_their_own_copy_and_count_steps_across_levels(kernel):
    velocity = np.zeros((21, 11, 2))
    velocity[..., 0] = 1
    domain = Domain([Block(velocity[:9], spacing=0.1), Block(velocity[9:], (0.9, 0), 0.1)])
    seeds = [[0.1, 0.5], [1.52, 0.5], [9, 9]]
    whole, pieces = (Tracers(domain, seeds, time=10, record_every=3) for _ in range(2))
    for speed, step_size in ((3, 0.1), (1, 0.05)):
        velocity[..., 0] = speed
        for tracers in (whole, pieces):
            ends = tracers.advance(domain, 4, step_size, kernel=kernel).gather()
        piece = pieces.result_with_paths(forget=True).paths
        paths = whole.result_with_paths().paths
    assert ends.status.tolist() == ["done", "left_domain", "outside"]
    assert ends.steps.tolist() == [8, 2, 0]
    assert_allclose(paths[0][:, 0], [0.1, 0.625, 1.15, 1.3])
    assert_allclose(paths.times, [10, 10.3, 10.5, 10.6, 10, 10.2, 10])
    assert_allclose(piece.positions[:, 0], [0.9, 1.15, 1.3])
    assert_allclose(piece.times, [10.4, 10.5, 10.6])
    assert (whole.moving, whole.time) == (1, pytest.approx(10.6))


def test_tracers_that_stopped_short_or_lost_their_level_cannot_go_on(monkeypatch):
    blocks = [Block(np.zeros((100, 100, 100, 3)))]
    short, starved = Tracers(blocks, SEED), Tracers(blocks, SEED)
    short.advance(blocks, 1, 0.1, interval=1)
    with pytest.raises(InputError, match="between two time levels"):
        short.advance(blocks, 1, 0.1)
    monkeypatch.setattr("insitu_tune.core.memory._node_rooms", lambda: [10**7])
    with pytest.raises(TooLargeError, match="a copy of the field would need about 24 MB"):
        starved.advance(blocks, 1, 0.1)
    with pytest.raises(InputError, match="cannot go on"):
        starved.advance(blocks, 1, 0.1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kernel": "viskores"}, "use the cpu or the cuda kernel"),
        ({"interval": 0.2}, "pass the second time level"),
        ({"interval": -1}, "interval must be"),
        ({"direction": "both"}, "one way"),
        ({"until": [sampled(swirl, high=(2, 1, 2)).block()]}, "same grid"),
        ({"until": "later"}, "expected a Block"),
    ],
)
def test_bad_requests_are_refused(change, cause):
    blocks = [sampled(swirl).block()]
    with pytest.raises(InputError, match=cause):
        advect(blocks, SEED, 3, 0.1, **{"until": blocks} | change)


def test_after_a_failed_advance_the_paths_so_far_can_be_saved(monkeypatch):
    tracers = Tracers(_spinning(1), SEED * 1000, record_every=1)
    tracers.advance(_spinning(1), 2, 0.1)
    monkeypatch.setattr("insitu_tune.core.memory._node_rooms", lambda: [10**8])
    with pytest.raises(TooLargeError):
        tracers.advance(_spinning(1), 10**6, 0.1)
    assert tracers.result_with_paths().paths.sizes.tolist() == [3] * 1000

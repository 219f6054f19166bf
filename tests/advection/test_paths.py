"""Streamlines, on every kernel."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from insitu_tune import InputError, Settings
from insitu_tune.advection import Domain, Seeds, advect
from tests.support.flows import (
    along_x,
    assert_same,
    assert_same_paths,
    reference,
    rotation,
    sampled,
    scattered,
    swirl,
)


@pytest.mark.parametrize("every", [1, 4, 1000])
def test_a_path_has_its_seed_every_nth_step_and_its_end(kernel, every):
    grid, seeds = sampled(swirl), scattered(12)
    domain = Domain(grid.cut((2, 2, 1), shared=0))
    result = advect(domain, seeds, 14, 0.11, kernel=kernel, record_every=every)
    ends, paths = result.gather(), result.gather_paths()
    assert_same(ends, advect(domain, seeds, 14, 0.11, kernel=kernel).gather())
    assert {"done", "left_domain"} == set(paths.status)
    after = np.array([reference(grid, seeds, steps, 0.11)[0] for steps in range(15)])
    for n, path in enumerate(paths):
        steps = [*range(0, ends.steps[n], every), ends.steps[n]]
        assert_allclose(path, after[steps, n], atol=2e-5 if kernel == "viskores" else 1e-11)
        assert_allclose(paths.times[paths.offsets[n] :][: len(path)], 0.11 * np.array(steps))
    again = advect(
        domain, seeds, 14, 0.11, kernel=kernel, record_every=every, settings=Settings(3, False, 5)
    )
    assert_same_paths(again.paths, paths)


def test_both_directions_make_one_line_through_the_seed(kernel):
    blocks, seeds = sampled(along_x).cut((2, 1, 1)), [[0.25, 0.5, 0.5], [7, 7, 7], [np.nan, 0, 0]]
    result = advect(blocks, seeds, 9, 0.1, kernel=kernel, record_every=3, direction="both")
    paths = result.paths
    assert paths.sizes.tolist() == [5, 1, 1]
    assert_allclose(paths.times[:5], [-0.2, 0, 0.3, 0.6, 0.9])
    assert_allclose(paths[0][:, 0], 0.25 + paths.times[:5], atol=1e-6)
    assert result.gather().status.tolist() == ["done", "outside", "invalid"]
    assert result.backward.gather().status[0] == paths.backward_status[0] == "left_domain"
    assert result.counters.steps == 11


@pytest.mark.parametrize("step_size", [0.1, -0.1])
def test_backward_is_backward_whatever_the_sign(step_size):
    block = sampled(along_x).block()
    result = advect([block], [[1, 0, 0]], 2, step_size, record_every=1, direction="backward")
    assert_allclose(result.paths[0][:, 0], [1, 0.9, 0.8])


def test_a_small_buffer_changes_no_point(kernel, monkeypatch):
    domain, seeds = Domain([sampled(rotation).block()]), scattered(5, (0.8, 0.4, 0), (1.2, 0.6, 1))
    expected = advect(domain, seeds, 20, 0.1, kernel=kernel, record_every=3).paths
    for name in {"cpu", kernel} - {"viskores"}:
        monkeypatch.setattr(f"insitu_tune.advection.kernels.{name}.kernel._BUFFER_POINTS", 11)
    assert_same_paths(advect(domain, seeds, 20, 0.1, kernel=kernel, record_every=3).paths, expected)


def test_memory_follows_the_points_and_not_the_step_limit():
    domain, seeds = Domain([sampled(along_x).block()]), scattered(20_000)
    tracemalloc.start()
    paths = advect(domain, seeds, 10**15, 0.02, record_every=1).paths
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(paths.positions) > 900_000
    assert peak < 120 * len(paths.positions)


def test_paths_that_outgrow_memory_end_the_call(monkeypatch):
    monkeypatch.setattr("insitu_tune.core.memory._node_rooms", lambda: [10**8])
    domain, seeds = Domain([sampled(rotation).block()]), [[1.3, 0.5, 0.5]] * 1000
    with pytest.raises(InputError, match=r"record fewer steps.* would need about"):
        advect(domain, seeds, 10**9, 0.01, record_every=1)


def test_paths_keep_any_ids():
    ids, seeds = [7, -(2**63), 2**63 - 1, 9, 2**63 - 2, 0], scattered(6, high=(1, 1, 1))
    paths = advect(
        [sampled(along_x).block()], Seeds.local(seeds, ids), 5, 0.1, record_every=2
    ).paths
    assert paths.ids.tolist() == sorted(ids)
    moved = np.outer([0, 0.2, 0.4, 0.5], [1, 0, 0])
    assert_allclose(list(paths), seeds[np.argsort(ids), None] + moved)


def test_a_sample_of_the_paths_can_be_gathered():
    result = advect([sampled(along_x).block()], scattered(100), 5, 0.1, record_every=1)
    sample = result.gather_paths(most=10)
    assert sample.ids.tolist() == list(range(0, 100, 10))
    assert (sample[-1] == result.paths[90]).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"record_every": 0}, "record_every must be"),
        ({"direction": "up"}, "direction must be"),
        ({"direction": "forward", "step_size": -0.1}, "negative step size"),
        ({"interval": 1.0}, "until="),
        ({"seeds": Seeds.local(scattered(2), [4, 4])}, "several seeds have the id 4"),
    ],
)
def test_bad_requests_are_refused(change, cause):
    good = {"seeds": scattered(2), "steps": 3, "step_size": 0.1, "record_every": 1}
    with pytest.raises(InputError, match=cause):
        advect([sampled(along_x).block()], **good | change)

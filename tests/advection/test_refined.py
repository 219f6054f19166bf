"""Levels of refinement (AMR) on one rank."""

from dataclasses import replace

import numpy as np
import pytest

from insitu_tune import InputError, Settings
from insitu_tune.advection import Block, Domain, Tracers, advect
from insitu_tune.advection.analysis.step_size import choose_step_size
from tests.support.cells import rk4, spin, swirl
from tests.support.flows import assert_same
from tests.support.refined import LEVELS, refined

pytestmark = pytest.mark.parametrize("centred", [False, True])


def linear(points, _level):
    return spin(points)


def by_level(points, level):
    return points * 0 + np.eye(points.shape[-1])[0] * (level + 1)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_linear_field_gives_the_exact_flow(centred, dimensions):
    seeds = np.random.default_rng(0).uniform(0.28, 0.72, (300, dimensions))
    seeds[::2] = (seeds[::2] * 128).round() / 128  # on the faces of cells and of levels
    seeds = seeds[(seeds != 0.5).any(axis=1)]
    ends = advect(refined(linear, centred, 2, dimensions), seeds, 60, 0.05).gather()
    assert set(ends.status) == {"done"}
    np.testing.assert_allclose(ends.positions[:, :dimensions], rk4(spin, seeds, 60, 0.05), 0, 1e-12)


def test_the_finest_level_counts(centred):
    domain, seeds = (
        Domain(refined(by_level, centred, 2)),
        np.outer([0.1, 0.3, 0.5, 0.7, 0.9], [1] * 3),
    )
    ends = advect(domain, seeds, 5, 1e-3).gather()
    np.testing.assert_allclose((ends.positions - seeds)[:, 0] / 5e-3, [1, 2, 3, 2, 1])
    assert choose_step_size(domain) == pytest.approx(0.5 / 64 / 3, rel=0.06)


def test_no_step_is_taken_twice_on_entering_a_finer_level(centred):
    blocks = refined(
        lambda points, _: by_level(points, 0), centred, levels=[(8, 0, 1), (16, 0.5, 0.75)]
    )
    assert advect(blocks, [[0.45, 0.6, 0.6]], 10, 0.02).gather().positions[0, 0] == pytest.approx(
        0.65
    )


@pytest.mark.parametrize("courant", [None, 0.4])
def test_settings_and_cuts_change_no_bit(centred, courant):
    seeds = np.random.default_rng(1).uniform(-0.05, 1.05, (600, 3))

    def ends(cuts, settings, threads):
        blocks = refined(lambda points, level: swirl(points) + level / 50, centred, cuts)
        return advect(
            blocks, seeds, 50, 0.05, settings=settings, threads=threads, courant=courant
        ).gather()

    whole = ends(1, None, 1)
    assert {"done", "left_domain", "outside"} <= set(whole.status)
    assert_same(ends(3, Settings(7, launch_size=50), 2), whole)


def test_fine_blocks_at_a_periodic_side(centred):
    coarse = refined(by_level, centred, 2, 2, LEVELS[:1])
    fine = refined(by_level, centred, 4, 2, [LEVELS[0], (16, 0, 1)])[16:]
    fine = [block for block in fine if block.origin[0] < 0.25 or block.origin[0] >= 0.75]
    domain = Domain(coarse + fine, period=(1, 1))
    seeds = np.array([[x, y] for x in (-0.2, -0.04, 0.0, 0.04, 1.0, 0.5) for y in (0.0, 0.5)])
    ends = advect(domain, seeds, 10, 1e-3).gather()
    np.testing.assert_allclose(ends.positions[:, 0] - seeds[:, 0], [0.02] * 10 + [0.01] * 2)


@pytest.mark.parametrize("later", [LEVELS[:1], [LEVELS[0], (16, 0, 0.5), (32, 0.125, 0.375)]])
def test_tracers_go_on_across_a_regrid(centred, later):
    seeds = np.random.default_rng(2).uniform(0.3, 0.7, (100, 3))
    tracers = Tracers(refined(linear, centred, 2), seeds)
    tracers.advance(refined(lambda points, _: 3 * spin(points), centred, 1, 3, later), 100, 0.005)
    ends = tracers.advance(refined(linear, centred), 100, 0.005).gather()
    np.testing.assert_allclose(ends.positions, rk4(spin, seeds, 200, 0.01), 0, 1e-8)


def test_the_cut_of_the_later_level_changes_no_bit(centred):
    first, second = (
        refined(lambda x, level: swirl(x) + level / 9, centred, cuts) for cuts in (1, 2)
    )
    seeds = np.random.default_rng(3).uniform(0.1, 0.9, (100, 3))
    assert_same(*(advect(first, seeds, 9, 0.05, until=later).gather() for later in (first, second)))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"origin": [0.8125] * 3}, "reaches outside level 1"),
        ({"origin": [0.38] * 3}, "not on that level's even grid"),
        ({"spacing": 1 / 40}, "does not divide"),
        ({"spacing": 1 / 4}, "does not divide"),
    ],
)
def test_levels_that_do_not_nest(centred, change, words):
    *coarser, finest = refined(linear, centred)
    with pytest.raises(InputError, match=f"the levels do not nest: .*{words}"):
        Domain([*coarser, replace(finest, **change)])
    with pytest.raises(InputError, match="level must be a whole number"):
        Domain([Block(finest.velocity, level=-1)])

"""A hook that is given no step size."""

import re

import numpy as np
import pytest

from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook

OPTIONS = {"seeds": [[0.25, 0.5, 0.5]], "steps": 4, "model": None}


def _wind(speed):
    """Its cells are 0.1 wide. A chosen step is rounded down by a few percent."""
    return Block(np.broadcast_to([speed, 0.0, 0.0], (11, 11, 11, 3)), spacing=0.1)


def test_it_is_chosen_once_the_field_moves_and_changes_only_when_far_off(monkeypatch):
    monkeypatch.setattr("insitu_tune.hooks.analyses.note_once", (notes := []).append)
    with AdvectionHook(**OPTIONS) as hook:
        results = [hook(_wind(speed)) for speed in (0.0, 1.0, 1.6, 5.0, 0.0, 5.0, 1.0)]
        hook.set_steps(4, 0.003)
        assert hook(_wind(1.0)).duration == pytest.approx(0.012)
    steps = [result.duration / 4 for result in results[1:]]
    # No look is due in cycle 3, and the one in cycle 4 is repeated, since the field is at rest.
    assert steps == pytest.approx([0.05, 0.05, 0.05, 0.05, 0.01, 0.05], rel=0.05)
    assert results[0].gather().positions.tolist() == OPTIONS["seeds"]
    said = re.findall(r"step size is (\S+) from cycle (\d)", "".join(notes))
    assert said == [(f"{steps[cycle - 1]:g}", str(cycle)) for cycle in (1, 5, 6)]


def test_backward_and_for_ftle():
    with AdvectionHook(direction="backward", **OPTIONS) as hook:
        np.testing.assert_allclose(
            hook(_wind(1.0)).gather().positions, [[0.05, 0.5, 0.5]], atol=0.01
        )
    with AdvectionHook(compute="ftle", lattice=[3, 3, 3], steps=2, model=None) as hook:
        assert hook(_wind(0.0)) is not None
        assert hook(_wind(1.0)).advection.duration == pytest.approx(0.1, rel=0.05)


def test_with_courant_the_median_cell_counts():
    (wind := np.tile([1.0, 0, 0], (11, 11, 11, 1)))[-2:] *= 20
    for courant, step in ((None, 0.0025), (0.5, 0.05)):
        with AdvectionHook(courant=courant, **OPTIONS) as hook:
            assert hook(Block(wind, spacing=0.1)).duration / 4 == pytest.approx(step, rel=0.05)

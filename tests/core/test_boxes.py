"""Boxes against numpy's own indexing."""

import numpy as np

from insitu_tune.core.boxes import Box, subtract

SHAPE = 5, 4, 6
NUMBERS = np.arange(np.prod(SHAPE)).reshape(SHAPE)


def _held(*boxes):
    return sorted(n for box in boxes for n in NUMBERS[box.window].flat)


def test_boxes_select_what_slices_do():
    chance, ends = np.random.default_rng(0), [None, None, None, -9, -2, 0, 1, 3, 9]
    for _ in range(300):
        windows = [tuple(slice(*chance.choice(ends, 2)) for _ in SHAPE) for _ in range(2)]
        box, other = (Box.from_window(window, SHAPE) for window in windows)
        own, others = (set(NUMBERS[window].flat) for window in windows)
        assert box.shape == NUMBERS[windows[0]].shape
        assert (_held(box), box.empty) == (sorted(own), not own)
        assert _held(box.common(other)) == sorted(own & others)
        assert _held(*subtract([box], [other])) == sorted(own - others)


def test_extents_and_moves():
    box = Box.from_extent([-1, 2, 0, 0, 3, 5])
    assert (box, box.extent) == (((-1, 0, 3), (3, 1, 6)), [-1, 2, 0, 0, 3, 5])
    assert box.shifted([1, 0, -3]).extended([0, 2, -1]) == ((0, 0, 0), (4, 3, 2))

"""The compiled work on many boxes at once, against numpy's own indexing."""

import numpy as np

from insitu_tune.advection.mesh.box_sets import Groups, covered, meeting, subtract
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.windows import windows_of
from insitu_tune.core.boxes import Box, BoxIndex

SHAPE = 9, 5, 7


def _boxes(chance, count):
    ends = [[np.sort(chance.choice(n + 1, 2, replace=False)) for n in SHAPE] for _ in range(count)]
    return np.array(ends).transpose(0, 2, 1).reshape(count, 6)


def _layers(boxes):
    """Count the boxes that hold each point."""
    counts = np.zeros(SHAPE, int)
    for row in boxes.tolist():
        counts[Box.from_row(row).window] += 1
    return counts


def test_boxes_meet_cover_and_cut_as_their_points_do():
    chance, outcomes = np.random.default_rng(0), set()
    for _ in range(30):
        boxes, holes = _boxes(chance, 6), _boxes(chance, chance.integers(1, 40))
        index, in_a_hole = BoxIndex(holes, SHAPE), _layers(holes) > 0
        rows, numbers = meeting(index, boxes)
        groups = Groups(holes, np.array([0, len(holes)])), np.zeros(len(boxes), np.int64)
        left, taken = subtract(boxes, *groups), subtract(boxes, *groups, inside=True)
        for n, is_covered in enumerate(covered(index, boxes)):
            own = _layers(boxes[n : n + 1])
            met = [m for m, hole in enumerate(holes) if own[Box.from_row(hole).window].any()]
            assert sorted(numbers[rows == n]) == met
            assert (_layers(left.boxes[left.origins == n]) == own * ~in_a_hole).all()
            assert (_layers(taken.boxes[taken.origins == n]) == own * in_a_hole).all()
            assert is_covered == in_a_hole[own > 0].all()
            outcomes.add(is_covered)
    assert outcomes == {False, True}


def test_a_copy_keeps_values_types_and_broadcast_axes_whatever_the_strides():
    chance = np.random.default_rng(0)
    points, parts, size = _boxes(chance, 40), [], 0
    for row in np.repeat(points, 3, axis=0).tolist():
        shape, order = np.array(Box.from_row(row).shape), chance.permutation(3)
        stored = np.where(chance.random(3) < 0.2, 1, shape)
        values = chance.random(2 * stored[order]).astype(chance.choice(["f4", "f8"]))
        values = values[tuple(slice(None, None, step) for step in chance.choice([2, -2], 3))]
        parts.append(np.broadcast_to(values.transpose(np.argsort(order)), shape))
        size += values.nbytes
    fields = StoredFields.of(parts, windows_of(np.arange(len(points)), points))
    copies = [part for field in fields.copy() for part in field]
    assert fields.copy_size() == size
    for part, copy in zip(parts, copies, strict=True):
        np.testing.assert_array_equal(copy, part, strict=True)
        assert not np.may_share_memory(copy, part)

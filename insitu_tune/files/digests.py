"""Checksums of a field, to which each rank contributes from the blocks that it has read anyway."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box
from insitu_tune.files.field import Digest

_SAMPLES = 16
_STRIDES = np.sqrt([2.0, 3.0, 5.0])  # irrational, so that samples avoid planes of symmetry
_POLYNOMIAL = 0xEDB88320  # CRC-32's, with the constant term in the top bit
_ONE, _BYTE_SHIFT = 1 << 31, 1 << 23  # the polynomials 1 and x^8


def sampled_digest(coords: Sequence[NDArray[np.float64]]) -> Digest:
    """Return a digest of the grid, and of the velocities at a few points scattered over it."""
    fractions = np.outer(np.arange(1, _SAMPLES + 1), _STRIDES) % 1
    points = np.unique((fractions * [len(line) for line in coords]).astype(int), axis=0)
    samples = [Box(point, point).grown(0, 1) for point in map(tuple, points.tolist())]
    grid = crc32(np.concatenate(coords).tobytes())

    def share(box: Box, velocity: NDArray[Any]) -> int:
        total = 0
        for number, sample in enumerate(samples):
            if box.meets(sample):
                values = velocity[sample.within(box)]
                values = np.where(np.isnan(values), np.nan, values)  # NaNs differ in their bits
                # The number shifts the text, or equal samples would cancel.
                total ^= crc32(values.tobytes() + bytes(number), grid)
        return total

    return share


def crc_share(values: NDArray[Any], box: Box, shape: Sequence[int]) -> int:
    """Return a box's share in the CRC-32 of a C-ordered array with three axes of `shape`.

    A CRC is linear: that of the whole is the sum of those of its runs of bytes, each
    multiplied by x to the number of bits that follow it. zlib's `crc32_combine` does the same.
    """
    if not values.size:
        return 0
    runs = [[crc32(np.ascontiguousarray(run).data) for run in layer] for layer in values]
    point_bytes = values[0, 0, 0].nbytes
    total = np.array(runs, np.uint32)
    for axis in (1, 0):
        after = [shape[axis] - 1 - n for n in range(box.low[axis], box.high[axis])]
        stride = math.prod(shape[axis + 1 :]) * point_bytes
        shifts = np.array([_shift(count * stride) for count in after], np.uint32)
        total = np.bitwise_xor.reduce(_product(total, shifts), axis=-1)
    return int(_product(int(total), _shift((shape[2] - box.high[2]) * point_bytes)))


@lru_cache(maxsize=1 << 14)
def _shift(byte_count: int) -> int:
    """Return x to the number of bits in so many bytes."""
    if byte_count < 2:
        return _BYTE_SHIFT if byte_count else _ONE
    half = _shift(byte_count // 2)
    return int(_product(_product(half, half), _shift(byte_count % 2)))


def _product(first: Any, second: Any) -> Any:
    """Multiply polynomials over GF(2), or arrays of them, modulo CRC-32's."""
    result = 0
    for bit in range(31, -1, -1):
        result ^= (first >> bit & 1) * second
        second = second >> 1 ^ (second & 1) * _POLYNOMIAL
    return result

"""Rows of different lengths that lie one after another in one array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def offsets_of(sizes: Any) -> NDArray[np.int64]:
    """Return where each run starts, and then where the last ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:], dtype=np.int64)
    return offsets


def runs(starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count `sizes[n]` numbers up from each `starts[n]`, one run after another."""
    numbers: NDArray[np.int64] = np.repeat(starts - offsets_of(sizes)[:-1], sizes)
    numbers += np.arange(len(numbers))
    return numbers

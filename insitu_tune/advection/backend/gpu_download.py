"""Copy many strided arrays from a GPU with one launch and one transfer."""

import math
from collections.abc import Sequence
from contextlib import closing
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.gpu import Gpu, cuda
from insitu_tune.advection.backend.gpu_jit import GpuFunction, gpu_array

_GATHERED_WORDS = 1 << 25  # in one launch; it bounds the buffer
_WORD = np.dtype(np.uint32)
# Columns of the windows that `_gather` reads. The last of the four axes is a value's words.
_FIRST_WORD, _SOURCE, _SHAPE, _STRIDES, _WINDOW_COLUMNS = 0, 1, 2, 6, 10


def download(arrays: Sequence[Any]) -> list[NDArray[Any]]:
    """Return copies in host memory of 3-D `DeviceArray`s of float32 or float64."""
    # With the wider values first, each array starts aligned.
    ordered = sorted(arrays, key=lambda array: -array.itemsize)
    shapes = [(*array.shape, array.itemsize // _WORD.itemsize) for array in ordered]
    starts = [0, *accumulate(map(math.prod, shapes))]
    rows = [
        (start, array.address, *shape, *array.strides, _WORD.itemsize)
        for start, array, shape in zip(starts, ordered, shapes, strict=False)
    ]
    table, words = np.array(rows, np.int64), np.empty(starts[-1], _WORD)
    with closing(Gpu(array.address for array in arrays)) as gpu:
        cuda.synchronize()  # the simulation may still be writing them, on any stream
        buffer = gpu.allocate(table.nbytes + words[:_GATHERED_WORDS].nbytes)
        buffer.write(table)
        for first in range(0, len(words), _GATHERED_WORDS):
            part, target = words[first : first + _GATHERED_WORDS], buffer.address + table.nbytes
            gather.launch(len(part), buffer.address, len(table), first, len(part), target)
            buffer.read(part, table.nbytes)
    copies = {
        array: np.ndarray(array.shape, array.dtype, words, start * _WORD.itemsize)
        for array, start in zip(ordered, starts, strict=False)
    }
    return [copies[array] for array in arrays]


def _gather(table: int, rows: int, first: int, count: int, target: int) -> None:
    """Number the words of many strided windows in one sequence, and copy `count` from `first`."""
    windows = gpu_array(table, (rows, _WINDOW_COLUMNS), np.int64)
    words = gpu_array(target, (count,), _WORD)
    for n in range(cuda.grid(1), count, cuda.gridsize(1)):
        row, last = 0, rows - 1
        while row < last:
            middle = (row + last + 1) >> 1
            if windows[middle, _FIRST_WORD] <= first + n:
                row = middle
            else:
                last = middle - 1
        rest, source = first + n - windows[row, _FIRST_WORD], windows[row, _SOURCE]
        for axis in range(3, -1, -1):
            rest, index = divmod(rest, windows[row, _SHAPE + axis])
            source += index * windows[row, _STRIDES + axis]
        words[n] = gpu_array(source, (1,), _WORD)[0]


gather = GpuFunction(_gather, int, int, int, int, int)

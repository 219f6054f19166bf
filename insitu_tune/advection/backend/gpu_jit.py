"""Compile for the GPU with numba-cuda, through the cache of `jit`, and launch."""

import ctypes
import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from insitu_tune.advection.backend.gpu import SIMULATED, cuda
from insitu_tune.advection.backend.jit import announced, numba_type, through_cache

_THREADS = 128  # a block
_FEWEST_BLOCKS = 128  # numba warns of fewer; blocks without work end at once
_GLOBAL_MEMORY = 1  # NVVM's number for that address space


class GpuFunction:
    """A kernel for exactly one signature, so no layout of the field compiles it again.

    Its arguments are numbers, or named tuples of them. Its methods work on the current GPU.
    """

    def __init__(self, function: Callable[..., None], *argument_types: Any) -> None:
        self._function, self._signature = function, tuple(map(numba_type, argument_types))
        self._dispatcher: Any = cuda.jit(function) if SIMULATED else None

    def compile(self, announce: bool = False) -> None:
        """Compile the kernel or take it from the cache, and load it."""
        if SIMULATED:
            return
        if self._dispatcher is None:
            from numba.cuda.core import event

            capability = tuple(cuda.get_current_device().compute_capability)
            variant = self._signature, capability, cuda.runtime.get_version()
            with announced(event, "numba-cuda:run_pass") if announce else nullcontext():
                self._dispatcher = through_cache(self._build, self._function, *variant)
        for overload in self._dispatcher.overloads.values():
            overload.bind()  # or what came from the cache would be loaded at its first launch

    def launch(self, items: int, *arguments: Any) -> None:
        """Start the kernel with a thread for each item, and do not wait."""
        if self._dispatcher is None:
            self.compile()
        grid = max(-(-items // _THREADS), _FEWEST_BLOCKS), _THREADS
        self._dispatcher[(1, 2) if SIMULATED else grid](*arguments)  # simulated threads are slow

    def _build(self, cached: bool) -> Any:
        # There is nothing to link with, and link-time optimisation would compile it twice.
        return cuda.jit(self._signature, cache=cached, lto=False)(self._function)


def _simulated_array(address: int, shape: tuple[int, ...], dtype: Any) -> Any:
    memory = ctypes.c_char * (math.prod(shape) * np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, memory.from_address(int(address)))


def _compiled_array(_typing: Any, _address: Any, shape: Any, dtype: Any) -> Any:
    kind = types.Array(dtype.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        item = context.get_data_type(kind.dtype)
        lengths = cgutils.unpack_tuple(builder, values[1])
        strides = [context.get_constant(types.intp, context.get_abi_sizeof(item))]
        for length in lengths[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        data = builder.inttoptr(values[0], item.as_pointer(_GLOBAL_MEMORY))
        data = builder.addrspacecast(data, item.as_pointer())
        array = context.make_array(kind)(context, builder)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.UniTuple(types.int64, len(shape)), dtype), generate


# In a kernel, `gpu_array(address, shape, dtype)` is the C-contiguous array at that address.
gpu_array: Callable[..., Any] = _simulated_array if SIMULATED else intrinsic(_compiled_array)

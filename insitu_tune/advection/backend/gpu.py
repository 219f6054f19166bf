"""Choose a GPU, work in its context, and own the memory that is allocated on it."""

import ctypes
from collections.abc import Iterable
from functools import cache
from typing import Any, Self

import numpy as np
from numba import config
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError, TooLargeError, describe
from insitu_tune.core.imports import needs_extra

with needs_extra("cuda", "the cuda kernel"):
    import numba_cuda  # noqa: F401  (without it, `numba.cuda` is an older stand-in)
    from numba import cuda as cuda
    from numba.cuda.cudadrv import driver, nvvm

SIMULATED: bool = config.ENABLE_CUDASIM
_OUT_OF_MEMORY = 2  # the driver's code


class Buffer:
    """Bytes on a GPU. Kernels take its address, as one parameter where an array is seven."""

    def __init__(self, size: int) -> None:
        self.size, self.address = size, 0
        self._array: Any = None
        if not size:
            return
        try:
            self._array = array = cuda.device_array(size, np.uint8)
        except driver.CudaAPIError as error:
            if error.code != _OUT_OF_MEMORY:
                raise
            raise TooLargeError(f"the GPU has no room for another {size:,} bytes") from error
        self.address = int(array.ctypes.data if SIMULATED else driver.device_pointer(array))

    def write(self, values: NDArray[Any], offset: int = 0) -> None:
        """Copy in a C-contiguous array."""
        if SIMULATED:
            ctypes.memmove(self.address + offset, values.ctypes.data, values.nbytes)
        elif values.size:
            driver.host_to_device(self._from(offset), values.ctypes.data, values.nbytes)

    def read(self, values: NDArray[Any], offset: int = 0) -> NDArray[Any]:
        """Fill and return a C-contiguous array, once the kernels before have ended."""
        if SIMULATED:
            ctypes.memmove(values.ctypes.data, self.address + offset, values.nbytes)
        elif values.size:
            driver.device_to_host(values.ctypes.data, self._from(offset), values.nbytes)
        return values

    def copy_to(self, target: Self, size: int, offset: int, target_offset: int) -> None:
        if SIMULATED:
            ctypes.memmove(target.address + target_offset, self.address + offset, size)
        else:
            driver.device_to_device(target._from(target_offset), self._from(offset), size)

    def free(self) -> None:
        self._array = None

    def _from(self, offset: int) -> Any:
        # Slices of the array would do, but numba keeps a note of every length for ever.
        return self._array.gpu_data.view(offset) if offset else self._array


class Gpu:
    """Makes a GPU the thread's current one until `close`, which frees all that it allocated.

    Args:
        addresses: Of arrays on a GPU. The GPU that holds them is used.
        node_rank: Without addresses, the node's GPUs are shared out by rank.
    """

    def __init__(self, addresses: Iterable[int], node_rank: int = 0) -> None:
        self._buffers: list[Buffer] = []
        if SIMULATED:
            return
        count = _count_gpus()
        holders = set(map(_gpu_holding, addresses))
        if len(holders) > 1:
            raise InputError(
                f"the velocity is on GPUs {sorted(holders)}, but a rank uses one; "
                "run a rank for each GPU"
            )
        # `cuda.gpus[number]` would drop the simulation's context, if that is another GPU's.
        number = holders.pop() if holders else node_rank % count
        driver.driver.cuCtxPushCurrent(_primary_context(number))

    def allocate(self, size: int) -> Buffer:
        self._buffers.append(Buffer(size))
        return self._buffers[-1]

    def close(self) -> None:
        try:
            while self._buffers:
                self._buffers.pop().free()
            if not SIMULATED:
                # numba puts off freeing. This queue holds only memory that no array refers to.
                getattr(cuda.current_context().memory_manager, "deallocations", []).clear()
        finally:
            if not SIMULATED:
                driver.driver.cuCtxPopCurrent()


@cache
def _count_gpus() -> int:
    """Raise unless there is both a GPU and a compiler for it."""
    try:
        count, cause = len(cuda.gpus), "the driver lists none"
    except Exception as error:
        count, cause = 0, describe(error)
    if not count:
        raise InputError(
            f"the cuda kernel found no usable GPU ({cause}); check the driver and the job's GPUs"
        )
    try:
        nvvm.NVVM()
        cuda.runtime.get_version()  # numba-cuda asks NVRTC for this
    except Exception as error:
        raise InputError(
            "the cuda kernel found a GPU, but not the CUDA toolkit's NVVM and NVRTC "
            f"({describe(error)}); load the toolkit's module, or install numba-cuda[cu12] "
            "or numba-cuda[cu13]"
        ) from error
    return count


@cache
def _primary_context(number: int) -> Any:
    """The context that CUDA's runtime, CuPy and PyTorch use too. It is never reset."""
    return driver.driver.cuDevicePrimaryCtxRetain(number)


def _gpu_holding(address: int) -> int:
    from cuda.bindings import driver as bindings

    attribute = bindings.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    failure, number = bindings.cuPointerGetAttribute(attribute, address)
    if failure:
        raise InputError(f"the velocity's memory is not on any GPU of this rank ({failure.name})")
    return int(number)

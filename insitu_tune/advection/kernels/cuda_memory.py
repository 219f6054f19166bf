"""Choose a GPU, start work on it, and move fields to and from it."""

import ctypes
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numba import config
from numpy.typing import NDArray

from insitu_tune.advection.device_array import DeviceArray
from insitu_tune.advection.kernels.cuda_code import cuda, gather
from insitu_tune.core.errors import InputError

_THREADS = 128  # a block


def choose_gpu(address: int | None, node_rank: int) -> AbstractContextManager[Any]:
    """Work on the GPU that holds `address`, or else share out the node's by rank."""
    if config.ENABLE_CUDASIM:
        return nullcontext()
    if not cuda.is_available():
        raise InputError("the cuda kernel found no usable GPU; check the driver and the job's GPUs")
    number = node_rank % len(cuda.gpus) if address is None else _gpu_holding(address)
    context: AbstractContextManager[Any] = cuda.gpus[number]
    return context


def _gpu_holding(address: int) -> int:
    from cuda.bindings import driver

    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    failure, number = driver.cuPointerGetAttribute(attribute, address)
    if failure:
        raise InputError(f"the velocity's memory is not on any GPU of this rank ({failure.name})")
    return int(number)


def run_on_gpu(kernel: Any, items: int, *arguments: Any) -> None:
    """Start `kernel` with a thread for each item."""
    if config.ENABLE_CUDASIM:
        kernel[1, 2](*map(_for_simulator, arguments))  # its threads are Python's, so few
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")  # that is for the tuner to judge
        kernel[-(-items // _THREADS), _THREADS](*arguments)


def _for_simulator(argument: Any) -> Any:
    """The simulator does not unwrap the device arrays inside a tuple."""
    if not isinstance(argument, tuple):
        return argument
    members = [getattr(member, "_ary", member) for member in argument]
    return getattr(argument, "_make", tuple)(members)


def upload_fields(fields: Sequence[Sequence[Any]]) -> list[list[DeviceArray]]:
    """Return each box's components on the GPU. Those that are there already stay in place."""
    return [_upload_together(field) or [_upload(part) for part in field] for field in fields]


def _upload_together(field: Sequence[Any]) -> list[DeviceArray]:
    """Send interleaved components as they lie, if little else lies between them."""
    if any(isinstance(part, DeviceArray) or not part.flags.aligned for part in field):
        return []
    starts, ends = zip(*map(_byte_range, field), strict=True)
    start, size = min(starts), max(ends) - min(starts)
    if max(starts) >= min(ends) or size > 2 * sum(part.nbytes for part in field):
        return []
    skip = start % 8  # keeps each value aligned
    memory = cuda.device_array(skip + size, np.uint8)
    memory[skip:].copy_to_device(np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(start)))
    shift = _address(memory) + skip - start
    return [DeviceArray(p.ctypes.data + shift, p.shape, p.strides, p.dtype, memory) for p in field]


def _upload(part: Any) -> DeviceArray:
    if isinstance(part, DeviceArray):
        return part
    dense = np.asarray(part, order="F" if part.flags.f_contiguous else "C")
    memory = cuda.to_device(dense.ravel("K"))
    return DeviceArray(_address(memory), dense.shape, dense.strides, dense.dtype, memory)


def _byte_range(array: NDArray[Any]) -> tuple[int, int]:
    reach = [
        (points - 1) * stride for points, stride in zip(array.shape, array.strides, strict=True)
    ]
    start = array.ctypes.data + sum(min(bytes_, 0) for bytes_ in reach)
    return start, start + sum(map(abs, reach)) + array.itemsize


def _address(memory: Any) -> int:
    return int(memory.ctypes.data if config.ENABLE_CUDASIM else memory.device_ctypes_pointer.value)


def copy_to_host(array: DeviceArray) -> NDArray[np.float64]:
    """Return the values of a 3-D array, as float64."""
    with choose_gpu(array.address, 0):
        cuda.synchronize()
        values = cuda.device_array(array.shape, np.float64)
        run_on_gpu(gather, values.size, array.address, array.strides, array.itemsize, values)
        return np.asarray(values.copy_to_host())

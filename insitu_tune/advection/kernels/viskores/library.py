"""Load and call the library that is built from adaptors/viskores."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_int, c_int64, c_void_p
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.adaptors import library_path
from insitu_tune.core.errors import AdvectionError, InputError, MissingExtraError
from insitu_tune.core.linking import load_library

_HOW_TO_BUILD = (
    "run `insitu-tune adaptor build viskores --prefix DIR`, with Viskores or VTK-m in DIR"
)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "float_size": (c_int,),
    "select_device": (c_char_p, c_char_p, c_int, POINTER(c_int)),
    "open_block": (c_char_p, c_int, *[c_void_p] * 3, c_bool, c_void_p, c_double, POINTER(c_void_p)),
    "advance": (c_char_p, c_void_p, c_int64, c_void_p, c_void_p),
    "close_block": (None, c_void_p),
}


class ViskoresBlock:
    """A copy of one block's field, set up on a device."""

    def __init__(
        self,
        device: int,
        frame: NDArray[np.float64],
        coords: Sequence[NDArray[np.float64]],
        even: bool,
        components: Sequence[NDArray[Any]],
        step_size: float,
    ) -> None:
        self._library = library = _library()
        shape = np.array(components[0].shape, np.int64)
        self._velocity = np.empty((*shape[::-1], 3), f"f{library['float_size']()}")
        with np.errstate(over="ignore"):  # the cpu code takes the steps that meet infinity
            for index, component in enumerate(components):
                self._velocity[..., index] = component.T
        lines = (c_void_p * 3)(*(line.ctypes.data for line in coords))
        self._handle = c_void_p()
        described = (frame.ctypes.data, shape.ctypes.data, lines, even, self._velocity.ctypes.data)
        _check(library["open_block"](device, *described, step_size, byref(self._handle)))

    def advance(self, positions: NDArray[np.float64], steps_left: NDArray[np.int64]) -> None:
        """Take whole steps inside the block, changing both contiguous arrays in place."""
        arrays = positions.ctypes.data, steps_left.ctypes.data
        _check(self._library["advance"](self._handle, len(positions), *arrays))

    def close(self) -> None:
        self._library["close_block"](self._handle)


@cache
def select_device(name: str, node_rank: int) -> int:
    """Return the toolkit's number for a device; an empty name means the best one."""
    device = c_int()
    if message := _library()["select_device"](name.encode(), node_rank, byref(device)):
        raise InputError(f"Viskores: {message.decode(errors='replace')}")
    return device.value


def _check(message: bytes | None) -> None:
    if message is not None:
        raise AdvectionError(f"Viskores: {message.decode(errors='replace')}")


@cache
def _library() -> dict[str, Any]:
    path = library_path("viskores")
    if not path.exists():
        raise MissingExtraError(f"the viskores kernel is not built: {_HOW_TO_BUILD}")
    try:
        library = load_library(str(path))
    except OSError as error:
        raise MissingExtraError(f"cannot load {path} ({error}): {_HOW_TO_BUILD}") from error
    return {
        name: ctypes.CFUNCTYPE(*signature)((f"insitu_tune_{name}", library))
        for name, signature in _SIGNATURES.items()
    }

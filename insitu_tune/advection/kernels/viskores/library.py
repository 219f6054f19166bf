"""Load and call the library that is built from adaptors/viskores."""

import ctypes
import os
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_int, c_int64, c_long, c_void_p
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.adaptors import library_path
from insitu_tune.core.errors import AdvectionError, InputError, MissingExtraError

_HOW_TO_BUILD = (
    "run `insitu-tune adaptor build viskores --prefix DIR`, with Viskores or VTK-m in DIR"
)
_NEW_NAMESPACE = -1  # LM_ID_NEWLM
_ASK_NAMESPACE = 1  # RTLD_DI_LMID
_KEYS_LENT = 12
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
        library = _load(str(path))
    except OSError as error:
        raise MissingExtraError(f"cannot load {path} ({error}): {_HOW_TO_BUILD}") from error
    return {
        name: ctypes.CFUNCTYPE(*signature)((f"insitu_tune_{name}", library))
        for name, signature in _SIGNATURES.items()
    }


def _load(path: str) -> ctypes.CDLL:
    """Load a library, in a new link namespace (`dlmopen`) if it needs a newer libstdc++.

    numpy loads the system's libstdc++, and conda's libraries need their own.
    """
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        if "version `" in str(error) and (library := _load_in_new_namespace(path)):
            return library
        raise


def _load_in_new_namespace(path: str) -> ctypes.CDLL | None:
    process = ctypes.CDLL(None)
    if not hasattr(process, "dlmopen"):
        return None
    dlmopen = ctypes.CFUNCTYPE(c_void_p, c_long, c_char_p, c_int)(("dlmopen", process))
    namespace = c_long()
    threads = dlmopen(_NEW_NAMESPACE, b"libpthread.so.0", os.RTLD_NOW)
    if not threads or process.dlinfo(c_void_p(threads), _ASK_NAMESPACE, byref(namespace)):
        return None
    _lend_thread_keys(process, ctypes.CDLL("libpthread.so.0", handle=threads))
    handle = dlmopen(namespace.value, os.fsencode(path), os.RTLD_NOW)
    return ctypes.CDLL(path, handle=handle) if handle else None


def _lend_thread_keys(ours: ctypes.CDLL, theirs: ctypes.CDLL) -> None:
    """Let the namespace's libc use only the pthread keys that we reserve in our libc.

    Each libc numbers thread-specific keys from 0, but a thread has one set of slots, so
    the library would otherwise overwrite Python's and MPI's values.
    """
    key = ctypes.c_uint()
    lent: list[int] = []
    while len(lent) < _KEYS_LENT and not ours.pthread_key_create(byref(key), None):
        lent.append(key.value)
    while not theirs.pthread_key_create(byref(key), None):
        pass
    for number in lent:
        theirs.pthread_key_delete(number)

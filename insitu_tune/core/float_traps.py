"""Keep the floating-point modes of a compiled host apart from those of our libraries."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_LIBM = ctypes.CDLL(None)  # Python itself is linked with it


@contextmanager
def traps_masked() -> Iterator[None]:
    """Turn off floating-point traps, which numpy triggers routinely; then restore every mode."""
    saved = (ctypes.c_uint64 * 64)()  # more than any platform's fenv_t
    _LIBM.feholdexcept(saved)
    try:
        yield
    finally:
        _LIBM.fesetenv(saved)

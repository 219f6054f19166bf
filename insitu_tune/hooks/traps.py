"""A compiled host may trap floating-point exceptions, which numpy raises as a matter of course."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_LIBM = ctypes.CDLL(None)  # Python itself is linked with it


@contextmanager
def traps_masked() -> Iterator[None]:
    saved = (ctypes.c_uint64 * 64)()  # more than any platform's fenv_t
    _LIBM.feholdexcept(saved)
    try:
        yield
    finally:
        _LIBM.fesetenv(saved)

"""Guards against damaged files, on which a library would hang, crash or give wrong values.

Each guard says which fault of which library it covers. All of them raise `InputError`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from insitu_tune.core.errors import InputError, InsituTuneError, describe

DAMAGED = "it is truncated or damaged"


@contextmanager
def parsing(library: str) -> Iterator[None]:
    """Wrap calls to a library, which meets a damaged file with exceptions of any class."""
    try:
        yield
    except (InsituTuneError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise InputError(f"{DAMAGED} ({library} says: {describe(error)[:200]})") from error

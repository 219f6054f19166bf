"""The readers' errors: the file's name, a library's complaint, and lists of choices."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from insitu_tune.core.errors import InputError, InsituTuneError, describe

DAMAGED = "it is truncated or damaged"
_LONGEST_LIST = 12


def offer(flag: str, choices: Sequence[str]) -> str:
    """List the choices as flags that can be pasted."""
    return listing([f"{flag} {shlex.quote(choice)}" for choice in choices], " or ")


def only_vector(vectors: Iterable[Sequence[str]]) -> str | None:
    """Spell the one vector's arrays as for --array. If there are several vectors, offer them."""
    if len(choices := [",".join(names) for names in vectors]) > 1:
        raise InputError(f"it has several vectors; choose with {offer('--array', choices)}")
    return next(iter(choices), None)


def listing(items: Sequence[str], between: str = ", ") -> str:
    rest = len(items) - _LONGEST_LIST
    return between.join([*items[:_LONGEST_LIST], *[f"{rest} more"] * (rest > 0)]) or "none"


@contextmanager
def parsing(library: str) -> Iterator[None]:
    """Wrap calls to a library, which meets a damaged file with exceptions of any class."""
    try:
        yield
    except (InsituTuneError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise InputError(f"{DAMAGED} ({library} says: {describe(error)[:200]})") from error


@contextmanager
def naming(file: str) -> Iterator[None]:
    """Put a file's name before whatever goes wrong with it. An empty name adds nothing."""
    try:
        yield
    except (OSError, MemoryError, InputError) as error:
        if not file:
            raise
        text = "".join(filter(str.isprintable, describe(error)))  # it may quote damaged bytes
        raise InputError(f"{file}: {text}") from error

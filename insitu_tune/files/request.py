"""What the user asks of a field file, and the refusals that all formats share."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import NamedTuple

from insitu_tune.core.errors import InputError, InsituTuneError, describe

DAMAGED = "it is truncated or damaged"
_LONGEST_LIST = 12


class Request(NamedTuple):
    """The arguments of `load_field`. `sharers` is how many ranks on the node open the file."""

    array: str | None = None
    time: int | None = None
    axes: str | None = None
    origin: Sequence[float] | None = None
    spacing: Sequence[float] | None = None
    sharers: int = 1

    @property
    def places_grid(self) -> bool:
        return self.origin is not None or self.spacing is not None

    def refuse_grid_flags(self) -> None:
        if self.axes is not None or self.places_grid:
            raise InputError("it states its own grid; leave out --axes, --origin and --spacing")

    def level(self, levels: int = 1, times: Sequence[float] | None = None) -> int:
        """Return the index of the chosen time step."""
        if not levels:
            raise InputError("it has no time steps yet")
        if self.time is None and levels == 1:
            return 0
        if isinstance(self.time, Integral) and -levels <= self.time < levels:
            return int(self.time) % levels
        if levels == 1:
            raise InputError(f"it has one time step, so --time must be 0, not {self.time!r}")
        span = f", at times {times[0]:.10g} to {times[-1]:.10g}" if times else ""
        wrong = "" if self.time is None else f", not {self.time!r}"
        raise InputError(
            f"it has {levels} time steps{span}; for a frozen field, choose one by its index, "
            f"from --time 0 to --time {levels - 1}{wrong}"
            + " (or, in advect and ftle, --time all to travel through them)"
            * (self.time is None)
        )


def offer(flag: str, choices: Sequence[str]) -> str:
    """List the choices as flags that can be pasted."""
    return listing([f"{flag} {shlex.quote(choice)}" for choice in choices], " or ")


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
    """Put a file's name before whatever goes wrong with it."""
    try:
        yield
    except (OSError, MemoryError, InputError) as error:
        text = "".join(filter(str.isprintable, describe(error)))  # it may quote damaged bytes
        raise InputError(f"{file}: {text}") from error

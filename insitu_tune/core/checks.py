"""Bring a caller's numbers to one form, or refuse them by name."""

import math
import sys
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError

_LARGEST_COUNT = 2**63 - 1


def as_count(value: object, name: str, minimum: int = 0) -> int:
    """Return `value` as an int. Whole floats, such as 1e6, count too."""
    if type(value) is int and minimum <= value <= _LARGEST_COUNT:  # the usual case, each cycle
        return value
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if whole and not isinstance(value, bool):
        count: int = int(value)  # type: ignore[call-overload]
        if count > _LARGEST_COUNT:
            raise InputError(f"{name} is too large: {value}")
        if count >= minimum:
            return count
    shown = value if isinstance(value, Real) else repr(value)
    raise InputError(f"{name} must be a whole number, {minimum} or more, not {shown}")


def as_time(value: Any, name: str) -> float:
    if not isinstance(value, Real):
        raise InputError(f"{name} must be a finite number, not {value!r:.40}")
    time = math.inf if isinstance(value, int) and abs(value) > sys.float_info.max else float(value)
    if not math.isfinite(time):
        raise InputError(f"{name} must be a finite number, not {time}")
    return time


def as_amount(value: Any, name: str) -> float:
    """Return a stored number that cannot be negative, such as a cycle's seconds."""
    if not 0 <= (amount := float(value)) < math.inf:
        raise InputError(f"{name} is {amount}")
    return amount


def is_credible(value: float) -> bool:
    """Whether a time, speedup or amount of work is in the range where sums cannot overflow."""
    return 1e-30 <= value <= 1e30


def check_names(given: Iterable[str], known: Sequence[str], owner: str) -> None:
    """Refuse an unknown option, and suggest the nearest."""
    for name in (name for name in given if name not in known):
        near = get_close_matches(name, known, 1)
        hint = f"did you mean {near[0]}?" if near else f"the options are {', '.join(known)}"
        raise InputError(f"{owner} has no option {name!r}; {hint}")


def check_types(kind: Any, words: str, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, kind):
            raise InputError(f"{name} must be {words}, not {value!r:.60}")


def as_floats(values: Any) -> NDArray[np.float64]:
    """Return float64 in this machine's byte order, with NaN for masked values."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    return np.asarray(values, dtype=np.float64)


def as_positive(value: Any, name: str, words: str, most: float = math.inf) -> float | None:
    """Return a number over 0 and up to `most`, or None. `words` say what is wanted."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= most:
        raise InputError(f"{name} must be {words}, not {value!r:.40}")
    return float(value)

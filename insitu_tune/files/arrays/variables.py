"""An array in an HDF5, NetCDF or numpy file, and the numbers that it stands for."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Window
from insitu_tune.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Variable:
    """An array that stays in its file.

    Attributes:
        name: Its path from the file's root, as in "flow/u".
        fetch: Returns a window of the values as they are stored.
        dims: The names of its axes, "" where one has none; or empty.
        scales: The names of the variables that hold those axes' coordinates, likewise.
        chunks: The shape of what the library must read at once, or empty.
        unwritten: The library's fill value for points that were never written, or None.
        labels: For each axis, the names of its two or three entries, if it has such; or empty.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fetch: Callable[[Window], NDArray[Any]]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    dims: Sequence[str] = ()
    scales: Sequence[str] = ()
    chunks: Sequence[int] = ()
    unwritten: Any = None
    labels: Sequence[Sequence[str]] = ()

    @property
    def group(self) -> str:
        return self.name[: -len(self.leaf)]

    @property
    def leaf(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def rank(self) -> int:
        """The number of its axes that are longer than 1."""
        return sum(size > 1 for size in self.shape)

    @property
    def label(self) -> str:
        names = [f"{dim}=" if dim else "" for dim in self.dims or [""] * len(self.shape)]
        sizes = ", ".join(f"{name}{n}" for name, n in zip(names, self.shape, strict=True))
        return f"{self.name} ({sizes})"

    @property
    def real(self) -> np.dtype[Any]:
        """The type of the unpacked values: float32 if that holds them, and else float64."""
        packing = (self._numbers(key) for key in ("scale_factor", "add_offset"))
        wide = np.result_type(np.float32, self.dtype, *(p for p in packing if p.size)).itemsize > 4
        return np.dtype(np.float64 if wide else np.float32)

    def text(self, key: str) -> str:
        """An attribute as text, or "" if there is none."""
        return next(iter(self.texts(key)), "")

    def texts(self, key: str) -> list[str]:
        return texts(self._attribute(key, ()))

    @property
    def since(self) -> str:
        """The date in units such as "hours since 2000-01-01", or ""."""
        since = r"(?i)[\s_](?:since|after|from|ref)[\s_]+|@\s*"
        _, *date = re.split(since, self.text("units"), maxsplit=1)
        return date[0] if date else self.text("time_origin")  # as Ferret writes it

    def read(self, window: Window) -> NDArray[Any]:
        """Unpack a window as the CF conventions say. What is missing becomes NaN."""
        stored = self.fetch(window)
        with np.errstate(all="ignore"):
            # A mark is often given in double precision for values in single.
            marks = [self._numbers(key) for key in ("_FillValue", "missing_value")]
            marks.append(np.ravel([] if self.unwritten is None else self.unwritten))
            if stored.dtype.kind == "f":
                marks = [mark.astype(stored.dtype) for mark in marks]
            counts = stored
            if stored.dtype.kind == "i" and self.text("_Unsigned").lower() == "true":
                counts = stored.view(stored.dtype.str.replace("i", "u"))
            values = counts.astype(self.real)
            for scale in self._numbers("scale_factor")[:1]:
                values *= scale
            for offset in self._numbers("add_offset")[:1]:
                values += offset
            for mark in (mark for each in marks for mark in each):
                values[stored == mark] = np.nan
            for beyond, limit in self._limits():
                if limit.dtype.kind == "f":  # packed files often state these unpacked
                    judged = counts if counts.dtype.kind == "f" else values
                    values[beyond(judged, limit.astype(judged.dtype))] = np.nan
                else:
                    same_kind = limit if counts is stored else limit.astype(counts.dtype)
                    values[beyond(counts, same_kind)] = np.nan
        return values

    def _limits(self) -> Iterator[tuple[np.ufunc, Any]]:
        both = self._numbers("valid_range")
        sides = (np.less, "valid_min", both[:1]), (np.greater, "valid_max", both[1:2])
        for beyond, key, part in sides:
            for limit in (*part, *self._numbers(key)[:1]):
                yield beyond, limit

    def _attribute(self, key: str, default: Any) -> Any:
        if key in ("scale_factor", "add_offset") and self.dtype.kind == "f":
            return self.attrs.get(key, default)  # cosmology has a ScaleFactor of its own
        return self.attrs.get(key, self._loosely_spelt.get(plain_key(key), default))

    @cached_property
    def _loosely_spelt(self) -> dict[str, Any]:
        return {plain_key(key): value for key, value in self.attrs.items()}

    def _numbers(self, key: str) -> NDArray[Any]:
        numbers = np.ravel(self._attribute(key, ()))
        if numbers.dtype.kind in "fiu":
            return numbers
        try:
            return np.array([float(self.text(key).rstrip("fF"))])
        except ValueError:
            if key in ("scale_factor", "add_offset"):
                raise InputError(f"the {key} of {self.name} is not a number") from None
            return np.empty(0)


def plain_key(key: str) -> str:
    """Normalise an attribute's name, so as to equate "units", "Unit" and "UNITS"."""
    return re.sub(r"[\W_]", "", str(key)).lower().removesuffix("s")


def texts(value: Any) -> list[str]:
    """Return an attribute's texts, which libraries give as strings, bytes or arrays of either."""
    items = np.ravel(value).tolist()
    return [(v.decode(errors="replace") if isinstance(v, bytes) else str(v)).strip() for v in items]


def as_labels(values: Any) -> list[str]:
    """Return the texts in an array of strings, or in a table of characters."""
    return ["".join(texts(row)) for row in np.asarray(values)]


def may_label(shape: Sequence[int], dtype: np.dtype[Any]) -> bool:
    """Whether an array could hold the names of a vector's components."""
    short = len(shape) == 1 or (len(shape) == 2 and shape[1] < 1000)
    return dtype.kind in "OSUT" and short and shape[0] in (2, 3)


def with_loose_labels(
    variables: Sequence[Variable], lists: Mapping[str, list[str]]
) -> list[Variable]:
    """Give arrays the texts of a list called "components", for an axis of that length."""
    named = (n for n in lists if re.fullmatch(r"(?i)(.*/)?comp(onent)?s?(_?(name|label)s)?", n))
    labels = lists[name] if (name := next(named, None)) else []
    return [
        v if any(v.labels) else replace(v, labels=[labels * (n == len(labels)) for n in v.shape])
        for v in variables
    ]


def numeric(variable: Variable) -> Iterator[Variable]:
    """Yield the variable if it holds real numbers, or else those of its records' members."""
    if variable.dtype.kind in "fiu":
        yield variable
    for member in variable.dtype.names or ():
        name, fetch = f"{variable.name}/{member}", partial(_member, variable, member)
        yield from numeric(replace(variable, name=name, dtype=variable.dtype[member], fetch=fetch))


def _member(records: Variable, member: str, window: Window) -> NDArray[Any]:
    values: Any = records.fetch(window)
    return np.asarray(values[member])

"""Find the coordinates of a stored array among the other variables of its file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.arrays.roles import coordinate_letter, role_of, role_of_name
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.field import Window
from insitu_tune.files.geometry import GRIDS

_STRAIGHTNESS = 1e-3  # of a cell


class Line(NamedTuple):
    """The coordinates along one axis of an array.

    Attributes:
        along: The axis of `source` on which they change.
        spans: If `source` lists them for every point: the array's axis for each of its own.
    """

    source: Variable
    along: int
    spans: tuple[int, ...] = ()

    def read(self) -> NDArray[np.float64]:
        shape = self.source.shape
        check_fits(16 * shape[self.along], f"the coordinates {self.source.name}")
        edge = tuple(slice(0, n if axis == self.along else 1) for axis, n in enumerate(shape))
        return self._points(edge).astype(np.float64).ravel()

    def check_straight(self, values: NDArray[np.float64], window: Window) -> None:
        """Compare the points in a window of the array with `values`, which `read` gave."""
        own = tuple(window[axis] for axis in self.spans)
        points = np.moveaxis(self._points(own), self.along, -1)
        slack = _STRAIGHTNESS * np.abs(np.diff(values)).min()
        slack += 4 * np.finfo(points.dtype).eps * np.abs(values).max()
        if not (np.abs(points - values[own[self.along]]) <= slack).all():
            raise _curvilinear(self.source)

    def _points(self, window: Window) -> NDArray[Any]:
        """A valid range is often stale, as when longitudes are moved from 0..360 to -180..180."""
        attrs = {k: v for k, v in self.source.attrs.items() if not k.startswith("valid_")}
        return replace(self.source, attrs=attrs).read(window)


class Surroundings:
    """What a file says about the axes of one array.

    Args:
        shape: The array's, less one along the axis on which it is staggered.
        owners: For each axis, a component that is not staggered along it.
        lenient: Pass over coordinates that cannot be used, since the user places the grid.
    """

    def __init__(
        self,
        variables: Mapping[str, Variable],
        shape: Sequence[int],
        owners: Sequence[Variable],
        lenient: bool,
    ) -> None:
        self._shape, self._lenient, self._array = tuple(shape), lenient, owners[0]
        self._dims = [v.dims[axis] if v.dims else "" for axis, v in enumerate(owners)]
        self._loose: dict[str, list[Line]] = {}
        self._bent: list[Variable] = []
        self._tied: dict[int, Line] = {}
        for axis, owner in enumerate(owners):
            scale = variables.get(owner.scales[axis]) if owner.scales else None
            if scale and scale.shape in ((shape[axis],), (shape[axis] + 1,)):
                self._tied[axis] = Line(scale, 0)
        self.hints = [
            (axis in self._tied and role_of(self._tied[axis].source)) or role_of_name(dim)
            for axis, dim in enumerate(self._dims)
        ]
        for letter, variable in self._nearest(variables):
            self._consider(variable, letter)

    def measured(self, letter: str, size: int) -> bool | None:
        """Whether coordinates that are tied to no axis fit one of this length."""
        if letter not in self._loose or letter in self.hints:
            return None
        return bool(self._fitting(letter, size)) or (None if self._lenient else False)

    def line(self, axis: int, letter: str) -> Line | None:
        if tied := self._tied.get(axis):
            return None if self._lenient and self._bent and tied.spans else tied
        size = self._shape[axis]
        if fitting := self._fitting(letter, size):
            if any(not np.array_equal(fitting[0].read(), other.read()) for other in fitting[1:]):
                names = " or ".join(line.source.name for line in fitting)
                return self._refuse(f"its {letter} coordinates could be {names}")
            return fitting[0]
        if letter == "t" or size == 1:
            return None
        if bent := [variable for variable in self._bent if coordinate_letter(variable) == letter]:
            return self._refuse(str(_curvilinear(bent[0])))
        if letter in self._loose:
            label = self._loose[letter][0].source.label
            return self._refuse(f"{label} does not fit the {size} points along {letter}")
        return None

    def _refuse(self, cause: str) -> Line | None:
        if self._lenient:
            return None
        raise InputError(f"{cause}; with --spacing it is taken as a uniform grid")

    def _fitting(self, letter: str, size: int) -> list[Line]:
        """Points are preferred to the edges of cells, and "x" to "x_face"."""
        for length in (size,) if letter == "t" else (size, size + 1):
            lines = [n for n in self._loose.get(letter, ()) if n.source.shape[n.along] == length]
            if lines:
                return [n for n in lines if n.source.leaf.lower() == letter] or lines
        return []

    def _nearest(self, variables: Mapping[str, Variable]) -> list[tuple[str, Variable]]:
        """For each letter, those of the array's group, or else of one above, or else of any."""

        def closeness(variable: Variable) -> int:
            return len(variable.group) if self._array.group.startswith(variable.group) else -1

        found = []
        for letter in "xyzt":
            each = [v for v in variables.values() if coordinate_letter(v) == letter]
            best = max(map(closeness, each), default=0)
            each.sort(key=lambda variable: variable.leaf.lower() != letter)
            found += [(letter, variable) for variable in each if closeness(variable) == best]
        # Alone, an array called z is a quantity, such as the height of the ground.
        meshes = {letter for letter, variable in found if variable.rank > 1}
        return [(letter, v) for letter, v in found if v.rank <= 1 or len(meshes) > 1]

    def _consider(self, variable: Variable, letter: str) -> None:
        long = [axis for axis, size in enumerate(variable.shape) if size != 1]
        if len(long) <= 1:  # perhaps as a row or a column
            line = Line(variable, long[0] if long else 0)
            dim = variable.dims[line.along] if variable.dims else ""
            if not dim or not all(self._dims):
                self._loose.setdefault(letter, []).append(line)
            elif dim in self._dims:
                self._tie(self._dims.index(dim), letter, line)
        elif spans := self._spans(variable):
            changing = [axis for axis in long if _changes_along(variable, axis)]
            if len(changing) == 1:
                self._tie(spans[changing[0]], letter, Line(variable, changing[0], spans))
            elif changing:
                self._bent.append(variable)

    def _tie(self, axis: int, letter: str, line: Line) -> None:
        taken = letter in self.hints and self.hints[axis] != letter
        if axis not in self._tied and self.hints[axis] in ("", letter) and not taken:
            self._tied[axis], self.hints[axis] = line, letter

    def _spans(self, mesh: Variable) -> tuple[int, ...]:
        """Return the array's axes over which a variable of coordinates is laid, if it is."""
        if any(mesh.dims) and all(self._dims):
            shared = set(mesh.dims) <= set(self._dims)
            return tuple(map(self._dims.index, mesh.dims)) if shared else ()
        count = len(mesh.shape)
        starts = range(len(self._shape) - count, -1, -1)
        start = next((n for n in starts if self._shape[n : n + count] == mesh.shape), None)
        return () if start is None else tuple(range(start, start + count))


def _changes_along(mesh: Variable, axis: int) -> bool:
    """Judged by the ends of the edges from one corner; `check_straight` sees the rest."""
    edges = [Line(mesh, each).read() for each in range(len(mesh.shape))]
    runs = [abs(edge[-1] - edge[0]) for edge in edges]
    widest = max(range(len(runs)), key=runs.__getitem__)
    return math.isnan(runs[axis]) or runs[axis] > _STRAIGHTNESS * runs[widest] / len(edges[widest])


def _curvilinear(mesh: Variable) -> InputError:
    return InputError(f"{mesh.name} makes its grid curvilinear, and {GRIDS}")

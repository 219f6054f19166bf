"""The coordinates along one axis of a stored array."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Window
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.arrays.variables import Variable, plain_key
from insitu_tune.meshes.geometry import GRIDS, STRAIGHTNESS, lie_on, narrowest_cell


class CoordinateLine(NamedTuple):
    """The coordinates along one axis, from a variable that is a line or a meshgrid.

    Attributes:
        along: The axis of `source` on which they change.
        spans: If `source` lists them for every point: the array's axis for each of its own.
    """

    source: Variable
    along: int
    spans: tuple[int, ...] = ()

    def read(self) -> NDArray[np.float64]:
        return self._edges(self.along).astype(np.float64).ravel()

    def only_counts(self) -> bool:
        """Whether these are indices, from 0 or 1, and no positions."""
        values = self.read()
        plain = self.source.text("units") in ("", "1") and values[:1].tolist() in ([0], [1])
        return plain and bool((np.diff(values) == 1).all())

    def check_straight(
        self, values: NDArray[np.float64], window: Window, letters: Sequence[str]
    ) -> None:
        """Compare the points in a window of the array with `values`, which `read` gave."""
        own = tuple(window[axis] for axis in self.spans)
        points = np.moveaxis(self._points(own), self.along, -1)
        if not lie_on(points, values[own[self.along]], narrowest_cell(values)):
            raise curvilinear(self.source, letters[self.spans[self.along]] == "z")

    def check_still(self, time_axis: int) -> None:
        """Refuse coordinates that differ between time steps. `time_axis` is the array's."""
        if time_axis in self.spans and (own := self.spans.index(time_axis)) != self.along:
            steps = np.moveaxis(self._edges(own, self.along), self.along, -1)
            line = self.read()
            if np.isfinite(steps).all() and not lie_on(steps, line, narrowest_cell(line)):
                raise InputError(f"its grid moves: {self.source.label} changes with time; {GRIDS}")

    def _edges(self, *axes: int) -> NDArray[Any]:
        shape = [n if axis in axes else 1 for axis, n in enumerate(self.source.shape)]
        check_fits(16 * math.prod(shape), f"the coordinates {self.source.name}")
        return self._points(tuple(slice(0, n) for n in shape))

    def _points(self, window: Window) -> NDArray[Any]:
        """Ignore a valid range: it is often stale, as after a move from 0..360 to -180..180."""
        attrs = {k: v for k, v in self.source.attrs.items() if not plain_key(k).startswith("valid")}
        return replace(self.source, attrs=attrs).read(window)


def changing_axes(mesh: Variable) -> list[int]:
    """Return the axes along which a meshgrid changes, judged by the edges from one corner."""
    edges = [CoordinateLine(mesh, axis).read() for axis in range(len(mesh.shape))]
    runs = [abs(edge[-1] - edge[0]) for edge in edges]
    widest = max(range(len(runs)), key=runs.__getitem__)
    least = STRAIGHTNESS * runs[widest] / len(edges[widest])
    return [axis for axis, run in enumerate(runs) if mesh.shape[axis] > 1 and not run <= least]


def curvilinear(mesh: Variable, vertical: bool = False) -> InputError:
    kind = "curvilinear (terrain-following)" if vertical else "curvilinear"
    return InputError(f"{mesh.name} makes its grid {kind}, and {GRIDS}")

"""How a domain's coordinates are laid out in a picture: which way it is seen, and at what scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.axes import Axis
from insitu_tune.advection.mesh.coordinates import EARTH_RADIUS

_Floats = NDArray[np.float64]

AXIS_NAMES = {
    "cartesian": ("x", "y", "z"),
    "cylindrical": ("R", "φ", "Z"),
    "geographic": ("longitude", "latitude", "z"),
}
# Axes of one letter have like units.
_UNITS = {"cartesian": "mmm", "cylindrical": "mrm", "geographic": "ddm"}
_HIGHEST_STANDARD_PARALLEL = 80.0  # degrees; a map that is true to scale beyond it is a sliver


@dataclass(frozen=True, eq=False)
class View:
    """The two or three directions of a panel.

    Attributes:
        directions: A unit vector for each, in the domain's coordinates.
        through: A point of the plane that is shown; None if all depths are projected on it.
        is_polar: R and φ are shown as a disc, from above.
    """

    labels: Sequence[str]
    directions: _Floats
    through: _Floats | None = None
    is_polar: bool = False

    @property
    def axes(self) -> list[int | None]:
        """The domain's axis that each direction runs along, if there is one."""
        along = [np.flatnonzero(direction).tolist() for direction in self.directions]
        return [axes[0] if len(axes) == 1 and not self.is_polar else None for axes in along]

    @property
    def depth_axis(self) -> int:
        """The axis along which a projection looks."""
        return int(np.abs(self.directions).sum(axis=0).argmin())

    def project(self, positions: _Floats) -> _Floats:
        """Return the places of positions in the panel."""
        if self.is_polar:
            radius, angle = positions[..., 0], positions[..., 1]
            return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)
        return positions @ self.directions.T

    def positions_at(self, places: _Floats, first_angle: float) -> _Floats:
        """Undo `project`, in the view's plane or else at depth 0. φ starts at `first_angle`."""
        if self.is_polar:
            x, y = places[..., 0], places[..., 1]
            angle = first_angle + (np.arctan2(y, x) - first_angle) % math.tau
            places = np.stack([np.hypot(x, y), angle], axis=-1)
        through = np.zeros(3) if self.through is None else self.through
        offset = through - through @ self.directions.T @ self.directions
        return np.asarray(places @ self.directions + offset)


@dataclass(frozen=True, eq=False)
class Space:
    """A domain's kind of coordinates, with its axes and their labels."""

    coordinates: str
    axes: Sequence[Axis]
    names: Sequence[str]

    def views_of(self, positions: _Floats) -> list[View]:
        """Return a flat view if the positions share a coordinate, and else what shows them best."""
        first = positions[0] if len(positions) else np.array([a.bounds[0] for a in self.axes])
        level = np.flatnonzero((positions == first).all(axis=0)).tolist()
        if self.coordinates == "cylindrical" and 0 in level and len(positions):
            level.remove(0)  # a helix is clearer from the side and from above than unrolled
        if level:
            normal = max(level, key=lambda n: (self.axes[n].flat, n))
            return [self.view_along(normal, first)]
        if self.coordinates == "cartesian":
            return [View(self.names, np.eye(3))]
        normals = (1, 2) if self.coordinates == "cylindrical" else (2,)
        return [self.view_along(normal) for normal in normals]

    def view_along(self, axis: int, through: _Floats | None = None, unroll: bool = False) -> View:
        """Look along an axis. Unless `unroll` is set, R and φ make a disc."""
        shown = [n for n in range(3) if n != axis]
        labels = [self.names[n] for n in shown]
        if is_polar := self.coordinates == "cylindrical" and axis == 2 and not unroll:
            labels = [f"{labels[0]} {function} {labels[1]}" for function in ("cos", "sin")]
        return View(labels, np.eye(3)[shown], through, is_polar)

    def view_of_plane(self, point: _Floats, normal: _Floats) -> View:
        """An oblique plane gets a level direction, and the steepest one."""
        if np.count_nonzero(normal) == 1:
            return self.view_along(int(np.flatnonzero(normal)[0]), point)
        normal = normal / np.abs(normal).max()
        level = np.cross((0, 0, 1), normal)
        directions = np.array([level, np.cross(normal, level)])
        directions[0] *= np.sign(level[np.flatnonzero(level)[0]])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return View([self.name_of(direction) for direction in directions], directions, point)

    def name_of(self, direction: _Floats) -> str:
        """Spell a direction as a sum of axes, such as "0.6 x - 0.8 y"."""
        text = ""
        for share, name in zip(direction, self.names, strict=True):
            if share:
                sign = (" - " if share < 0 else " + ") if text else "-" * int(share < 0)
                text += sign + f"{abs(share):.3g} ".removeprefix("1 ") + name
        return text

    def scales(self, view: View, middle: _Floats) -> _Floats | None:
        """Return the length of a unit in each direction, or None if their units are unlike."""
        units = {_UNITS[self.coordinates][n] for n in np.nonzero(view.directions)[1]}
        if len(units) > 1 and not view.is_polar:
            return None
        if units == {"d"}:
            latitude = min(abs(middle[1]), _HIGHEST_STANDARD_PARALLEL)
            return np.array([math.cos(math.radians(latitude)), 1.0])
        return np.ones(len(view.directions))

    def lengths(self, segments: _Floats) -> _Floats:
        """Return the true lengths of short `(n, 2, 3)` segments."""
        steps, middle = segments[:, 1] - segments[:, 0], segments.mean(axis=1)
        if self.coordinates == "cylindrical":
            steps[:, 1] *= middle[:, 0]
        elif self.coordinates == "geographic":
            steps[:, :2] = EARTH_RADIUS * np.radians(steps[:, :2])
            steps[:, 0] *= np.cos(np.radians(middle[:, 1]))
        return np.asarray(np.linalg.norm(steps, axis=1))

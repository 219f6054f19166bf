"""Find the coordinates of a stored array among the other variables of its file."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.coordinate_line import Line, changing_axes, curvilinear
from insitu_tune.files.arrays.roles import coordinate_letter, listed_letter, role_of, role_of_name
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.geometry import GRIDS


class _Mesh(NamedTuple):
    """Coordinates that are given for every point, and not once for each axis.

    Attributes:
        spans: The array's axis for each of its own; empty if it does not fit the array.
        changing: The array's axes along which it changes.
    """

    letter: str
    source: Variable
    spans: tuple[int, ...]
    changing: list[int]

    def along(self, axis: int) -> Line:
        return Line(self.source, self.spans.index(axis), self.spans)


class Surroundings:
    """What a file says about the axes of one array.

    Args:
        shape: The array's, less one along the axis on which it is staggered.
        owners: For each axis, a component that is not staggered along it.
        lenient: Pass over coordinates that cannot be used, since the user places the grid.

    Attributes:
        hints: For each axis, the letter that the file gives it, or "".
        caveats: After `lines`, which coordinates were passed over.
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
        self._meshes: list[_Mesh] = []
        self._tied: dict[int, Line] = {}
        self.caveats: list[str] = []
        for axis, owner in enumerate(owners):
            scale = variables.get(owner.scales[axis]) if owner.scales else None
            if scale and scale.shape in ((shape[axis],), (shape[axis] + 1,)):
                self._tied[axis] = Line(scale, 0)
        self.hints = [
            (axis in self._tied and role_of(self._tied[axis].source))
            or role_of_name(dim)
            or "c" * bool(owner.labels and owner.labels[axis] and len(set(owners)) == 1)
            for axis, (dim, owner) in enumerate(zip(self._dims, owners, strict=True))
        ]
        names = (name for owner in owners for name in owner.text("coordinates").split())
        found = (variables.get(self._array.group + n, variables.get(n.lstrip("/"))) for n in names)
        self._listed = [v for v in dict.fromkeys(found) if v and 0 not in v.shape]
        listed = [(letter, v) for v in self._listed if v.shape and (letter := listed_letter(v))]
        nearest = [pair for pair in self._nearest(variables) if pair[1] not in self._listed]
        several = len({letter for letter, v in listed + nearest if v.rank > 1}) > 1
        for letter, variable in listed + nearest:
            self._consider(variable, letter, several)

    def measured(self, letter: str, size: int) -> bool | None:
        """Whether coordinates that are tied to no axis fit one of this length."""
        if letter not in self._loose or letter in self.hints:
            return None
        return bool(self._fitting(letter, size)) or (None if self._lenient else False)

    def lines(self, letters: Sequence[str]) -> dict[str, Line]:
        """Return the coordinates of the axes that have any, given each axis's letter."""
        lines = {}
        for axis, letter in enumerate(letters):
            if letter not in ("", "c") and (line := self._line(axis, letter)):
                lines[letter] = line
        for mesh in self._meshes:
            if mesh.letter in letters and self._shape[letters.index(mesh.letter)] > 1:
                self._check_mesh(mesh, letters, lines.get(mesh.letter))
        if self._lenient and any(len(mesh.changing) > 1 for mesh in self._meshes):
            lines = {letter: line for letter, line in lines.items() if not line.spans}
        if unknown := [v.name for v in self._listed if v.rank > 1 and not listed_letter(v)]:
            self.caveats.append(f"it lists {', '.join(unknown)} as coordinates, which are not used")
        return lines

    def _line(self, axis: int, letter: str) -> Line | None:
        if tied := self._tied.get(axis):
            return tied
        size = self._shape[axis]
        if fitting := self._fitting(letter, size):
            if all(np.array_equal(fitting[0].read(), other.read()) for other in fitting[1:]):
                return fitting[0]
            names = " or ".join(line.source.name for line in fitting)
            self._refuse(f"its {letter} coordinates could be {names}")
        elif letter != "t" and size > 1 and letter in self._loose:
            label = self._loose[letter][0].source.label
            self._refuse(f"{label} does not fit the {size} points along {letter}")
        return None

    def _check_mesh(self, mesh: _Mesh, letters: Sequence[str], line: Line | None) -> None:
        """Refuse a grid that is not where `line`, the axis's own coordinates, would put it."""
        axis, listed = letters.index(mesh.letter), mesh.source in self._listed
        in_use = line is not None and line.source is mesh.source
        if mesh.letter == "t" or (mesh.letter == "z" and axis not in mesh.changing):
            return  # such as the height of the ground
        if line and not (listed or in_use or (line.only_counts() and self._is_near(mesh.source))):
            return  # such as a mass fraction called Y
        if axis in mesh.spans and "t" in letters:
            mesh.along(axis).check_still(letters.index("t"))
        if in_use or (mesh.spans and not mesh.changing):
            return
        if mesh.letter == "z" and len(mesh.changing) > 1:
            raise InputError(
                f"its levels are not flat, as in a terrain-following grid: {mesh.source.label}; "
                f"{GRIDS}"
            )
        if not mesh.spans:
            if line is None and self._is_near(mesh.source):
                self._refuse(
                    f"{mesh.source.label} does not give one position for each point along "
                    f"{mesh.letter}, as in a grid that moves or is curvilinear; {GRIDS}"
                )
        elif line and self._is_projected(line):
            if not re.search("(^|_)(x|grid_eastward)_", self._array.text("standard_name")):
                self.caveats.append(
                    f"its grid is a map projection, and {self._array.leaf} is taken to point "
                    "along x, not east"
                )
        elif not (line and mesh.changing == [axis] and _are_alike(line, mesh.along(axis))):
            if line:  # which --spacing cannot replace
                raise InputError(
                    f"{mesh.source.name}, and not {line.source.name}, says where its points are, "
                    f"so its grid is rotated or curvilinear; {GRIDS}"
                )
            self._refuse(str(curvilinear(mesh.source)))

    def _is_projected(self, line: Line) -> bool:
        """On a map, the grid is straight. But components towards east and north are turned."""
        names = f"{self._array.text('standard_name')} {self._array.text('long_name')}"
        if re.search("(?i)(?<!grid_)eastward|zonal", f"{names} {self._array.leaf}"):
            return False
        stated = line.source.text("standard_name").startswith(("projection_", "grid_l"))
        return not line.only_counts() and (stated or bool(self._array.text("grid_mapping")))

    def _refuse(self, cause: str) -> None:
        if not self._lenient:
            raise InputError(cause)
        if not self.caveats:
            self.caveats.append(f"--origin and --spacing place its grid, although {cause}")

    def _fitting(self, letter: str, size: int) -> list[Line]:
        """Points are preferred to the edges of cells, and "x" to "x_face"."""
        for length in (size,) if letter == "t" else (size, size + 1):
            lines = [n for n in self._loose.get(letter, ()) if n.source.shape[n.along] == length]
            if lines:
                return [n for n in lines if n.source.leaf.lower() == letter] or lines
        return []

    def _is_near(self, variable: Variable) -> bool:
        return self._array.group.startswith(variable.group)

    def _nearest(self, variables: Mapping[str, Variable]) -> list[tuple[str, Variable]]:
        """For each letter, those of the array's group, or else of one above, or else of any."""

        def closeness(variable: Variable) -> int:
            return len(variable.group) if self._is_near(variable) else -1

        found, letters = [], {v: coordinate_letter(v) for v in variables.values()}
        for letter in "xyzt":
            each = [variable for variable, own in letters.items() if own == letter]
            best = max(map(closeness, each), default=0)
            each.sort(key=lambda variable: variable.leaf.lower() != letter)
            found += [(letter, variable) for variable in each if closeness(variable) == best]
        return found

    def _consider(self, variable: Variable, letter: str, several_meshes: bool) -> None:
        long = [axis for axis, size in enumerate(variable.shape) if size != 1]
        has_names = any(variable.dims) and all(self._dims)
        if len(long) <= 1:  # perhaps as a row or a column
            line = Line(variable, long[0] if long else 0)
            if not (has_names and variable.dims[line.along]):
                self._loose.setdefault(letter, []).append(line)
            elif (dim := variable.dims[line.along]) in self._dims:
                self._tie(self._dims.index(dim), letter, line)
            return
        # Without names of axes, one such array cannot be told from a quantity.
        spans = self._spans(variable) if has_names or several_meshes else ()
        changing = [spans[axis] for axis in changing_axes(variable)] if spans else []
        self._meshes.append(mesh := _Mesh(letter, variable, spans, changing))
        if len(changing) == 1:
            self._tie(changing[0], letter, mesh.along(changing[0]))

    def _tie(self, axis: int, letter: str, line: Line) -> None:
        """True positions take the place of indices."""
        taken = letter in self.hints and self.hints[axis] != letter
        if taken or self.hints[axis] not in ("", letter):
            return
        if tied := self._tied.get(axis):
            meant = line.source in self._listed or not role_of_name(tied.source.leaf)
            if not (meant and tied.only_counts()):
                return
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


def _are_alike(nominal: Line, true: Line) -> bool:
    """Whether two straight lines differ only in their origin, or one is in degrees and one not."""
    first, second = nominal.read(), true.read()
    if len({"deg" in line.source.text("units").lower() for line in (nominal, true)}) > 1:
        return True
    return len(first) == len(second) and nominal.matches(first, second - second[0] + first[0])

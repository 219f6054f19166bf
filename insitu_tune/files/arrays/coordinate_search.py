"""Find the coordinates of a stored array among the other variables of its file."""

from collections.abc import Mapping, Sequence

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays import cf, coordinates
from insitu_tune.files.arrays.axes import coordinate_letter, listed_letter, role_of, role_of_name
from insitu_tune.files.arrays.coordinates import CheckedGrid, CoordinateLine, Meshgrid
from insitu_tune.files.arrays.variables import Variable


class CoordinateSearch:
    """Finds the variables that may hold an array's coordinates, and the axes that they belong to.

    Coordinates are "tied" to an axis by a dimension that they share with the array. "Loose" ones
    can be matched to an axis only by their name and their length.

    Args:
        shape: The array's, less one along the axis on which it is staggered.
        owners: For each axis, a component that is not staggered along it.
        lenient: Pass over coordinates that cannot be used, since the user places the grid.

    Attributes:
        hints: For each axis, the letter that the file gives it, or "".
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
        self._loose: dict[str, list[CoordinateLine]] = {}
        self._meshes: list[Meshgrid] = []
        self._tied: dict[int, CoordinateLine] = {}
        for axis, owner in enumerate(owners):
            scale = variables.get(owner.scales[axis]) if owner.scales else None
            if scale and scale.shape in ((shape[axis],), (shape[axis] + 1,)):
                self._tied[axis] = CoordinateLine(scale, 0)
        self.hints = [self._hint(axis, owners) for axis in range(len(shape))]
        names = (name for owner in owners for name in owner.text("coordinates").split())
        found = (variables.get(self._array.group + n, variables.get(n.lstrip("/"))) for n in names)
        self._listed = [v for v in dict.fromkeys(found) if v and 0 not in v.shape]
        listed = [(letter, v) for v in self._listed if v.shape and (letter := listed_letter(v))]
        nearest = [pair for pair in self._nearest(variables) if pair[1] not in self._listed]
        several = len({letter for letter, v in listed + nearest if v.rank > 1}) > 1
        for letter, variable in listed + nearest:
            self._classify(variable, letter, several)

    def fits(self, letter: str, size: int) -> bool | None:
        """Whether loose coordinates for `letter` fit an axis of `size`; None if there are none."""
        if letter not in self._loose or letter in self.hints:
            return None
        return bool(self._fitting(letter, size)) or (None if self._lenient else False)

    def grid(self, letters: Sequence[str]) -> CheckedGrid:
        """Return the array's coordinates, given each axis's letter."""
        lines = {}
        for axis, letter in enumerate(letters):
            if letter not in ("", "c") and (line := self._line(axis, letter)):
                lines[letter] = line
        long = {letter for letter, size in zip(letters, self._shape, strict=True) if size > 1}
        meshes = [mesh for mesh in self._meshes if mesh.letter in long - {"t"}]
        grid = coordinates.check_grid(self._array, letters, lines, meshes, self._lenient)
        if unknown := [v.name for v in self._listed if v.rank > 1 and not listed_letter(v)]:
            grid.caveats.append(f"it lists {', '.join(unknown)} as coordinates, which are not used")
        return grid

    def _hint(self, axis: int, owners: Sequence[Variable]) -> str:
        scale = self._tied.get(axis)
        if letter := (scale and role_of(scale.source)) or role_of_name(self._dims[axis]):
            return letter
        is_labelled = len(set(owners)) == 1 and self._array.labels and self._array.labels[axis]
        return "c" if is_labelled else ""

    def _line(self, axis: int, letter: str) -> CoordinateLine | None:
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

    def _refuse(self, cause: str) -> None:
        if not self._lenient:
            raise InputError(cause)

    def _fitting(self, letter: str, size: int) -> list[CoordinateLine]:
        """Points are preferred to the edges of cells, and "x" to "x_face"."""
        for length in (size,) if letter == "t" else (size, size + 1):
            lines = [n for n in self._loose.get(letter, ()) if n.source.shape[n.along] == length]
            if lines:
                return [n for n in lines if n.source.leaf.lower() == letter] or lines
        return []

    def _is_near(self, variable: Variable) -> bool:
        return self._array.group.startswith(variable.group)

    def _nearest(self, variables: Mapping[str, Variable]) -> list[tuple[str, Variable]]:
        """Return each letter's coordinates in the array's group, or else above, or else any."""

        def closeness(variable: Variable) -> int:
            return len(variable.group) if self._is_near(variable) else -1

        found, letters = [], {v: coordinate_letter(v) for v in variables.values()}
        for letter in "xyzt":
            each = [variable for variable, own in letters.items() if own == letter]
            best = max(map(closeness, each), default=0)
            each.sort(key=lambda variable: variable.leaf.lower() != letter)
            found += [(letter, variable) for variable in each if closeness(variable) == best]
        return found

    def _classify(self, variable: Variable, letter: str, several_meshes: bool) -> None:
        """File a candidate as a tied line, a loose line or a meshgrid."""
        long = [axis for axis, size in enumerate(variable.shape) if size != 1]
        has_names, listed = any(variable.dims) and all(self._dims), variable in self._listed
        if len(long) <= 1:  # perhaps as a row or a column
            line = CoordinateLine(variable, long[0] if long else 0)
            if not (has_names and variable.dims[line.along]):
                self._loose.setdefault(letter, []).append(line)
            elif (dim := variable.dims[line.along]) in self._dims:
                axis = self._dims.index(dim)
                self._tie(axis, letter, line)
                if listed and len(variable.shape) == 1 and letter in "xy":
                    self._meshes.append(Meshgrid(letter, variable, (axis,), [axis], listed))
            return
        # Without names of axes, one such array cannot be told from a quantity.
        spans = self._spans(variable) if has_names or several_meshes else ()
        changing = [spans[axis] for axis in coordinates.changing_axes(variable)] if spans else []
        mesh = Meshgrid(letter, variable, spans, changing, listed)
        in_space = [axis for axis in changing if self.hints[axis] != "t"]
        if len(in_space) == 1:
            self._tie(in_space[0], letter, mesh.along(in_space[0]))
        if listed or spans or self._is_near(variable):
            self._meshes.append(mesh)

    def _tie(self, axis: int, letter: str, line: CoordinateLine) -> None:
        taken = letter in self.hints and self.hints[axis] != letter
        if taken or self.hints[axis] not in ("", letter):
            return
        if axis not in self._tied or self._is_better(line, self._tied[axis]):
            self._tied[axis], self.hints[axis] = line, letter

    def _is_better(self, line: CoordinateLine, nominal: CoordinateLine) -> bool:
        """Positions are better than indices, and listed lengths than numbers without units."""
        if line.source not in self._listed:
            return not role_of_name(nominal.source.leaf) and nominal.only_counts()
        is_bare = not nominal.source.text("units")
        return nominal.only_counts() or (
            is_bare and cf.is_kind(line.source.text("units"), "[length]")
        )

    def _spans(self, mesh: Variable) -> tuple[int, ...]:
        """Return the array's axes over which a variable of coordinates is laid, if it is."""
        if any(mesh.dims) and all(self._dims):
            shared = set(mesh.dims) <= set(self._dims)
            return tuple(map(self._dims.index, mesh.dims)) if shared else ()
        count = len(mesh.shape)
        starts = range(len(self._shape) - count, -1, -1)
        start = next((n for n in starts if self._shape[n : n + count] == mesh.shape), None)
        return () if start is None else tuple(range(start, start + count))

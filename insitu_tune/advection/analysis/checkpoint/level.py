"""A time level as tables, which become a `Domain` again once the restarted job has its mesh.

A grid, refined or not, is stored as its blocks, and set up from them again. A mesh that lists its
cells is stored as its points' values alone, which go onto the new job's cells.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from insitu_tune.advection.analysis.checkpoint.folder import Checkpoint, Facts, Table, Tables
from insitu_tune.advection.backend.device_array import unbroadcast
from insitu_tune.advection.mesh.axes import AXES, Axis, shown_point
from insitu_tune.advection.mesh.block import Block
from insitu_tune.advection.mesh.cell_layout import CellLayout, ValuesOnPoints, as_array
from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.advection.mesh.cells.recut import Census, PointValues, values_on
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.refined_layout import RefinedValues
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.communicators import private_comms
from insitu_tune.core.errors import InputError


class StoredLevel:
    """A time level from a checkpoint. It has the attributes of a `Domain` that results need."""

    def __init__(self, checkpoint: Checkpoint, facts: Facts, comm: Intracomm) -> None:
        private = private_comms(comm)
        self.comm, self.channel, self.node_size = comm, private.comm, private.node.size
        self.axes = [Axis(**axis | {"coords": np.array(axis["coords"])}) for axis in facts["axes"]]
        self.path: Path = checkpoint.path
        self.facts, self.tables = facts, checkpoint.tables[facts["tables"]]
        self.coordinates: str = facts["coordinates"]
        self.scalars = {n: StoredLevel(checkpoint, f, comm) for n, f in facts["scalars"].items()}

    def has_grid_of(self, other: Domain) -> bool:
        """As for a `Domain`."""
        census, layout = self.facts["census"], other.layout
        if not isinstance(layout, CellLayout):
            return not census and all(map(Axis.matches, self.axes, other.axes))
        has_periods = [*layout.periods] == self.facts["periods"]
        return bool(census) and has_periods and layout.census.matches(Census(*census))

    def domain_of(self, blocks: Domain | Iterable[AnyBlock]) -> Domain:
        """Return another level's domain, which by default has this one's ranks and coordinates."""
        return blocks if isinstance(blocks, Domain) else self._domain(blocks, None, True)

    def restored(self, like: Domain) -> Domain:
        """Return this level as a `Domain`. Raise if `like` is on another mesh. Collective."""
        if like.channel != self.channel:
            raise InputError("the tracers were loaded on another communicator than the domain's")
        try:
            return self._on(like)
        except InputError as error:
            raise type(error)(f"the checkpoint {self.path} is of another mesh: {error}") from error

    def _on(self, like: Domain) -> Domain:
        if like.coordinates != self.coordinates:
            raise InputError(f"it is {self.coordinates}, and this job's is {like.coordinates}")
        if not self.has_grid_of(like):
            now = _described(level_facts(like))
            raise InputError(f"it has {_described(self.facts)}, and this job has {now}")
        if missing := [name for name in self.scalars if name not in like.scalars]:
            raise InputError(f"it has the scalar {missing[0]!r}, and this job has not")
        if self.facts["census"]:
            level = self._on_cells(like)
        else:
            level = self._domain(map(_block, self.tables), like.spare_memory, check_overlap=False)
        for name, scalar in self.scalars.items():
            if scalar.facts["census"]:
                level.scalars[name] = scalar._on(like.scalars[name])
            else:
                level.add_scalar(name, map(_block, scalar.tables))
        return level

    def _on_cells(self, like: Domain) -> Domain:
        with together(self.channel):
            known = PointValues.joined([PointValues(**table) for table in self.tables])
        values = ValuesOnPoints(values_on(self.channel, like.mesh, known))
        return like.keeping(()).with_values(like.layout, values)

    def _domain(self, blocks: Any, spare_memory: float | None, check_overlap: bool) -> Domain:
        return Domain(
            blocks,
            comm=self.comm,
            period=self.facts["periods"],
            check_overlap=check_overlap,
            spare_memory=spare_memory,
            coordinates=self.coordinates,
        )


def level_facts(level: Domain | StoredLevel, kind: str = "level") -> Facts:
    """Return a level's part of the manifest. Its scalars' tables add a number to `kind`."""
    if isinstance(level, StoredLevel):
        return level.facts
    scalars = enumerate(level.scalars.items())
    return {
        "tables": kind,
        "coordinates": level.coordinates,
        "periods": [*level.layout.periods],
        "axes": [vars(axis) | {"coords": axis.coords.tolist()} for axis in level.axes],
        "census": level.layout.census if isinstance(level.layout, CellLayout) else None,
        "scalars": {name: level_facts(each, f"{kind} {n}") for n, (name, each) in scalars},
    }


def level_tables(
    level: Domain | StoredLevel, kind: str = "level", is_scalar: bool = False
) -> Tables:
    """Yield this rank's tables, with no communication. A `Domain` must be a copy."""
    if isinstance(level, StoredLevel):
        yield from ((kind, table) for table in level.tables)
    elif level.kind == "cells":
        yield kind, PointValues.of(level.mesh, as_array(level.fields))._asdict()
    else:
        yield from ((kind, table) for table in _block_tables(level, is_scalar))
    for number, name in enumerate(level.scalars):
        yield from level_tables(level.scalars[name], f"{kind} {number}", is_scalar=True)


def _block_tables(level: Domain, is_scalar: bool) -> Iterator[Table]:
    """Yield a table for each of this rank's blocks of a grid, refined or not."""
    layout: Any = level.layout
    slots = dict.fromkeys(layout.form.levels, iter(level.fields))
    if isinstance(level.values, RefinedValues):
        fields = (iter(each.fields) for each in level.values.of_levels)
        slots = dict(zip(layout.numbers, fields, strict=True))
    for block, number in enumerate(layout.form.levels):
        spans = layout.form.spans[3 * block : 3 * block + 3]
        shape = [span.points for span in spans]
        window = tuple(map(slice, shape))  # a flat axis is stored twice
        components = [component[window] for component in next(slots[number])]
        table = {"shape": np.array(shape), "level": np.array(number)}
        kept = [components[level.long_axis]] if is_scalar else components
        for name, component in zip("uvw", kept, strict=False):
            table[name] = unbroadcast(component)
        if all(span.listing for span in spans):
            table |= {name: span.coords() for name, span in zip(AXES, spans, strict=True)}
        else:
            table["origin"], table["spacing"] = np.transpose([span[1:3] for span in spans])
        yield table


def _block(table: Any) -> Block:
    velocity = tuple(np.broadcast_to(table.get(name, table["u"]), table["shape"]) for name in "uvw")
    coords = None if "origin" in table else [table[name] for name in AXES]
    frame = table.get("origin"), table.get("spacing")
    return Block(velocity, *frame, coords=coords, level=int(table["level"]))


def _described(facts: Facts) -> str:
    """Describe a level's mesh, for a message."""
    ends = [
        [axis["coords"][end] if axis["plane"] is None else axis["plane"] for axis in facts["axes"]]
        for end in (0, -1)
    ]
    low, high = map(shown_point, ends)
    if facts["census"]:
        cells = f"{sum(facts['census'][0]):,} cells"
    else:
        counts = "x".join(str(len(axis["coords"]) - 1) for axis in facts["axes"])
        cells = f"a grid of {counts} cells"
    periods = f" with the periods {facts['periods']}" * any(facts["periods"])
    return f"{cells} from {low} to {high}{periods}"

"""What `balance` does differently on a grid, and on a mesh that lists its cells."""

from collections.abc import Sequence
from typing import Any

from insitu_tune.advection.backend.jit import EntryPoint
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.parallel.balance import cell_windows, pilot, router
from insitu_tune.advection.parallel.balance.copies import PACKERS, Copies
from insitu_tune.advection.parallel.balance.copy_layout import CopyLayout
from insitu_tune.advection.parallel.balance.plan import Costs, Plan
from insitu_tune.advection.parallel.balance.windows import Cut, Integers
from insitu_tune.core.collective import together


class GridSharing:
    """Balance on a grid, refined or not. `cut`, `copy_layout` and `copies` are collective."""

    costs = Costs()

    def __init__(self, levels: Sequence[Domain]) -> None:
        self._domain, self._levels = levels[0], len(levels)

    def entry_points(self) -> list[EntryPoint]:
        kind = type(self._domain.mesh)
        return [pilot.row_locator(kind), router.rank_finder(kind), *PACKERS.values()]

    def cut(self, item_size: int, whole_blocks: bool) -> Cut:
        mesh, point_bytes = self._domain.mesh, 3 * item_size * self._levels
        scales = getattr(mesh, "scales", None)
        return Cut.of(mesh.boxes, self._domain.axes, point_bytes, whole_blocks, scales)

    def locate(self, points: Any, rows: Integers) -> None:
        """Fill in the cells of a pilot's rows, and correct their ranks."""
        pilot.row_locator(type(self._domain.mesh))(self._domain.mesh, points, rows)

    def copy_layout(self, plan: Plan, cut: Any, memory: float) -> Any:
        with together(comm := self._domain.channel):
            return CopyLayout(self._domain.mesh, plan, cut, comm.rank)

    def router(self, layout: Any) -> router.Router:
        return router.Router(self._domain.channel, self._domain.mesh, layout.plan, layout.windows)

    def copies(self, until: StoredFields | None, layout: Any, item_size: int) -> Any:
        return Copies(self._domain, until, layout, item_size)


class CellSharing(GridSharing):
    """Balance on a curvilinear or unstructured mesh."""

    costs = Costs(step=120e-9, byte=3e-9)  # the copies' search must be set up too

    def entry_points(self) -> list[EntryPoint]:
        return [cell_windows.find_holders]

    def cut(self, item_size: int, whole_blocks: bool) -> Cut:
        return cell_windows.CellCut.of_levels(self._domain, self._levels)

    def locate(self, points: Any, rows: Integers) -> None:
        rows[:, pilot.CELL :] = cell_windows.on_lattice(self._domain.mesh, points)

    def copy_layout(self, plan: Plan, cut: Any, memory: float) -> Any:
        return cell_windows.CellCopyLayout(self._domain, plan, cut, memory)

    def router(self, layout: Any) -> router.Router:
        return cell_windows.CellRouter(self._domain.channel, self._domain.mesh, layout.plan)

    def copies(self, until: StoredFields | None, layout: Any, item_size: int) -> Any:
        return cell_windows.CellCopies(self._domain, until, layout)


def sharing_on(levels: Sequence[Domain]) -> GridSharing:
    return CellSharing(levels) if levels[0].kind == "cells" else GridSharing(levels)

"""One rank's conversion of its parts, and what the ranks must agree on for their blocks to join."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from insitu_tune.advection import Block
from insitu_tune.advection.mesh.block_table import (
    BlockTable,
    KnownBlocks,
    Signature,
    block_signature,
)
from insitu_tune.advection.mesh.cells.blocks import AnyBlock, CellBlock
from insitu_tune.advection.mesh.scalars import scalar_blocks
from insitu_tune.core.errors import InputError, describe
from insitu_tune.meshes.blueprint.domain import blueprint_mesh, blueprint_signature
from insitu_tune.meshes.blueprint.nesting import blueprint_level
from insitu_tune.meshes.ghosts import GHOST_FIELDS
from insitu_tune.meshes.host_domain import HostDomain
from insitu_tune.meshes.parts import (
    SkippedPart,
    described,
    dimensions_of,
    may_be_boundary,
    parts_of,
    passed_over,
)
from insitu_tune.meshes.vtk_mesh import VtkLeaf, vtk_mesh, vtk_signature

_MALFORMED = ArithmeticError, AttributeError, LookupError, TypeError, ValueError
_LEAST_RATIO = 1.2  # between the cell sizes of two levels


class MeshFindings(NamedTuple):
    """What one rank's parts are like, as far as that affects how the other ranks convert theirs.

    Attributes:
        has_grids: Some part became a plain `Block`.
        has_cells: Some part became a curvilinear or unstructured block.
        cell_sizes: Of the refined domains that do not state their level, descending.
        warning: Says that some domain is taken only in part.
        has_volume: Some part has three dimensions.
        has_surface: A surface was taken as the mesh. Another rank's volume would overrule that.
    """

    has_grids: bool = False
    has_cells: bool = False
    cell_sizes: tuple[float, ...] = ()
    warning: str | None = None
    has_volume: bool = False
    has_surface: bool = False

    @property
    def concern_others(self) -> bool:
        return bool(self.has_cells or self.has_surface or self.cell_sizes or self.warning)


class Demands(NamedTuple):
    """How every rank must convert its parts, given all of their `MeshFindings`.

    Attributes:
        as_cells: Give even rectilinear grids as `CurvilinearBlock`s, to join those that are not.
        cell_sizes: Those of level 1, level 2 and so on.
        no_surfaces: Pass over surfaces, as the boundaries of another rank's volume.
    """

    as_cells: bool = False
    cell_sizes: tuple[float, ...] = ()
    no_surfaces: bool = False

    @classmethod
    def of(cls, findings: Sequence[MeshFindings]) -> "Demands":
        no_surfaces = any(f.has_volume for f in findings) and any(f.has_surface for f in findings)
        has_cells = any(f.has_cells and not (no_surfaces and f.has_surface) for f in findings)
        sizes = _distinct(size for each in findings for size in each.cell_sizes)
        return cls(has_cells and any(f.has_grids for f in findings), sizes, no_surfaces)


NO_DEMANDS = Demands()


class MeshConverter:
    """Converts the parts of one rank's mesh. It does no communication.

    Attributes:
        findings: Of the parts that have been converted.
        other: Of the parts that have been passed over, one with the most dimensions.
    """

    def __init__(
        self, mesh: Any, field: str | None, ghost_field: str | None, demands: Demands
    ) -> None:
        self._parts, self._field, self._demands = list(parts_of(mesh)), field, demands
        self._ghost_field = ghost_field
        self._ghost_fields = (ghost_field,) if ghost_field else GHOST_FIELDS
        self.findings = MeshFindings()
        self.other: SkippedPart | None = None

    def scalar_blocks(self, name: str) -> list[AnyBlock]:
        """Return the blocks with a scalar for each component, as `Domain.add_scalar` takes them."""
        blocks = (self._block(number, name) for number in range(len(self._parts)))
        return list(filter(None, blocks))

    def blocks(self) -> list[AnyBlock]:
        return list(filter(None, map(self._block, range(len(self._parts)))))

    def table(self, known: KnownBlocks) -> BlockTable:
        """Return the blocks, converting in full only the parts whose like is not `known`."""
        table, has_known = BlockTable(known), False
        known.trim(len(self._parts))
        for number, part in enumerate(self._parts):
            if table.add_known(signature := self._signature(part)):
                has_known = True
            elif block := self._block(number):
                table.add(block, signature if type(block) is Block else None)
        if has_known:
            has_volume = self.findings.has_volume or min(s.points for s in table.spans[:3]) > 1
            self.findings = self.findings._replace(has_grids=True, has_volume=has_volume)
        return table

    def _signature(self, part: Any) -> Signature | None:
        if isinstance(part, AnyBlock):
            return block_signature(part) if type(part) is Block else None
        if self._demands.as_cells:
            return None
        try:
            sign = blueprint_signature if isinstance(part, dict) else vtk_signature
            return sign(part, self._field, self._ghost_fields)
        except (*_MALFORMED, BufferError):  # the full conversion says what is wrong
            return None

    def _block(self, number: int, scalar: str | None = None) -> AnyBlock | None:
        """Return None for a part that is passed over, or is all ghosts."""
        part = self._parts[number]
        if scalar is not None and isinstance(part, AnyBlock):
            with self._naming(number):
                return next(iter(scalar_blocks([part], scalar)), None)
        block = part if isinstance(part, AnyBlock) else self._converted(number, part, scalar)
        if isinstance(block, CellBlock):
            self.findings = self.findings._replace(has_cells=True)
        elif type(block) is Block and not self.findings.has_grids:
            self.findings = self.findings._replace(has_grids=True)
        return block

    def _converted(
        self, number: int, part: dict[str, Any] | VtkLeaf, scalar: str | None
    ) -> AnyBlock | None:
        with self._naming(number):
            other = passed_over(part, self._field)
            is_flat = may_be_boundary(part)
        if not other and is_flat and (self._demands.no_surfaces or self._has_volume):
            other = described(part)
        if other:
            self.other = max(other, self.other or other)
            return None
        domain = self._domain(number, scalar)
        if is_flat:
            self.findings = self.findings._replace(has_surface=True)
        elif not (self.findings.has_volume or domain.is_flat_grid):
            self.findings = self.findings._replace(has_volume=True)
        if domain.warning:
            self.findings = self.findings._replace(warning=domain.warning)
        if domain.level is None:
            self.findings = self.findings._replace(cell_sizes=self._cell_sizes)
            size = _LEAST_RATIO * domain.cell_size()
            domain = domain._replace(level=1 + sum(each > size for each in self._cell_sizes))
        with self._naming(number):
            return domain.cell_block() if self._demands.as_cells else domain.block()

    def _domain(self, number: int, scalar: str | None = None) -> HostDomain:
        part: Any = self._parts[number]
        with self._naming(number):
            read = blueprint_mesh if isinstance(part, dict) else vtk_mesh
            domain = read(part, self._field, self._ghost_fields, scalar)
            if self._ghost_field and not domain.mesh.ghosts:
                raise InputError(f"there is no ghost field {self._ghost_field!r}")
        return domain

    @cached_property
    def _has_volume(self) -> bool:
        for number, part in enumerate(self._parts):
            with self._naming(number):
                if dimensions_of(part) == 3:
                    return True
        return False

    @cached_property
    def _cell_sizes(self) -> tuple[float, ...]:
        sizes = list(self._demands.cell_sizes)
        for number, part in enumerate(self._parts):
            with self._naming(number):
                lacks_level = isinstance(part, dict) and blueprint_level(part) is None
            if lacks_level and (domain := self._domain(number)).level is None:
                sizes.append(domain.cell_size())
        return _distinct(sizes)

    @contextmanager
    def _naming(self, number: int) -> Iterator[None]:
        try:
            yield
        except _MALFORMED as error:
            is_ours = isinstance(error, InputError)
            cause = str(error) if is_ours else f"it is malformed ({describe(error)})"
            which = f"domain {number} of the mesh" if len(self._parts) > 1 else "the mesh"
            raise InputError(f"cannot take {which}: {cause}") from error


def _distinct(sizes: Iterable[float]) -> tuple[float, ...]:
    kept: list[float] = []
    for size in sorted(sizes, reverse=True):
        if not kept or kept[-1] > _LEAST_RATIO * size:
            kept.append(size)
    return tuple(kept)

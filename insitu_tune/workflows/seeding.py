"""Where a whole run's particles start: checked before the field is read, and made after."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from insitu_tune.advection import FtleLattice
from insitu_tune.advection.mesh.coordinates import NAMES
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.workload import as_seeding
from insitu_tune.files import read_seeds
from insitu_tune.files.loading import LoadedField

_CHOICE = "give either --particles (a count) or --seeds (points or a file)"


class Seeding:
    """The seed arguments of `run_advection`, checked. The constructor is collective.

    Args:
        is_needed: Whether seeds must be given. If not, the field may have its own.

    Attributes:
        label: The seeding, as for a `Workload`.
    """

    def __init__(
        self,
        comm: Intracomm,
        particles: int | None,
        seeding: str,
        seeds: Any,
        columns: Any,
        is_needed: bool = True,
    ) -> None:
        self.files = [Path(seeds)] if isinstance(seeds, str | os.PathLike) else []
        self._seeds, self._columns, self._read_as = None if self.files else seeds, columns, ""
        given = (particles is not None) + (seeds is not None)
        with together(comm):
            self.label = as_seeding(seeding)
            if comm.rank == 0 and (given > 1 or (is_needed and not given)):
                raise InputError(_CHOICE)
            if comm.rank == 0 and columns is not None and not self.files:
                raise InputError("--columns is for a file of --seeds")
            if comm.rank == 0 and self.files:
                self._read_in_any_coordinates()
        self._count, self._is_given = comm.bcast((particles, given > 0))

    def seeds_in(self, field: LoadedField) -> Any:
        """Return the seeds for this field. Collective."""
        if self._count is not None:
            return field.seeds(self._count, self.label)
        with together(field.domain.channel):
            if not self._is_given and field.default_seeds is None:
                raise InputError(_CHOICE)
            readings = {self._read_as, field.domain.coordinates}
            if self._read_as and len(readings) > 1 and "cylindrical" in readings:  # others agree
                self._read(field.domain.coordinates)
        return self._seeds if self._is_given else field.default_seeds

    def _read_in_any_coordinates(self) -> None:
        """Refuse a bad seed file early, though the field's coordinates are not known yet."""
        try:
            self._read(NAMES[0])
        except InputError:
            for coordinates in NAMES[1:]:
                with suppress(InputError):
                    return self._read(coordinates)
            raise

    def _read(self, coordinates: str) -> None:
        self._seeds = read_seeds(self.files[0], columns=self._columns, coordinates=coordinates)
        self._read_as = coordinates


class LatticeSeeding:
    """The lattice arguments of `run_ftle`, with the interface of `Seeding`."""

    files: Sequence[Path] = ()

    def __init__(
        self, shape: Sequence[int] | None, low: ArrayLike | None, high: ArrayLike | None
    ) -> None:
        self._lattice = shape, low, high
        self.label = "whole" if low is None and high is None else "region"

    def seeds_in(self, field: LoadedField) -> FtleLattice:
        return FtleLattice(field.domain, *self._lattice)

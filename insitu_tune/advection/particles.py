"""`Particles`: where particles ended, and why. Also what particles cost in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.records import (
    FINISHED,
    ROUND_RECORDS,
    WHOLE_STEP,
    Records,
    status_names,
    step_fractions,
)
from insitu_tune.core.collective import Intracomm
from insitu_tune.core.memory import check_all_fit

BYTES_A_PARTICLE = 110  # during a call, at the least
BYTES_A_SEED = 32
BYTES_A_POINT = 32  # of a finished path
_COLUMNS = {name: FINISHED[name] for name in ("id", "position", "steps", "status", "part")}


@dataclass(frozen=True, eq=False)
class Particles:
    """Particles at the end of their paths.

    Attributes:
        ids: The ids of their seeds.
        positions: `(n, 3)`; unwrapped on periodic axes.
        steps: The whole steps that each took.
        status_codes: `status` as one byte each, in the order of its list there.
        parts: The part of the next step in which each ended. See `step_fractions`.
        samples: The sampled scalars there, by name; NaN outside the mesh.
    """

    ids: NDArray[np.int64]
    positions: NDArray[np.float64]
    steps: NDArray[np.int64]
    status_codes: NDArray[np.uint8]
    parts: NDArray[np.uint16] = field(default=None, repr=False)  # type: ignore[arg-type]
    samples: dict[str, NDArray[np.float64]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.parts is None:
            object.__setattr__(self, "parts", np.full(len(self.ids), WHOLE_STEP, np.uint16))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def status(self) -> NDArray[np.str_]:
        """Why each ended: "done", "left_domain", "stalled", "invalid", "outside" or "stopped"."""
        return status_names(self.status_codes)

    @property
    def step_fractions(self) -> NDArray[np.float64]:
        """How much of a further step each took. It is 0 unless `courant` or a stop split it."""
        return step_fractions(self.parts)

    def take(self, which: NDArray[Any]) -> Self:
        """Return the particles that a mask or a list of rows picks."""
        return self.with_columns([column[which] for column in self.columns()])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part.columns() for part in parts), strict=True)
        return parts[0].with_columns([*map(np.concatenate, columns)])

    def pages(self) -> Iterator[Records]:
        """Yield the particles as `FINISHED` records, which `collect` takes."""
        for first in range(0, len(self), ROUND_RECORDS):
            page = np.empty(min(ROUND_RECORDS, len(self) - first), FINISHED)
            for name, column in zip(_COLUMNS, self.columns(), strict=False):
                page[name] = column[first : first + ROUND_RECORDS]
            yield page

    def columns(self) -> list[NDArray[Any]]:
        """Return every array, the samples last."""
        own = self.ids, self.positions, self.steps, self.status_codes, self.parts
        return [*own, *self.samples.values()]

    def with_columns(self, columns: Sequence[NDArray[Any]]) -> Self:
        """Return other particles, with samples of the same names, from their `columns`."""
        ids, positions, steps, status, parts, *samples = columns
        named = dict(zip(self.samples, samples, strict=True))
        return type(self)(ids, positions, steps, status, parts, named)

    @classmethod
    def collect(cls, pages: list[Records]) -> Self:
        """Build from pages of finished records, emptying the list as it goes."""
        end = sum(map(len, pages))
        columns = {name: np.empty(end, kind) for name, kind in _COLUMNS.items()}
        while pages:
            page = pages.pop()
            for name, column in columns.items():
                column[end - len(page) : end] = page[name]
            end -= len(page)
        return cls(*columns.values())  # type: ignore[arg-type]


def check_particles_fit(
    comm: Intracomm, particles: int, bytes_each: int = BYTES_A_PARTICLE + BYTES_A_SEED
) -> None:
    """Refuse a job's particles if even an equal share would not fit on a node. Collective."""
    check_all_fit(comm, particles * bytes_each // comm.size, f"{particles:,} particles")

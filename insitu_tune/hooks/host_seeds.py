"""Seeds that the host hands over in memory, each rank its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from insitu_tune.advection import Seeds
from insitu_tune.advection.analysis.checkpoint.folder import Table, Tables
from insitu_tune.advection.seeds import checked_ids
from insitu_tune.core.collective import Intracomm, differ, extremes, greatest, together
from insitu_tune.core.errors import InputError
from insitu_tune.hooks.options import as_points


class HostSeeds(NamedTuple):
    """This rank's seeds, and the corners of the box round all ranks' finite ones."""

    own: Seeds
    corners: NDArray[np.float64]


def seed_tables(seeds: HostSeeds | None) -> Tables:
    """Yield this rank's seeds for a checkpoint, if it has any."""
    if seeds and len(seeds.own.positions):
        yield "seeds", {name: v for name, v in vars(seeds.own).items() if v is not None}


def restored_seeds(comm: Intracomm, tables: Sequence[Table]) -> HostSeeds:
    """Return a checkpoint's seeds. Tables come in rank order, so default ids stay. Collective."""
    with together(comm):
        own = (
            {name: np.concatenate([t[name] for t in tables]) for name in tables[0]}
            if tables
            else {}
        )
    return checked_own_seeds(comm, own.get("positions", []), own.get("ids"))


def checked_own_seeds(comm: Intracomm, positions: ArrayLike, ids: ArrayLike | None) -> HostSeeds:
    """Check and copy each rank's seeds. Collective."""
    box = np.full((2, 3), -np.inf)
    with together(comm):
        points = as_points(positions, "seeds") if np.size(positions) else np.empty((0, 3))
        numbers = None if ids is None else checked_ids(ids, len(points)).copy()
        finite = points[np.isfinite(points).all(axis=1)]
        box[:, : points.shape[1]] = [side.max(0, initial=-np.inf) for side in (-finite, finite)]
    if differ(*extremes(comm, ids is not None if len(points) else None)):
        raise InputError("some ranks gave their seeds ids and others did not")
    corners = greatest(comm, box) * [[-1], [1]]
    return HostSeeds(Seeds.local(points, numbers), corners[:, np.isfinite(corners[0])])

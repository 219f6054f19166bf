"""The seeds that the hook's options ask for, and the workload that they make."""

import math
from typing import Any, NamedTuple

import numpy as np

from insitu_tune.advection import Domain, FtleLattice, Seeds
from insitu_tune.core.workload import Workload
from insitu_tune.hooks.options import Options


class Seeding(NamedTuple):
    seeds: Any
    workload: Workload
    lattice: FtleLattice | None


def seed(options: Options, domain: Domain) -> Seeding:
    """Collective."""
    seeds: Any = options.seeds
    corners: Any = () if options.region is None else options.region
    count, seeding, lattice = options.particles or 0, options.seeding or "whole", None
    if options.compute == "ftle":
        lattice = FtleLattice(domain, options.lattice, *corners)
        seeds, count = lattice.seeds, math.prod(lattice.shape)
    elif options.particles is not None:
        seeds = (Seeds.whole if seeding == "whole" else Seeds.region)(domain, count, *corners)
    elif seeds is not None:  # on rank 0, whose workload counts
        count, seeding = len(seeds), options.seeding or _spread(seeds, domain)
    imbalance = seeds.imbalance(domain) if isinstance(seeds, Seeds) else None
    name = options.name or (None if options.compute == "ends" else options.compute)
    described = count, options.steps or 0, seeding, options.field
    return Seeding(seeds, Workload(*described, name=name, imbalance=imbalance), lattice)


def _spread(seeds: Any, domain: Domain) -> str:
    """Seeds are in a region if they span less than half of the domain along some axis."""
    low, high = domain.bounds
    finite = seeds[np.isfinite(seeds).all(axis=1)]
    spans = np.ptp(finite, axis=0) if len(finite) else np.zeros(1)
    return "region" if (spans < (high - low)[: len(spans)] / 2).any() else "whole"

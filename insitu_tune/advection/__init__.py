"""Parallelize-over-data (POD) particle advection, with settings that can be tuned.

Start at `advect.py`. docs/development.md follows one particle through the files.
"""

from insitu_tune.core.imports import needs_extra

with needs_extra("advect", "the advection engine"):
    import numba  # noqa: F401

from insitu_tune.advection.advect import advect, ftle
from insitu_tune.advection.analysis.ftle import Ftle, FtleGrid, FtleLattice
from insitu_tune.advection.analysis.poincare import Crossings, PoincareSection
from insitu_tune.advection.analysis.sampling import sample_at
from insitu_tune.advection.integrate.stops import Plane, Threshold
from insitu_tune.advection.mesh.block import Block
from insitu_tune.advection.mesh.cells.blocks import CellList, CurvilinearBlock, UnstructuredBlock
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.parallel.pod import Counters
from insitu_tune.advection.particles import Particles
from insitu_tune.advection.paths import Paths
from insitu_tune.advection.results import Result
from insitu_tune.advection.sections import poincare
from insitu_tune.advection.seeds import Seeds
from insitu_tune.advection.tracers import Tracers

__all__ = [
    "Block",
    "CellList",
    "Counters",
    "Crossings",
    "CurvilinearBlock",
    "Domain",
    "Ftle",
    "FtleGrid",
    "FtleLattice",
    "Particles",
    "Paths",
    "Plane",
    "PoincareSection",
    "Result",
    "Seeds",
    "Threshold",
    "Tracers",
    "UnstructuredBlock",
    "advect",
    "ftle",
    "poincare",
    "sample_at",
]

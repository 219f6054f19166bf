"""The part of a result that is written or drawn: whole on rank 0, or each rank's own."""

from insitu_tune.advection import (
    Crossings,
    Ftle,
    FtleGrid,
    Particles,
    Paths,
    PoincareSection,
    Result,
)

AnyResult = Result | Ftle | PoincareSection
Points = Particles | Paths | Crossings
Part = Points | FtleGrid


def advection_of(result: AnyResult) -> Result:
    """Return the advection that a result was computed from."""
    if isinstance(result, PoincareSection):
        return result.lines
    return result.advection if isinstance(result, Ftle) else result


def gathered(result: AnyResult, most_paths: int | None = None) -> Part | None:
    """Return on rank 0 the FTLE, crossings or paths, or else the end points. Collective."""
    if isinstance(result, Result) and result.paths is not None:
        return result.gather_paths(most_paths)
    return result.gather()


def own_part(result: Result | PoincareSection) -> Points:
    if isinstance(result, Result) and result.paths is not None:
        return result.paths
    return result.local


def sample_names(result: AnyResult) -> list[str]:
    return [] if isinstance(result, Ftle) else list(own_part(result).samples)

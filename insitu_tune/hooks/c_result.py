"""A rank's part of a result, as the `insitu_tune_result` that a C or Fortran host reads."""

import ctypes
from ctypes import c_double, c_int64, c_void_p
from typing import Any, Self

import numpy as np

from insitu_tune.advection import Crossings, Ftle, FtleGrid, Particles, Paths, PoincareSection
from insitu_tune.files.output.parts import AnyResult


class CResult(ctypes.Structure):
    """The struct of adaptors/c/insitu_tune/hook.h. It keeps alive the arrays that it points to."""

    _fields_ = (
        ("count", c_int64),
        *((name, c_void_p) for name in ("ids", "positions", "steps", "status")),
        ("path_count", c_int64),
        *(
            (f"path_{name}", c_void_p)
            for name in ("ids", "offsets", "positions", "times", "status")
        ),
        *((f"ftle_{name}", c_int64 * 3) for name in ("points", "first")),
        *((f"ftle_{name}", c_double * 3) for name in ("origin", "spacing")),
        ("ftle", c_void_p),
        ("sample_count", c_int64),
        *((name, c_void_p) for name in ("samples", "path_samples")),
    )

    def __init__(
        self, particles: Particles | None, paths: Paths | None, grid: FtleGrid | None
    ) -> None:
        super().__init__()
        self._arrays: list[Any] = []
        if particles is not None:
            self.count = len(particles)
            self._point(ids=particles.ids, positions=particles.positions, steps=particles.steps)
            self._point(status=particles.status_codes)
            if particles.samples:
                self.sample_count = len(particles.samples)
                self._point(samples=[*particles.samples.values()])
        if paths is not None:
            self.path_count = len(paths)
            self._point(path_ids=paths.ids, path_offsets=paths.offsets, path_times=paths.times)
            self._point(path_positions=paths.positions, path_status=paths.status_codes)
            if paths.samples:
                self._point(path_samples=[*paths.samples.values()])
        if grid is not None:
            self.ftle_points, self.ftle_first = grid.exponent.shape, grid.first
            self.ftle_origin, self.ftle_spacing = grid.origin, grid.spacing
            self._point(ftle=grid.exponent.T)

    @classmethod
    def local(cls, result: AnyResult) -> Self:
        if isinstance(result, Ftle):
            return cls(None, None, result.local)
        if isinstance(result, PoincareSection):
            return cls._of_section(result.lines.local, result.local)
        return cls(result.local, result.paths, None)

    @classmethod
    def gathered(cls, result: AnyResult) -> Self:
        """Return the whole result on rank 0, and nothing elsewhere. Collective."""
        if isinstance(result, Ftle):
            return cls(None, None, result.gather())
        if isinstance(result, PoincareSection):
            return cls._of_section(result.lines.gather(), result.gather())
        return cls(result.gather(), None if result.paths is None else result.gather_paths(), None)

    @classmethod
    def _of_section(cls, lines: Particles | None, found: Crossings | None) -> Self:
        """Each line's crossings stand in for its path."""
        if lines is None or found is None:
            return cls(None, None, None)
        offsets = np.append(np.searchsorted(found.ids, lines.ids), len(found))
        paths = Paths(
            lines.ids,
            offsets,
            found.positions,
            found.times,
            lines.status_codes,
            None,
            found.samples,
        )
        return cls(lines, paths, None)

    def _point(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            self._arrays.append(np.ascontiguousarray(array))
            setattr(self, name, self._arrays[-1].ctypes.data)

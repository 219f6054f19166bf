"""Particles that live on from one time level to the next."""

from collections.abc import Iterable
from dataclasses import replace

from numpy.typing import ArrayLike

from insitu_tune.advection.block import Block
from insitu_tune.advection.domain import Domain
from insitu_tune.advection.engine import advect
from insitu_tune.advection.kernels.jit import compile_all
from insitu_tune.advection.records import DONE
from insitu_tune.advection.result import Particles, Result
from insitu_tune.advection.seeds import Seeds, imbalance_of
from insitu_tune.core.collective import together
from insitu_tune.core.values import Settings


class Tracers:
    """Carries seeds through a changing field, a level at a time. All of it is collective.

    It keeps a copy of the last level, so the simulation may overwrite its arrays. Each tracer
    stays on the rank where it is.

    Args:
        domain: The first time level.
        seeds: As for `advect`.
        time: The time of that level, from which the times of paths count on.

    Attributes:
        result: Where all the tracers are now, those that have ended included. Its counters and
            paths are those of the last advance alone; `Paths.joined` puts such pieces together.
        moving: How many are still going, in the whole job.
        imbalance: Of those, for a `Workload`.
        time: The time that they have reached.
    """

    def __init__(
        self, domain: Domain, seeds: ArrayLike | Seeds | Particles | None, time: float = 0.0
    ) -> None:
        for first in (True, False):  # rank 0 first, so that the others find it in the cache
            with together(domain.channel):
                if first == (domain.channel.rank == 0):
                    compile_all(unsteady=True)
        self._level = domain.copy()
        self._steps = 0
        self.time = time
        self._settle(advect(self._level, seeds, 0, 1.0))
        self.result.frozen = False

    def fits(self, domain: Domain) -> bool:
        """Whether `domain` is on the grid of the last level, however it is cut."""
        return self._level.has_grid_of(domain)

    def advance(
        self,
        level: Domain | Iterable[Block],
        steps: int,
        step_size: float,
        *,
        interval: float | None = None,
        record_every: int | None = None,
        settings: Settings | None = None,
        kernel: str = "cpu",
    ) -> Result:
        """Go on to the next time level, as `advect` with `until=level`. Return `result`."""
        level = self._level.as_level(level)
        comm, before = level.channel, self.result.local
        with together(comm):
            going = before.status_codes == DONE
            seeds = before.take(going)
        result = advect(
            self._level,
            seeds,
            steps,
            step_size,
            until=level,
            interval=interval,
            record_every=record_every,
            settings=settings,
            kernel=kernel,
        )
        del self._level  # first, so that two copies are never held
        self._level = level.copy()
        with together(comm):
            moved = replace(result.local, steps=result.local.steps + self._steps)
            result.local = Particles.joined([before.take(~going), moved])
            if result.paths is not None:
                result.paths.times[:] += self.time
        self._steps += int(steps)
        self.time += result.duration
        result.duration += self.result.duration
        self._settle(result)
        return result

    def _settle(self, result: Result) -> None:
        self.result = result
        counts = result.channel.allgather(int((result.local.status_codes == DONE).sum()))
        self.moving: int = sum(counts)
        self.imbalance = imbalance_of(counts)

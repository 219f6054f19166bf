"""What the hook computes when it is due: through that cycle's field, or on from the last."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from insitu_tune.advection import Domain, Ftle, FtleLattice, Paths, Result, Seeds, Tracers, advect
from insitu_tune.advection.course import steps_across
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.core.values import Workload
from insitu_tune.hooks.clock import Moment
from insitu_tune.hooks.options import Options
from insitu_tune.runtime.tuner import Tuner


class FrozenTask:
    """End points, streamlines or FTLE, in the field of one cycle."""

    def __init__(self, options: Options, tuner: Tuner, warn: Callable[[str, str], None]) -> None:
        self._options, self._tuner, self._warn = options, tuner, warn
        self._lattice: FtleLattice | None = None

    def run(self, domain: Domain, now: Moment) -> Result | Ftle | None:
        options = self._options
        seeds, workload = self._seed(domain)
        steps, step_size = options.steps or 0, options.step_size or 0.0
        call = partial(advect, domain, seeds, steps, step_size, direction=options.direction)
        result = self._tuned(call, workload, domain, now)
        return self._lattice.ftle(result) if self._lattice else result

    def _tuned(
        self, call: Callable[..., Result], workload: Workload, domain: Domain, now: Moment
    ) -> Result:
        options = self._options
        with self._tuner.cycle(workload) as settings:
            result = call(
                settings=settings, kernel=options.kernel, record_every=options.record_every
            )
            self._tuner.add_work(result.local_counters.steps)
        if workload.particles and workload.steps and not result.counters.steps:
            low, high = (corner.tolist() for corner in domain.bounds)
            self._warn(
                "still", f"no particle moved in cycle {now.cycle}; the mesh spans {low} to {high}"
            )
        return result

    def _seed(self, domain: Domain) -> tuple[Any, Workload]:
        options = self._options
        seeds: Any = options.seeds
        corners: Any = () if options.region is None else options.region
        count, seeding, imbalance = options.particles or 0, options.seeding or "whole", None
        if options.compute == "ftle":
            self._lattice = FtleLattice(domain, options.lattice, *corners)
            seeds, count = self._lattice.seeds, int(np.prod(self._lattice.shape))
        elif options.particles is not None:
            seeds = (Seeds.whole if seeding == "whole" else Seeds.region)(domain, count, *corners)
        elif seeds is not None:  # on rank 0, whose workload counts
            count, seeding = len(seeds), options.seeding or _spread(seeds, domain)
        if isinstance(seeds, Seeds):
            imbalance = seeds.imbalance(domain)
        name = options.name or (None if options.compute == "ends" else options.compute)
        described = count, options.steps or 0, seeding, options.field
        return seeds, Workload(*described, name=name, imbalance=imbalance)


class TracerTask(FrozenTask):
    """Pathlines or FTLE, from each cycle that is due to the next."""

    _tracers: Tracers | None = None

    def run(self, domain: Domain, now: Moment) -> Result | Ftle | None:
        tracers, window = self._tracers, self._options.window
        if tracers is None or self._is_broken(tracers, domain, now):
            return self._release(domain, now)
        if not (stride := self._stride(now)):
            return None
        workload = replace(
            self._workload, particles=tracers.moving, steps=stride[0], imbalance=tracers.imbalance
        )
        result = self._tuned(partial(tracers.advance, domain, *stride), workload, domain, now)
        self._last = now
        if window is None:
            return result
        if result.paths is not None:
            self._pieces.append(result.paths)
        if now.cycle < self._released + window:
            return None
        with together(domain.channel):
            result.paths = Paths.joined(self._pieces) if self._pieces else None
        made = self._lattice.ftle(result) if self._lattice else result
        del tracers  # its copy of the field goes before the next is made
        self._release(domain, now)
        return made

    def _release(self, domain: Domain, now: Moment) -> Result | None:
        """Set new tracers going. Where every cycle has a result, the seeds are the first."""
        options, self._tracers = self._options, None
        seeds, self._workload = self._seed(domain)
        self._tracers = Tracers(domain, seeds, now.time or 0.0)
        self._last, self._released, self._pieces = now, now.cycle, list[Paths]()
        return None if options.window or options.record_every else self._tracers.result

    def _is_broken(self, tracers: Tracers, domain: Domain, now: Moment) -> bool:
        if now.cycle < self._last.cycle or (now.time or 0.0) < (self._last.time or 0.0):
            cause = "time went back"
        elif not tracers.fits(domain):
            cause = "the grid changed"
        else:
            return False
        self._warn(cause, f"{cause} in cycle {now.cycle}, so the tracers start again")
        return True

    def _stride(self, now: Moment) -> tuple[int, float] | None:
        """Return the steps since the last level, and their size; None if no time has passed."""
        steps, step_size = self._options.steps, self._options.step_size
        if now.time is None or self._last.time is None:
            if steps and step_size:
                return steps, step_size
            raise InputError(
                "the hook does not know the time between cycles: pass it the simulation's "
                "time, or give both steps and step_size"
            )
        if not (interval := now.time - self._last.time):
            return None
        steps = max(steps or 1, steps_across(interval, step_size) if step_size else 1)
        return steps, interval / steps


def _spread(seeds: Any, domain: Domain) -> str:
    """Seeds are in a region if they span less than half of the domain along some axis."""
    low, high = domain.bounds
    finite = seeds[np.isfinite(seeds).all(axis=1)]
    spans = np.ptp(finite, axis=0) if len(finite) else np.zeros(1)
    return "region" if (spans < (high - low)[: len(spans)] / 2).any() else "whole"

"""One call of the engine: checked on every rank, compiled, and run through the POD loop."""

import math
from collections.abc import Callable, Iterable
from typing import Any
from zlib import crc32

from insitu_tune.advection.analysis.path_recorder import PathRecorder
from insitu_tune.advection.integrate.observers import Observer
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.advection.kernels.interface import Kernel
from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.parallel.balance.balancer import compile_balancing, run_balanced
from insitu_tune.advection.parallel.pod import Counters
from insitu_tune.advection.parallel.run import PodRun
from insitu_tune.advection.particles import Particles
from insitu_tune.advection.seeds import AnySeeds, local_seeds
from insitu_tune.core.checks import as_count, as_positive
from insitu_tune.core.collective import differ, extremes, together
from insitu_tune.core.communicators import attached
from insitu_tune.core.cores import fair_share
from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import Settings


class AdvectionCall:
    """What `advect` and `Tracers` share. Making one and running it are collective.

    Args:
        check: Returns the parameters, or raises what this rank has found wrong. It runs with the
            other checks, so that one collective shares any error.

    Attributes:
        levels: The domain, and any second time level.
    """

    def __init__(
        self,
        domain: Domain,
        seeds: AnySeeds,
        check: Callable[[], IntegrationParameters],
        settings: Settings | None,
        kernel: str,
        until: Domain | Iterable[AnyBlock] | None,
        threads: int | None,
    ) -> None:
        cores = fair_share(domain.comm)
        with together(domain.channel):
            self.parameters = parameters = check()
            if not isinstance(settings, Settings | None):
                raise InputError(f"settings must be a Settings, not {settings!r}")
            self._kernel, self._device = find_kernel(
                kernel, until is not None, parameters.courant > 0, domain.kind
            )
            self._threads = cores if threads is None else as_count(threads, "threads", 1)
        self._settings = settings or Settings()
        agreed = *parameters, kernel, isinstance(until, Domain), self._settings.balance
        if differ(*extremes(domain.channel, crc32(repr(agreed).encode()))):
            raise InputError(
                "steps, step_size and kernel must be the same on every rank, and so must "
                "the direction, the recording, courant, balance and the use of a second time level"
            )
        self._seeds = local_seeds(seeds, domain)
        self.levels = [domain] if until is None else [domain, domain.as_level(until)]
        self._balances = self._settings.balance and domain.channel.size > 1
        _compile(self.levels, self._kernel, type(parameters.observer), self._balances)
        domain.refresh()
        self._until = None if until is None else self.levels[1].fields_on(domain)

    def run(
        self, parameters: IntegrationParameters, recorder: PathRecorder, deadline: float = math.inf
    ) -> tuple[Particles, Counters]:
        """Advect the seeds in one direction. Return the particles that ended on this rank."""
        run = PodRun(
            self.levels[0],
            self._until,
            self._seeds,
            parameters,
            self._settings,
            self._kernel,
            self._device,
            self._threads,
            recorder.add,
            recorder.first_sequence(parameters.first_step),
            deadline,
        )
        if self._balances:
            return run_balanced(run, self.levels, recorder.undone_by_failure)
        return run.run(Particles.collect)


def check_time_limit(seconds: object) -> float | None:
    return as_positive(seconds, "time_limit", "a positive number of seconds")


def _compile(
    levels: list[Domain], kernel: type[Kernel], observer: type[Observer], balances: bool
) -> None:
    """Rank 0 goes first, and announces it, so that the others find its work in the cache."""
    comm, variant = levels[0].channel, (levels[0].kind, kernel, len(levels), observer, balances)
    if variant not in (done := attached(comm, _compiled_variants)):
        for first in (True, False):
            with together(comm):
                if first == (comm.rank == 0):
                    kernel.compile(levels, observer, first)
                    if balances:
                        compile_balancing(levels, kernel, first)
        done.add(variant)


def _compiled_variants(_comm: object) -> set[Any]:
    return set()

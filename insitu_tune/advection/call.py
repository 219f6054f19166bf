"""One call of the engine: checked on every rank, compiled, and run through the POD loop."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from insitu_tune.advection.analysis.path_recorder import PathRecorder
from insitu_tune.advection.analysis.sampling import Sampler, beside_velocity
from insitu_tune.advection.integrate.observers import Observer
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.integrate.stops import watched_names
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.advection.kernels.interface import Kernel
from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.scalars import check_known
from insitu_tune.advection.parallel.balance.balancer import compile_balancing, run_balanced
from insitu_tune.advection.parallel.injection import LocalSeeds
from insitu_tune.advection.parallel.pod import Counters
from insitu_tune.advection.parallel.run import PodRun
from insitu_tune.advection.particles import Particles
from insitu_tune.advection.seeds import AnySeeds, local_seeds
from insitu_tune.core.checks import as_count, as_positive
from insitu_tune.core.collective import check_agreed, together
from insitu_tune.core.communicators import attached
from insitu_tune.core.cores import fair_share
from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import Settings

_AGREED = (
    "steps, step_size, kernel, direction, record_every, courant, sample, stop, balance and the use "
    "of a second time level"
)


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
                kernel,
                until is not None,
                domain.kind,
                courant=parameters.courant,
                stop=parameters.stops,
                coordinates=domain.coordinates,
            )
            watched = watched_names(parameters.stops)
            check_known(names := dict.fromkeys([*parameters.sample, *watched]), domain.scalars)
            self._threads = cores if threads is None else as_count(threads, "threads", 1)
        self._settings = settings or Settings()
        agreed = *parameters, kernel, isinstance(until, Domain), self._settings.balance
        check_agreed(domain.channel, _AGREED, *agreed)
        self._seeds = local_seeds(seeds, domain)
        self.levels = [domain] if until is None else [domain, domain.as_level(until)]
        self._balances = self._settings.balance and domain.channel.size > 1
        _compile(self.levels, self._kernel, type(parameters.observer), self._balances)
        for name in names:
            if (name in domain.scalars) != (name in self.levels[-1].scalars):
                raise InputError(f"only one of the two time levels has the scalar {name!r}")
        domain.refresh()
        self._until = None if until is None else self.levels[1].fields_on(domain)  # refreshes it
        for scalar in (each.scalars[n] for each in self.levels for n in names if n in each.scalars):
            scalar.refresh()
        self._sampler = Sampler(self.levels, parameters.sample) if parameters.sample else None
        self._scalars = [
            each.scalars[n] for each in self.levels for n in watched if n in each.scalars
        ]
        self._domain = _watching(domain, self._scalars) if self._scalars else domain

    def run(
        self,
        parameters: IntegrationParameters,
        recorder: PathRecorder,
        deadline: float = math.inf,
        seeds: LocalSeeds | None = None,
    ) -> tuple[Particles, Counters]:
        """Advect the call's seeds, or these, one way. Return the particles that ended here."""
        run = PodRun(
            self._domain,
            self._until,
            seeds or self._seeds,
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
            fields = [self._domain, *self.levels[1:], *self._scalars]
            ended, counters = run_balanced(run, fields, recorder.undone_by_failure)
        else:
            ended, counters = run.run(Particles.collect)
        if sampler := self._sampler:

            def sample(positions: Any, steps: Any) -> Any:
                weights = (steps - parameters.first_step).clip(min=0) * parameters.per_step
                return sampler.at(positions, weights)

            recorder.sample_new_points(sample)
            columns = sample(ended.positions, ended.steps + ended.step_fractions).T.copy()
            ended = replace(ended, samples=dict(zip(sampler.names, columns, strict=True)))
        return ended, counters


def _watching(domain: Domain, scalars: list[Domain]) -> Domain:
    """Return the domain with these scalars beside its velocity, for a kernel. Collective."""
    watching = copy.copy(domain)
    watching.watched = [beside_velocity(scalar, domain) for scalar in scalars]
    return watching


def check_time_limit(seconds: object) -> float | None:
    return as_positive(seconds, "time_limit", "a positive number of seconds")


def _compile(
    levels: list[Domain], kernel: type[Kernel], observer: type[Observer], balances: bool
) -> None:
    """Compile the kernel, on rank 0 first, so that the others find it in the cache. Collective."""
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

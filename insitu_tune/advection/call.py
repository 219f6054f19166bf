"""One call of the engine: checked on every rank, then run through the POD loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING
from zlib import crc32

from numpy.typing import ArrayLike

from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.kernels import Integration, Level, find_kernel
from insitu_tune.advection.kernels.jit import compile_all
from insitu_tune.advection.mesh.block import Block
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.rectilinear import RANK
from insitu_tune.advection.parallel.exchange import Exchange
from insitu_tune.advection.parallel.injection import Release
from insitu_tune.advection.parallel.pod import PodLoop
from insitu_tune.advection.particles import BYTES_UNDER_WAY
from insitu_tune.advection.results import Counters, Particles
from insitu_tune.advection.seeds import Seeds, own_share
from insitu_tune.core.collective import differ, extremes, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.core.settings import Settings

if TYPE_CHECKING:
    from insitu_tune.advection.analysis.path_recorder import Recording


class Call:
    """See `advect`. All of it is collective.

    Args:
        check: Returns the `IntegrationParameters`, or raises what this rank has found wrong.
    """

    def __init__(
        self,
        domain: Domain,
        seeds: ArrayLike | Seeds | Particles | None,
        check: Callable[[], IntegrationParameters],
        settings: Settings | None,
        kernel: str,
        until: Domain | Iterable[Block] | None,
    ) -> None:
        with together(domain.channel):
            self.course = course = check()
            if not isinstance(settings, Settings | None):
                raise InputError(f"settings must be a Settings, not {settings!r}")
            self._make_kernel = find_kernel(kernel, until is not None)
        agreed = *course, kernel, isinstance(until, Domain)
        if differ(*extremes(domain.channel, crc32(repr(agreed).encode()))):
            raise InputError(
                "steps, step_size and kernel must be the same on every rank, "
                "and so must the direction, the recording and the use of a second time level"
            )
        self._domain, self._settings = domain, settings or Settings()
        self._share = own_share(seeds, domain)
        level = None if until is None else domain.as_level(until)
        if level is None:
            prepare(domain, kernel, paths=course.record_every > 0)
        else:
            prepare(level, kernel, unsteady=True, earlier=domain)
        self.levels = [domain] if level is None else [domain, level]
        domain.refill_seams()
        self._later = None if level is None else Level(level.fields_on(domain), course.per_step)

    def run(
        self,
        step_size: float,
        recording: Recording,
        first_step: int = 0,
        deadline: float = math.inf,
    ) -> tuple[Particles, Counters]:
        """Return what ended on this rank. Steps are counted on from `first_step`."""
        domain, channel, last_step = (
            self._domain,
            self._domain.channel,
            first_step + self.course.steps,
        )
        integration = Integration(last_step, step_size, recording.every, self._later, first_step)
        with ExitStack() as stack:
            with together(channel):
                release = Release(domain.tables, self._share, channel.rank)
                check_fits(release.count * BYTES_UNDER_WAY, f"{release.count:,} particles")
                kernel = stack.enter_context(closing(self._make_kernel(domain, integration)))
            exchange = Exchange(channel, domain.tables.boxes[:, RANK])
            loop = PodLoop(channel, kernel, exchange, release.count, deadline, recording.add)
            starts_paths = recording.every > 0 and first_step == recording.first_step
            loop.run(release.into(kernel, integration, starts_paths), self._settings)
            with together(channel):
                stack.close()
                ended = Particles.collect(loop.finished)
        return ended, loop.counters


def prepare(
    domain: Domain,
    kernel: str,
    *,
    unsteady: bool = False,
    paths: bool = False,
    earlier: Domain | None = None,
) -> None:
    """Compile on every rank what such a call will run. Collective, with the same arguments.

    A call does this itself. Do it first to keep compiling out of the call's time.

    Args:
        domain: For two time levels, the later one.
        unsteady: There are two time levels.
        paths: Paths are recorded.
        earlier: The first time level, in case only that one is on a GPU.
    """
    if kernel != "cuda":
        if unsteady or paths:
            compile_in_turn(domain, "time levels" if unsteady else "paths")
        return

    def compile_cuda(announce: bool) -> None:
        from insitu_tune.advection.kernels.cuda import compile_for

        compile_for([domain, earlier] if earlier else [domain], unsteady, announce)

    _in_turn(domain, "cuda, time levels" if unsteady else "cuda", compile_cuda)


def compile_in_turn(domain: Domain, group: str) -> None:
    """Compile a group of the cpu kernel's functions on every rank. Collective."""
    _in_turn(domain, group, partial(compile_all, group))


def _in_turn(domain: Domain, name: str, compile_code: Callable[[bool], None]) -> None:
    """Rank 0 goes first, and announces it, so that the others find its work in the cache."""
    if name in domain.prepared:
        return
    for first in (True, False):
        with together(domain.channel):
            if first == (domain.channel.rank == 0):
                compile_code(first)
    domain.prepared.add(name)

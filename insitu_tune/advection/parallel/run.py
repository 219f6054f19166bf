"""One run of the POD loop, from the seeds to the finished particles."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.kernels.interface import Kernel
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.parallel.exchange import Exchange
from insitu_tune.advection.parallel.injection import LocalSeeds, inject
from insitu_tune.advection.parallel.pod import Counters, PodLoop
from insitu_tune.advection.particles import BYTES_A_PARTICLE
from insitu_tune.advection.records import Records
from insitu_tune.core.collective import together
from insitu_tune.core.memory import check_fits
from insitu_tune.core.settings import Settings

_Ends = TypeVar("_Ends")


class PodRun(NamedTuple):
    """The arguments of one run. A pilot and a balanced run each replace some of them.

    Attributes:
        kernel: The class. `until`, `device` and `threads` are its arguments.
        record: As for `PodLoop`.
        first_sequence: As for `inject`.
        route: As for `Exchange`. Default: to the owner of the particle's block.
    """

    domain: Domain
    until: StoredFields | None
    seeds: LocalSeeds
    parameters: IntegrationParameters
    settings: Settings
    kernel: type[Kernel]
    device: str
    threads: int
    record: Callable[[Records], None]
    first_sequence: int | None
    deadline: float
    route: Callable[[Records], NDArray[np.int64]] | None = None

    def to_owners(self, departed: Records) -> NDArray[np.int64]:
        return np.take(self.domain.mesh.ranks, departed["block"])

    def run(self, collect: Callable[[list[Records]], _Ends]) -> tuple[_Ends, Counters]:
        """Advect, and `collect` the pages of particles that finished on this rank. Collective."""
        domain, parameters, comm = self.domain, self.parameters, self.domain.channel
        with ExitStack() as stack:
            with together(comm):
                kernel = self.kernel(domain, parameters, self.until, self.device, self.threads)
                stack.callback(kernel.close)
                count, injected = inject(
                    domain, self.seeds, parameters, kernel.add, self.first_sequence
                )
                check_fits(count * BYTES_A_PARTICLE, f"{count:,} particles")
                exchange = Exchange(comm, self.route or self.to_owners)
            loop = PodLoop(comm, kernel, exchange, count, self.deadline, self.record)
            loop.run(injected, self.settings)
            with together(comm):
                stack.close()
                return collect(loop.finished), loop.counters

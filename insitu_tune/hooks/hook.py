"""The ready-made in-situ hook: it tunes, advects, logs and writes."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from insitu_tune.advection import Domain, Result, Seeds, advect
from insitu_tune.advection.channel import private_channel
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.core.collective import extremes, or_world, together
from insitu_tune.core.errors import InputError, InsituTuneError
from insitu_tune.core.launched import split_job
from insitu_tune.core.values import ENGINE_KNOBS, Workload, as_count
from insitu_tune.files.particle_file import check_particle_path, write_particles
from insitu_tune.hooks.meshes import stated_cycle, to_blocks
from insitu_tune.hooks.options import Options, read_options
from insitu_tune.hooks.traps import traps_masked
from insitu_tune.runtime.leader import logger
from insitu_tune.runtime.tuner import Tuner

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class AdvectionHook:
    """Set it up once, then call it each cycle with this rank's mesh. All of that is collective.

    It never changes the simulation's arrays, and keeps none of them past a call. Bad options
    and meshes raise on every rank. If the model, the log or the output fails later, it warns.

    Args:
        config: A TOML file of options.
        comm: The ranks that take part. Default: the world.
        options: As in the file, which they override. Rank 0's count. `steps`, `step_size`, and
            `particles` or `seeds` are needed; then there are `field`, `seeding`, `region`,
            `every`, `output`, `model`, `log`, `name`, `kernel`, `period`, `ghost_field`,
            `check_overlap`, `learn` and `strict`.

    Attributes:
        tuner: For its `decision` and `summary`.
    """

    @traps_masked()
    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        *,
        comm: Intracomm | None = None,
        **options: Any,
    ) -> None:
        self._comm = or_world(comm)
        if not _is_self(self._comm) and (cause := split_job(or_world(None))):
            raise InputError(cause)
        self._channel = channel = private_channel(self._comm).comm
        with together(channel):
            checked = _checked(config, options) if channel.rank == 0 else None
        chosen: Options = channel.bcast(checked and replace(checked, seeds=None))
        with together(channel):
            find_kernel(chosen.kernel)
        self._options = checked or chosen  # rank 0 alone holds any listed seeds
        self._last_cycle: int | None = None
        self._host_counts = False
        self._checks_overlap = chosen.check_overlap
        self._warned: set[str] = set()
        self.tuner = Tuner(
            chosen.model,
            comm=self._comm,
            log=chosen.log,
            learn=chosen.learn,
            knobs=ENGINE_KNOBS,
            kernel=chosen.kernel,
            strict=chosen.strict,
        )

    @traps_masked()
    def __call__(
        self, mesh: Any, cycle: int | None = None, time: float | None = None
    ) -> Result | None:
        """Advect through `mesh` if a cycle is due, and return the result.

        Args:
            mesh: Blocks, a Conduit Blueprint node or dict, or a VTK data set; None is none.
            cycle: Default: the mesh's `state/cycle`, or else a count of the calls from 0.
        """
        options, (cycle, due) = self._options, self._advance(mesh, cycle)
        if not due:
            return None
        with together(self._channel):
            blocks = to_blocks(mesh, options.field, options.ghost_field)
        domain = Domain(
            blocks, comm=self._comm, period=options.period, check_overlap=self._checks_overlap
        )
        self._checks_overlap = False  # a set-up can be wrong; later, a blip should not end the run
        seeds, workload = self._seed(domain)
        with self.tuner.cycle(workload) as settings:
            result = advect(
                domain,
                seeds,
                options.steps,
                options.step_size,
                settings=settings,
                kernel=options.kernel,
            )
            self.tuner.add_work(result.local_counters.steps)
        if workload.particles and options.steps and not result.counters.steps:
            low, high = (corner.tolist() for corner in domain.bounds)
            self._warn(
                "still", f"no particle moved in cycle {cycle}; the mesh spans {low} to {high}"
            )
        if path := options.output_path(cycle):
            self._write(result, path)
        return result

    def close(self) -> None:
        self.tuner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self.tuner.__exit__(*details)

    def _advance(self, mesh: Any, given: int | None) -> tuple[int, bool]:
        """Agree on the cycle. It is due if it reaches or passes a multiple of `every`."""
        with together(self._channel):
            own = stated_cycle(mesh) if given is None else as_count(given, "cycle")
        (stated,) = extremes(self._channel, own)
        last, every = self._last_cycle, self._options.every
        counted = 0 if last is None else last + 1
        # Some hosts say 0 in every cycle. Until they say otherwise, the calls are counted.
        self._host_counts |= bool(stated and stated[1])
        self._last_cycle = cycle = stated[1] if stated and self._host_counts else counted
        before = cycle - 1 if last is None or last > cycle else last
        return cycle, cycle // every > before // every

    def _seed(self, domain: Domain) -> tuple[Any, Workload]:
        options = self._options
        seeds: Any = options.seeds
        count, seeding, imbalance = options.particles or 0, options.seeding or "whole", None
        if options.particles is None:
            if seeds is not None:  # on rank 0, whose workload counts
                count, seeding = len(seeds), options.seeding or _spread(seeds, domain)
        else:
            corners: Any = () if options.region is None else options.region
            seeds = (Seeds.whole if seeding == "whole" else Seeds.region)(domain, count, *corners)
            imbalance = seeds.imbalance(domain)
        described = count, options.steps, seeding, options.field
        return seeds, Workload(*described, name=options.name, imbalance=imbalance)

    def _write(self, result: Result, path: Path) -> None:
        try:
            particles = result.gather()
            with together(self._channel):
                if particles is not None:
                    write_particles(path, particles)
        except InsituTuneError as error:
            if self._options.strict:
                raise
            self._warn("output", f"{error}; the run goes on without it")

    def _warn(self, topic: str, message: str) -> None:
        if self._channel.rank == 0 and topic not in self._warned:
            self._warned.add(topic)
            logger.warning("insitu-tune: warning: %s", message)


def _is_self(comm: Intracomm) -> bool:
    from mpi4py import MPI

    return bool(comm == MPI.COMM_SELF)


def _checked(config: str | os.PathLike[str] | None, options: dict[str, Any]) -> Options:
    if not isinstance(config, str | os.PathLike | None):
        raise InputError(
            f"give a TOML file's path, or options by keyword, not {type(config).__name__}"
        )
    from_file = {} if config is None else read_options(Path(config))
    if options.keys() & {"particles", "seeds"}:  # these replace the file's, of either kind
        replaced = {"particles", "seeds", *(["region"] if "seeds" in options else [])}
        from_file = {key: value for key, value in from_file.items() if key not in replaced}
    try:
        checked = Options.checked(from_file | options)
    except InputError as error:
        raise InputError(f"{config}: {error}" if config else str(error)) from error
    if path := checked.output_path(0):
        check_particle_path(path)
    return checked


def _spread(seeds: Any, domain: Domain) -> str:
    """Seeds are in a region if they span less than half of the domain along some axis."""
    low, high = domain.bounds
    finite = seeds[np.isfinite(seeds).all(axis=1)]
    spans = np.ptp(finite, axis=0) if len(finite) else np.zeros(1)
    return "region" if (spans < (high - low)[: len(spans)] / 2).any() else "whole"

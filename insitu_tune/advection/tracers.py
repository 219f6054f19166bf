"""Particles that live on from one time level to the next."""

import math
import os
from collections.abc import Iterable, Sequence
from enum import Enum
from time import perf_counter
from typing import Any, Self

import numpy as np

from insitu_tune.advection.analysis.checkpoint import columns, folder
from insitu_tune.advection.analysis.checkpoint.level import StoredLevel, level_facts, level_tables
from insitu_tune.advection.analysis.path_recorder import PathRecorder
from insitu_tune.advection.analysis.walls import warn_of_long_steps
from insitu_tune.advection.call import AdvectionCall, check_time_limit
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.integrate.stop_notation import checked_stops
from insitu_tune.advection.integrate.stops import Stop, watched_names
from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.advection.mesh.domain import Domain, as_domain
from insitu_tune.advection.mesh.scalars import check_known, checked_names
from insitu_tune.advection.parallel.pod import Counters
from insitu_tune.advection.particles import Particles
from insitu_tune.advection.paths import Paths
from insitu_tune.advection.records import DONE
from insitu_tune.advection.results import Result
from insitu_tune.advection.seeds import AnySeeds, imbalance_of
from insitu_tune.core.checks import as_time
from insitu_tune.core.collective import (
    Intracomm,
    check_agreed,
    interrupt_ends_job,
    or_world,
    together,
)
from insitu_tune.core.communicators import private_comms
from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import Settings


class _State(Enum):
    AT_A_LEVEL = "they can go on"
    BETWEEN_LEVELS = "they stopped between two time levels"
    FAILED = "an advance has failed"


class Tracers:
    """Particles that go through a changing field, a level at a time. Its methods are collective.

    They keep a copy of the last level, so the simulation may overwrite its arrays. Between
    advances, each tracer stays on the rank that it reached.

    Args:
        level: The first time level.
        seeds: As for `advect`.
        time: The time of that level.
        record_every: Record paths, with every so many steps counted across the levels.
        sample, stop: As for `advect`. Every level must have those scalars.

    Attributes:
        time: The time that the tracers have reached.
        moving: How many are still going, in the whole job.
        imbalance: The fullest rank's moving tracers over the mean, for a `Workload`.
    """

    def __init__(
        self,
        level: Domain | Iterable[AnyBlock],
        seeds: AnySeeds,
        time: float = 0.0,
        *,
        record_every: int | None = None,
        sample: Sequence[str] | None = None,
        stop: Sequence[Stop | str] | None = None,
    ) -> None:
        def check() -> IntegrationParameters:
            as_time(time, "time")
            given = IntegrationParameters.checked(0, 1.0, record_every)
            return given.watching(self._sample, self._stops, self._level.coordinates)

        domain = as_domain(level)
        with together(domain.channel):
            self._sample = checked_names(sample)
            self._stops = checked_stops(stop, domain.coordinates)
            check_known([*self._sample, *watched_names(self._stops)], domain.scalars)
        check_agreed(domain.channel, "sample and stop", self._sample, self._stops)
        self._channel, first = domain.channel, self._copy_of(domain)
        self._level: Domain | StoredLevel = first
        # No step is taken. With a second level, the call compiles what `advance` will run.
        call = AdvectionCall(first, seeds, check, None, "cpu", first, None)
        self._recorder = PathRecorder(domain.comm, call.parameters.record_every)
        self._start_time = self.time = float(time)
        self._steps, self._timeline = 0, [(0, self.time)]
        self._state = _State.AT_A_LEVEL
        self._ended: list[Particles] = []
        self._forgotten = 0  # the entries of `_ended` from before the present paths
        self._sort_ends(*call.run(call.parameters, self._recorder))

    def fits(self, domain: Domain) -> bool:
        """Whether `domain` is on the grid of the last level, however it is cut."""
        return self._level.has_grid_of(domain)

    @interrupt_ends_job
    def advance(
        self,
        level: Domain | Iterable[AnyBlock],
        steps: int,
        step_size: float,
        *,
        interval: float | None = None,
        settings: Settings | None = None,
        kernel: str = "cpu",
        threads: int | None = None,
        time_limit: float | None = None,
        courant: float | None = None,
    ) -> Result:
        """Go on to the next time level, as `advect` does with `until=level`. Return `result()`.

        The tracers cannot go on after steps that fall short of an `interval`, or after an advance
        that fails. In the latter case they keep their results from before that advance.
        """
        started = perf_counter()

        def check() -> IntegrationParameters:
            check_time_limit(time_limit)
            given = (
                IntegrationParameters.checked(steps, step_size, unsteady=True, interval=interval)
                .split_by(courant)
                .watching(self._sample, self._stops, self._level.coordinates)
            )
            return given._replace(record_every=self._recorder.every, first_step=self._steps)

        if self._state is not _State.AT_A_LEVEL:
            raise InputError(f"these tracers cannot go on: {self._state.value}")
        if isinstance(self._level, StoredLevel):
            level = self._level.domain_of(level)
            self._level = self._level.restored(level)
        level = self._level.as_level(level)
        call = AdvectionCall(self._level, self._going, check, settings, kernel, level, threads)
        parameters, self._state = call.parameters, _State.FAILED
        with self._recorder.undone_by_failure():
            deadline = started + float(time_limit or math.inf)
            self._sort_ends(*call.run(parameters, self._recorder, deadline))
        self._steps += parameters.steps
        self.time += parameters.steps * parameters.step_size
        if self._recorder.every:
            self._timeline.append((self._steps, self.time))
        del call
        result = self.result()
        warn_of_long_steps([self._level, level], parameters, result.counters.steps)
        self._level = level  # the old copy goes first, so that two are never held
        self._level = self._copy_of(level)
        arrived = interval is None or math.isclose(
            parameters.steps * parameters.per_step, 1, rel_tol=1e-6
        )
        self._state = _State.AT_A_LEVEL if arrived else _State.BETWEEN_LEVELS
        return result

    def result(self) -> Result:
        """Return where all the tracers are, ended ones too, with the last advance's counters."""
        return self._result(None)

    def result_with_paths(self, forget: bool = False) -> Result:
        """As `result`, with the paths so far. With `forget`, the next paths start from here."""
        recorder = self._recorder
        if not recorder.every:
            raise InputError("no paths were recorded; give Tracers record_every=")
        with together(self._channel):
            ends = Particles.joined([*self._ended[self._forgotten :], self._going])
        paths = recorder.assemble(ends, keep=not forget)
        with together(self._channel):
            steps, times = np.transpose(self._timeline)
            paths.times[:] = np.interp(paths.times, steps, times)
        if forget:
            recorder.first_step, self._timeline = self._steps, self._timeline[-1:]
            self._ended = [Particles.joined(self._ended)] if self._ended else []
            self._forgotten = len(self._ended)
        return self._result(paths)

    @interrupt_ends_job
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint to the folder `path`, whole or not at all. It replaces any there."""
        folder.write_checkpoint(path, self._channel, {"tracers": self.facts()}, self.tables())

    @classmethod
    @interrupt_ends_job
    def load(cls, path: str | os.PathLike[str], *, comm: Intracomm | None = None) -> Self:
        """Read a checkpoint on any ranks. The next level may be cut in any way."""
        channel = private_comms(comm := or_world(comm)).comm
        found, facts = folder.read_facts(path, channel)
        if not facts["tracers"]:
            raise InputError(f"the checkpoint {found} is of a hook that had no tracers")
        return cls.from_checkpoint(folder.read_checkpoint(found, facts, channel), comm)

    def facts(self) -> folder.Facts:
        """Return what a checkpoint holds for all ranks."""
        return {
            "start_time": self._start_time,
            "time": self.time,
            "steps": self._steps,
            "timeline": self._timeline,
            "state": self._state.name,
            "record_every": self._recorder.every,
            "first_step": self._recorder.first_step,
            "sample": self._sample,
            "stop": columns.stop_facts(self._stops),
            "columns": columns.form_of(columns.particle_table(self._going)),
            "level": level_facts(self._level),
        }

    def tables(self) -> folder.Tables:
        """Yield what a checkpoint holds for this rank, with no communication."""
        yield "going", columns.particle_table(self._going)
        for number, ended in enumerate(self._ended):
            kind = "ended" if number >= self._forgotten else "ended earlier"
            yield kind, columns.particle_table(ended)
        yield "counters", {name: np.array(n) for name, n in vars(self._counters).items()}
        yield from (("points", columns.record_table(page)) for page in self._recorder.pages())
        yield from level_tables(self._level)

    @classmethod
    def from_checkpoint(cls, checkpoint: folder.Checkpoint, comm: Intracomm) -> Self:
        self, facts, tables = cls.__new__(cls), checkpoint.facts["tracers"], checkpoint.tables
        self._level = StoredLevel(checkpoint, facts["level"], comm)
        self._channel, self._state = self._level.channel, _State[facts["state"]]
        self._start_time, self.time = facts["start_time"], facts["time"]
        self._steps, self._timeline = facts["steps"], facts["timeline"]
        self._sample, self._stops = checked_names(facts["sample"]), columns.stops_of(facts["stop"])
        self._recorder = PathRecorder(comm, facts["record_every"])
        self._recorder.first_step, self._forgotten = facts["first_step"], 1
        with together(self._channel):
            going, *self._ended = (
                columns.particles_of(tables.pop(kind, []), facts["columns"])
                for kind in ("going", "ended earlier", "ended")
            )
            counters = [Counters(**{k: v.item() for k, v in t.items()}) for t in tables["counters"]]
            while tables["points"]:
                self._recorder.add(columns.records_of(tables["points"].pop()))
        self._sort_ends(going, sum(counters, Counters()))
        return self

    def resume_on(self, domain: Domain) -> None:
        """Put loaded tracers on this domain's mesh, as their first advance would. Collective."""
        if isinstance(self._level, StoredLevel):
            self._level = self._level.restored(domain)

    def _copy_of(self, level: Domain) -> Domain:
        return level.keeping(dict.fromkeys([*self._sample, *watched_names(self._stops)])).copy()

    def _result(self, paths: Paths | None) -> Result:
        with together(self._channel):
            local = Particles.joined([*self._ended, self._going])
        start = self._start_time
        span: dict[str, Any] = {"start_time": start, "duration": self.time - start}
        span["domain"] = self._level
        return Result(local, self._counters, self._channel, frozen=False, paths=paths, **span)

    def _sort_ends(self, arrived: Particles, counters: Counters) -> None:
        with together(self._channel):
            going = arrived.status_codes == DONE
            self._going, self._counters = arrived.take(going), counters
            if not going.all():
                self._ended.append(arrived.take(~going))
                recent = slice(self._forgotten, None)
                self._ended[recent] = [Particles.joined(self._ended[recent])]
        counts = self._channel.allgather(len(self._going))
        self.moving: int = sum(counts)
        self.imbalance = imbalance_of(counts)

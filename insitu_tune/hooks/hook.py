"""The ready-made in-situ hook: it tunes, advects, logs and writes."""

import os
import pickle
import re
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from insitu_tune.advection import Block, Domain, Ftle
from insitu_tune.advection.analysis.walls import forget_walls
from insitu_tune.advection.integrate.stops import NEVER_MET
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.advection.mesh.scalars import SPEED
from insitu_tune.core.collective import Intracomm, abort_at_exit, interrupt_ends_job, together
from insitu_tune.core.communicators import attached
from insitu_tune.core.errors import (
    InputError,
    InsituTuneError,
    OutOfMemoryError,
    TimeLimitError,
    TooLargeError,
    describe,
)
from insitu_tune.core.float_traps import traps_masked
from insitu_tune.core.launcher_env import job_comm
from insitu_tune.core.notices import Notices, warn
from insitu_tune.core.threads import one_thread_at_a_time
from insitu_tune.files.output.parts import AnyResult
from insitu_tune.hooks.analyses import FrozenAnalysis, TracerAnalysis
from insitu_tune.hooks.budget import Budget
from insitu_tune.hooks.checkpoints import Checkpoints
from insitu_tune.hooks.clock import DueCycle, SimulationClock
from insitu_tune.hooks.communicators import HookCommPool
from insitu_tune.hooks.domains import DomainReader
from insitu_tune.hooks.host_seeds import checked_own_seeds
from insitu_tune.hooks.options import HookOptions, read_options
from insitu_tune.hooks.writer import ResultWriter
from insitu_tune.runtime.cycle_log.reasons import Reason
from insitu_tune.runtime.tuner import Tuner
from insitu_tune.workflows.tuned_engine import (
    EngineOptions,
    TunedEngine,
    engine_knobs,
    warm_up_kernel,
)


class AdvectionHook:
    """Tuned in-situ advection. Make it once, then call it each cycle; both are collective.

    It never changes the simulation's arrays, and keeps none of them past a call; for pathlines
    and accumulated FTLE it keeps a copy. Bad options and meshes raise on every rank. If the
    model, the log or the output fails later, it warns. Each hook may have a thread of its own.

    Args:
        config: A TOML file of options.
        comm: The ranks that take part. Default: the world.
        options: As in the file, which they override; docs/hook.md lists them. Only rank 0's
            are used. `compute` is "ends", "streamlines", "pathlines", "ftle" or "poincare".
            Most uses need `steps`, and `particles` or `seeds`.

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
        comm = job_comm(comm)
        with one_thread_at_a_time(comm, {"config": config, **options}) as self._threads:
            self._comms = attached(comm, HookCommPool).take(self)
            self._threads.users.add(self)
        channel = self._comms.channel
        self._notices = Notices(strict=False) if channel.rank == 0 else None
        with ExitStack() as undo:
            undo.callback(self._comms.hooks.discard, self)
            undo.callback(self._threads.users.discard, self)
            with together(channel):  # only rank 0 holds listed seeds
                checked = read_options(config, options) if channel.rank == 0 else None
                shared = pickle.dumps(checked and checked.without_seeds())
            chosen: HookOptions = pickle.loads(channel.bcast(shared))
            with together(channel):
                find_kernel(
                    chosen.kernel,
                    chosen.unsteady,
                    courant=chosen.courant,
                    stop=chosen.stop or chosen.section,
                    coordinates=chosen.coordinates,
                )
                if chosen.plot:
                    import_module("insitu_tune.files.output.pictures")
                self._writer = ResultWriter(chosen, self._warn)
                undo.callback(self._writer.close)
            self.tuner = Tuner(
                chosen.model,
                comm=self._comms.comm,
                log=chosen.log,
                learn=chosen.learn,
                knobs=engine_knobs(chosen.settings, chosen.model),
                kernel=chosen.kernel,
                strict=chosen.strict,
            )
            undo.callback(self.tuner.close)
            passed_on = {name: getattr(chosen, name) for name in vars(EngineOptions())}
            if chosen.budget:
                self._compile(EngineOptions(**passed_on), chosen)
            self._cleanup = undo.pop_all()
        self._options = checked or chosen
        needs_time = chosen.unsteady or self._writer.needs_time
        self._clock = SimulationClock(
            channel, chosen.every, needs_time, bool(chosen.log), self._warn
        )
        self._budget = Budget(channel, chosen.budget, self._warn)
        forget_walls(channel)
        self._domains = DomainReader(chosen, self._comms, self._warn)
        self._engine = TunedEngine(self.tuner, flow_field=chosen.field, **passed_on)
        analysis = TracerAnalysis if chosen.unsteady else FrozenAnalysis
        self._analysis = analysis(self._options, self._engine, self._warn)
        self._checkpoints: Checkpoints | None = None
        if isinstance(self._analysis, TracerAnalysis):
            self._checkpoints = Checkpoints(
                self._options, self._comms, self._clock, self._analysis, self._warn
            )

    @traps_masked()
    @interrupt_ends_job
    def __call__(self, mesh: Any, cycle: int | None = None, time: float | None = None) -> Any:
        """Advect through `mesh` if a cycle is due.

        Args:
            mesh: Blocks, a Conduit Blueprint node or dict, or a VTK data set; None is none.
            cycle: Default: the mesh's `state/cycle`, or else a count of the calls from 0.
            time: The simulation's. Default: the mesh's `state/time`.

        Returns:
            A `Result`, an `Ftle` or a `PoincareSection`. None if no cycle is due, if the budget or
            the time limit leaves it out, or if tracers have no result yet.
        """
        started = perf_counter()
        self._check_usable()
        try:
            with self.tuner.whole_call(started) as notes:
                checkpoints, result = self._checkpoints, None
                now = self._clock.due(
                    mesh, cycle, time, checkpoints.resume if checkpoints else None
                )
                if now is None:
                    return None
                notes.simulation_cycle, notes.simulation_time = now.cycle, now.time
                if self._budget.allows():
                    with self._budget.without_compiling():
                        result = self._run(mesh, now)
                else:
                    self._clock.count_skipped += 1
                    self.tuner.skip(Reason.BUDGET)
                if checkpoints:
                    checkpoints.write_if_due()
                return result
        finally:
            self._budget.charge(started)

    @property
    def next_due(self) -> int | None:
        """The first later cycle that will be due; None until the host has given one above 0."""
        return self._clock.next_due

    @traps_masked()
    def set_seeds(self, positions: ArrayLike, ids: ArrayLike | None = None) -> None:
        """Replace the options' seeds with a copy of each rank's own, as for `Seeds.local`.

        Tracers start again from them in the next due cycle. Collective.
        """
        self._check_usable()
        self._analysis.set_seeds(checked_own_seeds(self._comms.channel, positions, ids))

    def set_steps(self, steps: int, step_size: float) -> None:
        """Replace the options of these names with rank 0's values. Not for tracers. Collective."""
        self._check_usable()
        channel = self._comms.channel
        given = channel.bcast((steps, step_size))
        with together(channel):
            self._options.change_steps(*given)

    @traps_masked()
    @interrupt_ends_job
    def checkpoint(self) -> Path | None:
        """Write the tracers into the folder `checkpoint`, as of the last due cycle. Collective.

        Returns:
            The checkpoint's path; None before the first due cycle, or after a warning.
        """
        started = perf_counter()
        self._check_usable()
        if not (self._checkpoints and self._options.checkpoint):
            raise InputError(
                "the hook has no folder for checkpoints; give it the option checkpoint"
            )
        try:
            return self._checkpoints.write()
        finally:
            self._budget.charge(started)

    def call_or_skip(self, mesh: Any, cycle: int | None = None, time: float | None = None) -> Any:
        """Call the hook, but unless it is strict, skip a cycle that fails, with a warning.

        This method is for hosts that stop running a script once it has raised.
        """
        self._check_usable()
        try:
            return self(mesh, cycle, time)
        except InsituTuneError as error:  # raised on every rank
            if self._options.strict:
                raise
            which = "a cycle" if self._clock.cycle is None else f"cycle {self._clock.cycle}"
            fault = re.sub(r"[-+.\d]+(e[-+]?\d+)?", "", str(error))  # its numbers may change
            self._warn(fault, f"{which} is skipped, as is any other with this fault: {error}")
            return None
        except Exception as error:  # perhaps on this rank alone, where the host may not print it
            warn(f"rank {self._comms.channel.rank} failed: {describe(error)}")
            raise

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    @traps_masked()
    def __exit__(self, *details: Any) -> None:
        with self._cleanup:
            if details[0] is None:
                self._analysis.close()
                if self._checkpoints:
                    self._checkpoints.close()
            elif isinstance(details[1], KeyboardInterrupt):
                abort_at_exit(details[1])
            self.tuner.__exit__(*details)

    def _compile(self, options: EngineOptions, chosen: HookOptions) -> None:
        """Compile the kernel on one cell, since in the first call it would exhaust the budget."""
        comm = self._comms.comm
        cell = [] if comm.rank else [Block(np.ones((2, 2, 2, 3)))]
        options.sample = [SPEED] if chosen.sample else None
        if chosen.stop or chosen.section or chosen.coordinates != "cartesian":
            options.stop = NEVER_MET
        options.record_every = 1 if chosen.section else chosen.record_every
        domain = Domain(cell, comm=comm)
        warm_up_kernel(domain, options, 1e-3, chosen.unsteady, self.tuner.may_balance)

    def _run(self, mesh: Any, now: DueCycle) -> AnyResult | None:
        domain, grid_changed = self._domains.read(mesh, now.cycle)
        if self._checkpoints:
            self._checkpoints.resume_on(domain)
        try:
            dated = self._analysis.run(domain, now, grid_changed)
        except (TimeLimitError, TooLargeError, OutOfMemoryError) as error:
            is_late = isinstance(error, TimeLimitError)
            if self._options.strict or not (is_late or self._engine.cycles):
                raise
            lost = "the tracers start again" if self._options.unsteady else "its result is left out"
            topic = "time limit" if is_late else "memory"
            self._warn(topic, f"{error}; the run goes on from cycle {now.cycle}, but {lost}")
            return None
        if not dated:
            return None
        result, filed_at = dated
        self._comms.results.add(result.advection if isinstance(result, Ftle) else result)
        self._writer.write(result, filed_at, domain)
        return result

    def _check_usable(self) -> None:
        self._threads.check()
        if self not in self._comms.hooks:
            raise InputError("the hook is closed")

    def _warn(self, topic: str, message: str) -> None:
        if self._notices:
            self._notices.warn(topic, message)

"""The ready-made in-situ hook: it tunes, advects, logs and writes."""

from __future__ import annotations

import os
import pickle
import re
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from insitu_tune.advection import Ftle
from insitu_tune.advection.analysis.walls import forget_walls
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.core.collective import abort_at_exit, interrupt_ends_job, or_world, together
from insitu_tune.core.errors import InputError, InsituTuneError, TooLargeError, describe
from insitu_tune.core.float_traps import traps_masked
from insitu_tune.core.launcher_env import split_job
from insitu_tune.core.notices import Notices, warn
from insitu_tune.core.threads import one_thread_at_a_time
from insitu_tune.hooks.clock import Clock
from insitu_tune.hooks.communicators import duplicate_for
from insitu_tune.hooks.domains import DomainReader
from insitu_tune.hooks.options import Options, read_options
from insitu_tune.hooks.tasks import Task, TracerTask
from insitu_tune.hooks.writer import Writer
from insitu_tune.runtime.tuner import Tuner

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class AdvectionHook:
    """Set it up once, then call it each cycle with this rank's mesh. All of that is collective.

    It never changes the simulation's arrays, and keeps none of them past a call; for pathlines
    and accumulated FTLE it keeps a copy. Bad options and meshes raise on every rank. If the
    model, the log or the output fails later, it warns. Each hook may have a thread of its own.

    Args:
        config: A TOML file of options.
        comm: The ranks that take part. Default: the world.
        options: As in the file, which they override; docs/hook.md lists them. Rank 0's count.
            `compute` is "ends", "streamlines", "pathlines" or "ftle". Most uses need `steps`,
            `step_size`, and `particles` or `seeds`.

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
        comm = or_world(comm)
        if not _is_self(comm) and (cause := split_job(or_world(None))):
            raise InputError(cause)
        with one_thread_at_a_time(comm, {"config": config, **options}) as self._threads:
            self._duplicate = duplicate_for(self, comm)
            self._threads.users.add(self)
        channel = self._duplicate.channel
        self._notices = Notices(strict=False) if channel.rank == 0 else None
        with ExitStack() as undo:
            undo.callback(self._duplicate.hooks.discard, self)
            undo.callback(self._threads.users.discard, self)
            with together(channel):
                checked = _checked(config, options) if channel.rank == 0 else None
                shared = pickle.dumps(checked and replace(checked, seeds=None))
            chosen: Options = pickle.loads(channel.bcast(shared))
            with together(channel):
                find_kernel(chosen.kernel, chosen.unsteady)
                if chosen.plot:
                    import_module("insitu_tune.files.output.pictures")
                self._writer = Writer(chosen, self._warn)
                undo.callback(self._writer.close)
            self.tuner = Tuner(
                chosen.model,
                comm=self._duplicate.comm,
                log=chosen.log,
                learn=chosen.learn,
                knobs=chosen.knobs,
                kernel=chosen.kernel,
                strict=chosen.strict,
            )
            self._release = undo.pop_all()
        self._options = checked or chosen  # rank 0 alone holds any listed seeds
        needs_time = chosen.unsteady or self._writer.needs_time
        self._clock = Clock(channel, chosen.every, needs_time, self._warn)
        forget_walls(channel)
        self._domains = DomainReader(chosen, self._duplicate, self._warn)
        task = TracerTask if chosen.unsteady else Task
        self._task = task(self._options, self.tuner, self._warn)

    @traps_masked()
    @interrupt_ends_job
    def __call__(self, mesh: Any, cycle: int | None = None, time: float | None = None) -> Any:
        """Advect through `mesh` if a cycle is due.

        Args:
            mesh: Blocks, a Conduit Blueprint node or dict, or a VTK data set; None is none.
            cycle: Default: the mesh's `state/cycle`, or else a count of the calls from 0.
            time: The simulation's. Default: the mesh's `state/time`.

        Returns:
            A `Result`, or an `Ftle`; None if no cycle is due, or tracers have no result yet.
        """
        options = self._options
        self._check_usable()
        if (now := self._clock.due(mesh, cycle, time)) is None:
            return None
        self._task.dues += 1
        domain, has_changed = self._domains.read(mesh, now.cycle)
        if has_changed:
            self._task.start_again()
        try:
            made = self._task.run(domain, now)
        except TooLargeError as error:
            if options.strict or not self._task.has_advected:
                raise
            lost = "the tracers start again" if options.unsteady else "its result is left out"
            self._warn("memory", f"{error}; the run goes on from cycle {now.cycle}, but {lost}")
            return None
        if not made:
            return None
        result = made.result
        self._duplicate.results.add(result.advection if isinstance(result, Ftle) else result)
        self._writer.write(*made)
        return result

    def call_or_skip(self, mesh: Any, cycle: int | None = None, time: float | None = None) -> Any:
        """As a call, but unless the hook is strict, a cycle that fails is skipped with a warning.

        It is for hosts that run a script no more once it has raised.
        """
        self._check_usable()
        try:
            return self(mesh, cycle, time)
        except InsituTuneError as error:  # every rank has it
            if self._options.strict:
                raise
            which = "a cycle" if self._clock.cycle is None else f"cycle {self._clock.cycle}"
            fault = re.sub(r"[-+.\d]+(e[-+]?\d+)?", "", str(error))  # its numbers may change
            self._warn(fault, f"{which} is skipped, as is any other with this fault: {error}")
            return None
        except Exception as error:  # perhaps this rank's alone, which the host may not print
            warn(f"rank {self._duplicate.channel.rank} failed: {describe(error)}")
            raise

    @traps_masked()
    def close(self) -> None:
        with self._release:
            self._task.close()
            self.tuner.close()

    def __enter__(self) -> Self:
        return self

    @traps_masked()
    def __exit__(self, *details: Any) -> None:
        with self._release:
            if details[0] is None:
                self._task.close()
            elif isinstance(details[1], KeyboardInterrupt):
                abort_at_exit(details[1])
            self.tuner.__exit__(*details)

    def _check_usable(self) -> None:
        self._threads.check()
        if self not in self._duplicate.hooks:
            raise InputError("the hook is closed")

    def _warn(self, topic: str, message: str) -> None:
        if self._notices:
            self._notices.warn(topic, message)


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
        replaced = {"particles", "seeds", "columns", *(["region"] if "seeds" in options else [])}
        from_file = {key: value for key, value in from_file.items() if key not in replaced}
    try:
        checked = Options.checked(from_file | options)
    except InputError as error:
        raise InputError(f"{config}: {error}" if config else str(error)) from error
    checked.check_outputs()
    return checked

"""The ready-made in-situ hook: it tunes, advects, logs and writes."""

from __future__ import annotations

import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from insitu_tune.advection import Domain
from insitu_tune.advection.channel import private_channel
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.core.collective import abort_at_exit, interrupt_ends_job, or_world, together
from insitu_tune.core.errors import InputError, TooLargeError
from insitu_tune.core.launched import split_job
from insitu_tune.core.notices import Notices
from insitu_tune.core.traps import traps_masked
from insitu_tune.core.values import ENGINE_KNOBS
from insitu_tune.hooks.clock import Clock
from insitu_tune.hooks.meshes import to_blocks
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
    model, the log or the output fails later, it warns.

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
        self._comm = or_world(comm)
        if not _is_self(self._comm) and (cause := split_job(or_world(None))):
            raise InputError(cause)
        self._channel = channel = private_channel(self._comm).comm
        with together(channel):
            checked = _checked(config, options) if channel.rank == 0 else None
        chosen: Options = channel.bcast(checked and replace(checked, seeds=None))
        with together(channel):
            find_kernel(chosen.kernel, chosen.unsteady)
            if chosen.plot:
                import_module("insitu_tune.files.output.pictures")
        self._options = checked or chosen  # rank 0 alone holds any listed seeds
        self._writer = Writer(chosen, self._warn)
        self._clock = Clock(channel, chosen.every, chosen.unsteady or self._writer.needs_time)
        self._checks_overlap = chosen.check_overlap
        self._notices = Notices(strict=False)
        self.tuner = Tuner(
            chosen.model,
            comm=self._comm,
            log=chosen.log,
            learn=chosen.learn,
            knobs=ENGINE_KNOBS,
            kernel=chosen.kernel,
            strict=chosen.strict,
        )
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
        if (now := self._clock.due(mesh, cycle, time)) is None:
            return None
        with together(self._channel):
            blocks = to_blocks(mesh, options.field, options.ghost_field)
        domain = Domain(
            blocks, comm=self._comm, period=options.period, check_overlap=self._checks_overlap
        )
        self._checks_overlap = False  # a set-up can be wrong; later, a blip should not end the run
        try:
            made = self._task.run(domain, now)
        except TooLargeError as error:
            if options.strict or not self._task.has_advected:
                raise
            lost = "the tracers start again" if options.unsteady else "its result is left out"
            self._warn("memory", f"{error}; the run goes on from cycle {now.cycle}, but {lost}")
            return None
        if made:
            self._writer.write(*made)
        return made and made.result

    @traps_masked()
    def close(self) -> None:
        self._task.close()
        self._writer.close()
        self.tuner.close()

    def __enter__(self) -> Self:
        return self

    @traps_masked()
    def __exit__(self, *details: Any) -> None:
        if details[0] is None:
            self._task.close()
        elif isinstance(details[1], KeyboardInterrupt):
            abort_at_exit(details[1])
        self._writer.close()
        self.tuner.__exit__(*details)

    def _warn(self, topic: str, message: str) -> None:
        if self._channel.rank == 0:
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
        replaced = {"particles", "seeds", *(["region"] if "seeds" in options else [])}
        from_file = {key: value for key, value in from_file.items() if key not in replaced}
    try:
        checked = Options.checked(from_file | options)
    except InputError as error:
        raise InputError(f"{config}: {error}" if config else str(error)) from error
    checked.check_outputs()
    return checked

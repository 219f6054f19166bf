"""Time workloads on our own engine."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any
from zlib import crc32

import numpy as np

from insitu_tune.advection import advect
from insitu_tune.advection.integrate.parameters import checked_step_size
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.advection.particles import check_particles_fit
from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import Intracomm, on_root, or_world, together
from insitu_tune.core.errors import InputError, TimeLimitError
from insitu_tune.core.machine import machine
from insitu_tune.core.settings import SETTINGS, Settings
from insitu_tune.core.workload import Workload
from insitu_tune.files import analytic
from insitu_tune.files.loading import LoadedField, load_field
from insitu_tune.training.corpus.runs import WORKLOAD_COLUMNS, Setup
from insitu_tune.training.timing.runner import Measurement, Shared
from insitu_tune.workflows.tuned_engine import EngineOptions, warm_up_kernel

_WARM_UP_STEPS = 100


class EngineRunner:
    """A `Runner` that keeps its fields loaded, a block to a rank. Making one is collective.

    It always states `threads`, so that no time depends on the cores that a rank happens to have.
    """

    def __init__(
        self,
        sources: Sequence[str],
        step_size: float | None,
        file_options: Mapping[str, Any],
        kernel: str,
        comm: Intracomm | None,
        threads: int = 1,
    ) -> None:
        self._comm = comm = or_world(comm)
        idle = {"balance"} if comm.size == 1 else set()  # it would only time the noise
        self.variables = frozenset((*WORKLOAD_COLUMNS, *SETTINGS)) - idle
        layout = {name: value for name, value in file_options.items() if name != "array"}
        files = [s for s in sources if s.partition(":")[0] not in analytic.NAMES]
        with together(comm):
            find_kernel(kernel)
            self._options = EngineOptions(kernel=kernel, threads=as_count(threads, "threads", 1))
            if file_options and not files:
                raise InputError(f"--{next(iter(file_options))} was given, but no field is a file")
            given_step = None if step_size is None else checked_step_size(step_size)
        self.setups: dict[str, Setup] = {}
        self._fields: dict[str, tuple[LoadedField, float]] = {}
        for source in dict.fromkeys(sources or analytic.NAMES):
            field = load_field(source, comm=comm, **(file_options if source in files else {}))
            step = given_step or half_cell_step(field)
            grid = f"{'x'.join(map(str, field.shape))} {field.checksum}".strip()
            if layout and source in files:  # the same values, placed otherwise, are another flow
                grid += f" {crc32(repr(layout).encode()):08x}"
            if threads > 1:
                grid += f" on {threads} threads"
            name = source if field.name in self._fields else field.name
            self._fields[name] = field, step
            self.setups[name] = Setup(comm.bcast(machine()), comm.size, kernel, grid, step)
            warm_up_kernel(field.domain, self._options, step, unsteady=False)

    def check_fit(self, particles: int) -> None:
        check_particles_fit(self._comm, particles)

    def on_leader(self, action: Callable[[], Shared]) -> Shared:
        return on_root(self._comm, action)

    def prepare(self, workload: Workload, limit: float) -> float:
        field, step = self._fields[workload.flow_field or ""]
        seeds = field.seeds(workload.particles, workload.seeding)
        self._advect = partial(advect, field.domain, seeds, step_size=step, **vars(self._options))
        self._imbalance = seeds.imbalance(field.domain) or 1.0
        self._steps = workload.steps
        steps = min(workload.steps, _WARM_UP_STEPS)
        return self._time(steps, Settings(), limit).seconds * workload.steps / steps

    def time(self, settings: Settings, limit: float) -> Measurement:
        return self._time(self._steps, settings, limit)

    def _time(self, steps: int, settings: Settings, limit: float) -> Measurement:
        self._comm.Barrier()
        started = perf_counter()
        try:
            counters = self._advect(steps=steps, settings=settings, time_limit=limit).counters
        except TimeLimitError:
            counters = None
        seconds = max(self._comm.allgather(perf_counter() - started))
        measures = {"imbalance": self._imbalance}
        if counters:
            measures["comm_seconds"] = counters.comm_seconds
            measures["messages"] = counters.messages
            measures["messages_per_launch"] = counters.messages / max(counters.launches, 1)
        return Measurement(seconds, seconds, measures, cut_off=counters is None)


def half_cell_step(field: LoadedField) -> float:
    """The step in which the fastest flow crosses half of a typical cell."""
    comm = field.domain.comm
    with together(comm):
        speeds = (np.linalg.norm(layer, axis=-1) for b in field.blocks for layer in b.velocity)
        own = max((float(s[np.isfinite(s)].max(initial=0.0)) for s in speeds), default=0.0)
    if (fastest := max(comm.allgather(own))) == 0:
        raise InputError(f"the field {field.name} has no flow to time")
    cell = min(np.median(np.diff(axis.coords)) for axis in field.domain.axes)
    return float(f"{0.5 * cell / fastest:.2g}")

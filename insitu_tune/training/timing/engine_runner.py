"""Time workloads on our own engine."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from insitu_tune.advection import advect
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.advection.particles import check_particles_fit
from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import Intracomm, on_root, or_world, together
from insitu_tune.core.errors import TimeLimitError
from insitu_tune.core.machine import machine
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.training.corpus.runs import Setup
from insitu_tune.training.timing.fields import load_fields
from insitu_tune.training.timing.runner import Measurement, Runner, Shared, engine_variables
from insitu_tune.workflows.tuned_engine import EngineOptions, warm_up_kernel

_WARM_UP_STEPS = 100


class EngineRunner(Runner):
    """Keeps its fields loaded, a block to a rank. Making one is collective.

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
        self.variables = engine_variables(comm.size)
        with together(comm):
            find_kernel(kernel)
            self._options = EngineOptions(kernel=kernel, threads=as_count(threads, "threads", 1))
        self._fields = load_fields(sources, step_size, file_options, comm)
        self.setups: dict[str, Setup] = {}
        for name, (field, step, grid) in self._fields.items():
            label = grid + f" on {threads} threads" * (threads > 1)
            self.setups[name] = Setup(comm.bcast(machine()), comm.size, kernel, label, step)
            warm_up_kernel(field.domain, self._options, step, unsteady=False)

    def check_workloads(self, workloads: Sequence[Workload]) -> None:
        check_particles_fit(self._comm, max((each.particles for each in workloads), default=0))

    def on_root(self, action: Callable[[], Shared]) -> Shared:
        return on_root(self._comm, action)

    def prepare(self, workload: Workload, limit: float) -> float:
        field, step, _ = self._fields[workload.flow_field or ""]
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
            measures["idle_share"] = min(counters.idle_seconds / self._comm.size / seconds, 1.0)
        return Measurement(seconds, seconds, measures, cut_off=counters is None)

"""Simulate workloads on any number of ranks, by replaying routes on one process."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from zlib import crc32

from insitu_tune.core.features import device_of
from insitu_tune.core.notices import warn
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.prediction import MachineCosts, Replay
from insitu_tune.prediction.replay import checked_ranks
from insitu_tune.prediction.trace import Trace, check_field, check_workload
from insitu_tune.training.corpus.runs import Setup
from insitu_tune.training.timing.fields import SweptField
from insitu_tune.training.timing.runner import Measurement, Runner, engine_variables


class ReplayRunner(Runner):
    """A runner whose seconds and limits are simulated. It uses no other process.

    Args:
        fields: From `load_alone`.
    """

    def __init__(self, fields: Mapping[str, SweptField], ranks: int, costs: MachineCosts) -> None:
        self._fields, self._costs = fields, costs
        for swept in fields.values():
            check_field(swept.field)
        self._ranks = ranks = checked_ranks(ranks)
        self.variables = engine_variables(ranks)
        kernel = costs.kernel
        if (device_of(kernel) or "cpu") != costs.device:  # a model reads the device from the name
            kernel += f":{costs.device}"
        stamp = f"{crc32(repr(costs).encode()):08x}"  # runs with other costs are not these runs
        self.setups = {
            name: Setup(costs.machine, ranks, kernel, f"{grid} {stamp}", step, simulated=True)
            for name, (_, step, grid) in fields.items()
        }
        self._replay: Replay | None = None
        self._has_warned = False

    def check_workloads(self, workloads: Sequence[Workload]) -> None:
        for workload in workloads:
            check_workload(workload)

    def prepare(self, workload: Workload, limit: float, trace: Trace | None = None) -> float:
        """Trace the workload's routes, unless they are given."""
        field, step, _ = self._fields[workload.flow_field or ""]
        self._replay = None  # frees the last workload's routes first
        self._replay = Replay(field, workload, step, self._ranks, self._costs, trace=trace)
        if self._replay.is_undersampled and not self._has_warned:
            self._has_warned = True
            warn(
                f"on {self._ranks:,} ranks, workloads such as {workload.steps:,} steps in "
                f"{workload.flow_field} leave under 8 routes a rank, so their speedups are "
                "unreliable; sweep fewer steps or ranks"
            )
        return 0.0

    def time(self, settings: Settings, limit: float) -> Measurement:
        assert self._replay is not None, "prepare comes first"
        started, replayed = perf_counter(), self._replay.run(settings, limit)
        measures = {"imbalance": self._replay.imbalance}
        if not replayed.cut_off:
            measures["comm_seconds"] = replayed.comm_seconds
            measures["messages"] = replayed.messages
            measures["messages_per_launch"] = replayed.messages / max(replayed.launches, 1)
            measures["idle_share"] = replayed.idle_share
        return Measurement(replayed.seconds, perf_counter() - started, measures, replayed.cut_off)

"""Lines of a hook's log, for a simulation in which every tenth cycle is due."""

from insitu_tune import Workload
from insitu_tune.runtime.cycle_log.schema import Cycle

WORKLOAD = Workload(1_000, 100, "region")


def ran(number, **changes):
    cycle = Cycle("first", "machine", 4, "cpu", None, number, "", WORKLOAD, baseline=True)
    measured = {"seconds": 1.0, "work": 1e5, "idle_share": 0.1, "busiest_rank": 2}
    measured |= {"setup_seconds": 0.1, "output_seconds": 0.1, "reason": "no_evidence"}
    when = {"simulation_cycle": 10 * number, "simulation_time": number / 2}
    return cycle._replace(**measured | when | changes)


def skipped(number, **changes):
    cycle = Cycle("first", cycle=number, reason="budget", simulation_cycle=10 * number)
    return cycle._replace(skipped=True, **changes)

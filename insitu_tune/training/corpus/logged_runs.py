"""A production run's cycle log as a corpus."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from insitu_tune.core.checks import is_credible
from insitu_tune.core.errors import CorpusError, LogError
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.cycle_log.reader import cycles_of, read_cycle_log
from insitu_tune.runtime.cycle_log.schema import Cycle
from insitu_tune.runtime.savings import measured_speedups
from insitu_tune.runtime.workload_index import labels_of
from insitu_tune.training.corpus.runs import Run, Setup

_CYCLES_A_RUN = 100
_UNCOMPARED = "they were a warm-up, or had no comparable cycle with the default settings nearby"


def logged_cycles(path: Path) -> list[Cycle]:
    """Read a log. A cycle with a figure that cannot have been measured counts as failed."""
    cycles = []
    for cycle in cycles_of(read_cycle_log(path)):
        figures = cycle.seconds, cycle.work, cycle.predicted_speedup, cycle.decision_seconds
        credible = all(map(is_credible, filter(None, figures)))
        cycles.append(cycle if credible else cycle._replace(seconds=None))
    return cycles


def logged_runs(path: Path, notes: list[str]) -> list[Run]:
    """Return runs with speedups over the default cycles nearest in time, for equal work.

    A tuner repeats its best settings, which would swamp the rest; so up to 100 cycles of one
    workload and settings give one run, their median. The runs have no seconds, since they
    cost the training nothing.
    """
    try:
        cycles = logged_cycles(path)
    except LogError as error:
        raise CorpusError(str(error)) from error
    cycles = list(map(_against_default, cycles))
    repeats: dict[Hashable, list[tuple[float, int]]] = defaultdict(list)
    left_out: Counter[str] = Counter()
    for number, speedup in enumerate(measured_speedups(cycles)):
        if cycles[number].cost is None:
            left_out["they failed or did no work"] += 1
        elif math.isnan(speedup):
            left_out[_UNCOMPARED] += 1
        elif not cycles[number].baseline:
            repeats[_kind(cycles[number])].append((speedup, number))
    runs = []
    for group in repeats.values():
        for first in range(0, len(group), _CYCLES_A_RUN):
            part = sorted(group[first : first + _CYCLES_A_RUN])
            speedup, number = part[len(part) // 2]
            runs.append(_run(cycles[number], speedup))
    notes += [f"{path}: {count} of the cycles left out: {why}" for why, count in left_out.items()]
    notes.append(f"{path}: {len(cycles)} cycles give {len(runs)} runs, repeats being merged")
    return runs


def _against_default(cycle: Cycle) -> Cycle:
    """Make the default the baseline. No model reads declared knobs, so they keep runs apart."""
    settings = replace(cycle.settings, extra={})
    run_id = f"{cycle.run_id} {dict(cycle.settings.extra)}"
    return cycle._replace(run_id=run_id, settings=settings, baseline=settings == Settings())


def _kind(cycle: Cycle) -> Hashable:
    workload = cycle.workload
    sizes = (round(2 * math.log2(count)) for count in (workload.particles, workload.steps))
    return cycle.run_id, labels_of(workload), *sizes, cycle.settings


def _run(cycle: Cycle, speedup: float) -> Run:
    given = cycle.workload
    workload = Workload(given.particles, given.steps, given.seeding, given.flow_field or "")
    setup = Setup(cycle.machine or "", cycle.ranks, cycle.kernel or "")
    measures = {"imbalance": given.imbalance} if given.imbalance else {}
    return Run(workload, cycle.settings, setup, cycle.run_id, None, speedup, measures=measures)

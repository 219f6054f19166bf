"""Measure a machine's costs: time some short runs, and fit the replay to them."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np

from insitu_tune.advection.kernels import find_kernel
from insitu_tune.advection.kernels.cpu.lanes import COUNT
from insitu_tune.core.atomic import check_writable
from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import (
    Intracomm,
    interrupt_ends_job,
    on_root,
    or_world,
    together,
)
from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.core.machine import machine
from insitu_tune.core.notices import warn
from insitu_tune.core.settings import Settings
from insitu_tune.prediction.calibration_runs import Stopwatch, kernel_runs, network_runs, rolls
from insitu_tune.prediction.costs import MachineCosts, Seconds, load_costs
from insitu_tune.prediction.replay import Replay

with needs_extra("calibrate", "calibration"):
    from scipy.optimize import least_squares

_MOST_REAL_RANKS = 64  # rank 0 replays every run some hundred times
_OF_THE_NETWORK = Seconds._fields[Seconds._fields.index("collectives") :]
_OF_THE_KERNEL = Seconds._fields[: -len(_OF_THE_NETWORK)]
_GPU_DEVICES = ("cuda", "kokkos")  # of the viskores kernel
_TYPICAL_ERROR = 0.05  # in log time; the fit discounts much larger ones
_PULL = 0.01  # towards the shipped value, which holds a cost that the runs do not show
_REACH = 12.0  # in log cost, from the shipped value


class _Timed(NamedTuple):
    replay: Replay
    settings: Settings
    seconds: float


@interrupt_ends_job
def calibrate(
    out: str | os.PathLike[str] | None = None,
    *,
    kernel: str = "cpu",
    threads: int = 1,
    comm: Intracomm | None = None,
    on_round: Callable[[int], None] = lambda _: None,
) -> MachineCosts:
    """Measure the costs for `predict`, and write them to rank 0's `out`. Collective.

    On one rank, the costs of messages and copies are the shipped ones, and are named as assumed.
    `on_round` is told how many of the `ROUNDS` of timing are done.
    """
    from mpi4py import MPI

    comm = or_world(comm)
    with together(comm):
        _, device = find_kernel(kernel)
        stopwatch = Stopwatch(comm, kernel, as_count(threads, "threads", 1))
        if kernel == "cuda" and numba.config.ENABLE_CUDASIM:
            raise InputError("NUMBA_ENABLE_CUDASIM is set, and a simulator's times are no GPU's")
        if comm.size > _MOST_REAL_RANKS:
            raise InputError(f"calibrate on 2 to {_MOST_REAL_RANKS} ranks, not {comm.size:,}")
        if out is not None and comm.rank == 0:
            check_writable(Path(out))
    with together(comm):
        alone = rolls(MPI.COMM_SELF)
    full, cut = stopwatch.full_count(alone), rolls(comm)
    runs = [(alone, run) for run in kernel_runs(full)]
    runs += [(cut, run) for run in network_runs(full, comm.size) if comm.size > 1]
    # Other work on the node only ever adds time, so the lower quartile repeats best.
    times, slow = np.percentile(stopwatch.time(runs, on_round=on_round), [25, 75], axis=0)

    def fit() -> MachineCosts:
        start = load_costs("gpu" if kernel == "cuda" or device in _GPU_DEVICES else "cpu")
        source = f"as in the shipped {start.description}"
        assumed = dict.fromkeys(_OF_THE_NETWORK if comm.size == 1 else (), source)
        how = machine(), kernel, start.device, stopwatch.threads
        lanes = COUNT * stopwatch.threads if kernel == "cpu" else start.lanes
        names = _OF_THE_KERNEL if kernel == "cpu" else ("lanes", *_OF_THE_KERNEL)
        costs = MachineCosts(*how, lanes, start.seconds, comm.size, assumed)
        timed = [
            _Timed(Replay(alone, *run[:2], field.domain.comm.size, costs), run.settings, seconds)
            for (field, run), seconds in zip(runs, times, strict=True)
        ]
        # The kernel's costs go first, since they may be far from the shipped ones.
        costs = _fitted(costs, names, [each for each in timed if each.replay.ranks == 1])
        if comm.size > 1:
            costs = _fitted(costs, names + _OF_THE_NETWORK, timed)
        costs = replace(costs, spread=round(float(np.median(slow / times)) - 1, 3))
        if costs.caveat:
            warn(costs.caveat)
        if out is not None:
            costs.save(out)
        return costs

    return on_root(comm, fit)


def _fitted(start: MachineCosts, names: Collection[str], timed: Sequence[_Timed]) -> MachineCosts:
    """Fit the named costs by robust least squares in log time."""
    values = {"lanes": start.lanes, **start.seconds._asdict()}

    def costs_at(factors: Any) -> MachineCosts:
        new = values | {
            name: float(f"{values[name] * np.exp(factor - _REACH):.4g}")
            for name, factor in zip(names, factors, strict=True)
        }
        return replace(start, lanes=max(new.pop("lanes"), 1.0), seconds=Seconds(**new))

    def ratios(factors: Any) -> Any:
        costs = costs_at(factors)
        for each in timed:
            each.replay.costs = costs
        return np.array([each.replay.run(each.settings).seconds / each.seconds for each in timed])

    # The factors are offset, so that the relative `diff_step` is a step of about 5%: smaller ones
    # would see only the jumps that a new order of events makes.
    fit = least_squares(
        lambda factors: np.append(np.log(ratios(factors)), _PULL * (factors - _REACH)),
        np.full(len(names), _REACH),
        bounds=(0.1, 2 * _REACH),
        diff_step=0.004,
        loss="soft_l1",
        f_scale=_TYPICAL_ERROR,
        max_nfev=30,
    )
    error = float(np.median(np.abs(ratios(fit.x) - 1)))
    return replace(costs_at(fit.x), fit_error=round(error, 3))

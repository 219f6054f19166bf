"""Measure a machine's costs: time some short runs, and fit the replay to them."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from insitu_tune.advection.kernels import find_kernel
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
from insitu_tune.prediction.calibration_runs import Run, Stopwatch, kernel_runs, network_runs, rolls
from insitu_tune.prediction.costs import MachineCosts, Seconds, load_costs
from insitu_tune.prediction.replay import Replay

with needs_extra("calibrate", "calibration"):
    from scipy.optimize import least_squares

MOST_RANKS = 64  # rank 0 replays every run some hundred times
_OF_THE_NETWORK = Seconds._fields[Seconds._fields.index("collectives") :]
_OF_THE_KERNEL = ("lanes", *Seconds._fields[: -len(_OF_THE_NETWORK)])
_TYPICAL_ERROR = 0.05  # in log time; the fit discounts much larger ones
_PULL = 0.01  # towards the shipped value, which holds a cost that the runs do not show
_REACH = 12.0  # in log cost, from the shipped value


@interrupt_ends_job
def calibrate(
    out: str | os.PathLike[str] | None = None,
    *,
    kernel: str = "cpu",
    threads: int = 1,
    comm: Intracomm | None = None,
) -> MachineCosts:
    """Measure the costs for `predict`, and write them to rank 0's `out`. Collective.

    On one rank, the costs of messages and copies are the shipped ones, and are named as assumed.
    """
    from mpi4py import MPI

    comm = or_world(comm)
    with together(comm):
        _, device = find_kernel(kernel)
        stopwatch = Stopwatch(comm, kernel, as_count(threads, "threads", 1))
        if comm.size > MOST_RANKS:
            raise InputError(f"calibrate on 2 to {MOST_RANKS} ranks, not {comm.size:,}")
        if out is not None and comm.rank == 0:
            check_writable(Path(out))
    with together(comm):
        alone = rolls(MPI.COMM_SELF)
    full = stopwatch.full_count(alone)
    runs, shared_runs = kernel_runs(full), network_runs(full, comm.size)
    times = stopwatch.time(alone, runs)
    shared_times = stopwatch.time(rolls(comm), shared_runs) if comm.size > 1 else []

    def fit() -> MachineCosts:
        on_gpu = kernel == "cuda" or device in ("cuda", "kokkos")
        start = load_costs("gpu" if on_gpu else "cpu")
        costs = replace(start, machine=machine(), kernel=kernel, threads=stopwatch.threads)
        assumed = dict.fromkeys(_OF_THE_NETWORK, f"as in the shipped {start.description}")

        def fitted(names: Collection[str], ranks: int, runs: list[Run], times: list[float]) -> Any:
            replays = [Replay(alone, run.workload, run.step_size, ranks, costs) for run in runs]
            return _fitted(costs, names, replays, runs, times)

        costs, errors = fitted(_OF_THE_KERNEL, 1, runs, times)
        if shared_times:
            (costs, more), assumed = (
                fitted(_OF_THE_NETWORK, comm.size, shared_runs, shared_times),
                {},
            )
            errors += more
        error = round(float(np.median(errors)), 3)
        costs = replace(costs, ranks=comm.size, assumed=assumed, fit_error=error)
        if out is not None:
            costs.save(out)
        return costs

    return on_root(comm, fit)


def _fitted(
    start: MachineCosts,
    names: Collection[str],
    replays: Sequence[Replay],
    runs: Sequence[Run],
    times: Sequence[float],
) -> tuple[MachineCosts, list[float]]:
    """Fit the named costs by robust least squares in log time. Also return the relative errors."""
    values = {"lanes": start.lanes, **start.seconds._asdict()}

    def costs_at(factors: Any) -> MachineCosts:
        new = values | {
            name: float(f"{values[name] * np.exp(factor - _REACH):.4g}")
            for name, factor in zip(names, factors, strict=True)
        }
        return replace(start, lanes=max(new.pop("lanes"), 1.0), seconds=Seconds(**new))

    def ratios(factors: Any) -> Any:
        costs = costs_at(factors)
        for replay in replays:
            replay.costs = costs
        pairs = zip(replays, runs, strict=True)
        return np.array([replay.run(run.settings).seconds for replay, run in pairs]) / times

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
    return costs_at(fit.x), np.abs(ratios(fit.x) - 1).tolist()

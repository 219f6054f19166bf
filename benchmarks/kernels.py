"""Time whole `advect` calls on one core, with default settings, beside other codes."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import cellular, peers
from benchmarks.cellular import CASES, Case
from benchmarks.tables import print_table, with_interval
from insitu_tune.advection import Block, advect
from insitu_tune.core.machine import processor


def ours(block: Block, seeds: Any, steps: int, step_size: float, kernel: str) -> peers.Measurement:
    started = perf_counter()
    result = advect([block], seeds, steps, step_size, kernel=kernel, threads=1)
    rate = result.counters.steps / (perf_counter() - started)
    return rate, result.local.positions[np.argsort(result.local.ids)]


def contenders(
    case: Case, options: argparse.Namespace, stock: Path | None
) -> dict[str, Callable[[], peers.Measurement]]:
    """The first is the one that the others are measured against."""
    line = np.linspace(0, 1, case.points)
    field, spacing = cellular.velocity(line), line[1]
    work = cellular.seeds(case.particles), case.steps, options.cells_a_step * spacing
    runs: dict[str, Callable[[], peers.Measurement]] = {}
    if stock:
        runs["Viskores filter"] = partial(peers.stock_filter, stock, field, *work)
    blocks = {("cpu", "cpu"): Block(field, spacing=spacing)}
    if options.variants:
        runs["vtkStreamTracer"] = partial(peers.stream_tracer, field, *work)
        uneven = line + 0.05 * np.sin(2 * np.pi * line)
        parts = tuple(field[..., axis].copy() for axis in range(3))
        blocks["cpu, float64", "cpu"] = Block(field.astype(np.float64), spacing=spacing)
        blocks["cpu, rectilinear", "cpu"] = Block(cellular.velocity(uneven), coords=[uneven] * 3)
        blocks["cpu, components", "cpu"] = Block(parts, spacing=spacing)
    for kernel in options.kernel:
        blocks[kernel, kernel] = blocks["cpu", "cpu"]
    if "cuda" in options.kernel:
        from numba import cuda

        blocks["cuda, field on GPU", "cuda"] = Block(cuda.to_device(field), spacing=spacing)
    for (name, kernel), block in blocks.items():
        ours(block, work[0][:100], 1, work[2], kernel)  # compiles
        runs[name] = partial(ours, block, *work, kernel)
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--viskores", type=Path, help="its prefix, for the stock filter")
    parser.add_argument("--variants", action="store_true", help="other layouts, and VTK")
    parser.add_argument("--kernel", action="append", default=[], help="one more of ours")
    parser.add_argument("--cells-a-step", type=float, default=0.5, help="at the top speed")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--case", action="append", help="POINTS,PARTICLES,STEPS")
    options = parser.parse_args()
    cases = [Case(*map(int, text.split(","))) for text in options.case or ()] or CASES

    rates: dict[str, list[list[float]]] = {}
    gaps: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        stock = options.viskores and peers.build_stock_filter(options.viskores, Path(folder))
        for case in cases:
            runs = contenders(case, options, stock)
            rounds = [{name: run() for name, run in runs.items()} for _ in range(options.repeats)]
            for name, (_, ends) in rounds[0].items():
                rates.setdefault(name, []).append([each[name][0] for each in rounds])
                if ends is not None and not name.startswith("cpu"):
                    gap = np.linalg.norm(ends - rounds[0]["cpu"][1], axis=1) * (case.points - 1)
                    gaps.setdefault(name, []).append(f"{np.median(gap):.1e} / {gap.max():.1e}")

    first = next(iter(rates))
    print(f"Million steps a second on {processor()}\n")
    rows = []
    for name, own in rates.items():
        ratios = np.divide(own, rates[first])
        cells = [f"{median(rate) / 1e6:,.1f}" for rate in own]
        rows.append([name, *cells, with_interval(ratios, ".1f")])
    print_table(["", *map(str, cases), f"times '{first}'"], rows)
    print("\nDistance of the end points from the cpu kernel's, in cells (median / greatest)\n")
    print_table(["", *map(str, cases)], [[name, *row] for name, row in gaps.items()])


if __name__ == "__main__":
    main()

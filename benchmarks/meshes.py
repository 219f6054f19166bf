"""Time curvilinear, unstructured and refined meshes on one core, beside other codes."""

import argparse
import itertools
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import cellular, peers
from benchmarks.peers import PointMesh, in_a_row
from benchmarks.tables import print_table, with_interval
from insitu_tune.advection import Block, CurvilinearBlock, Domain, UnstructuredBlock, advect
from insitu_tune.core.machine import processor

_TETRAHEDRA = [[0, 1, 2, 6], [0, 2, 3, 6], [0, 3, 7, 6], [0, 7, 4, 6], [0, 4, 5, 6], [0, 5, 1, 6]]


def lattice(*lines: Any) -> Any:
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)


def displaced(even: Any) -> Any:
    """Move points of the unit cube smoothly. Those on its faces stay on them."""
    return even + 0.03 * np.sin(np.pi * even) * np.sin(2 * np.pi * np.roll(even, 1, -1))


def displaced_meshes(count: int) -> list[PointMesh]:
    """The unit cube, with `count` smoothly displaced points along each axis."""
    points = displaced(lattice(*[np.linspace(0, 1, count)] * 3))
    firsts = np.arange(count**3).reshape((count,) * 3)[:-1, :-1, :-1].reshape(-1, 1)
    square = np.array([0, 1, count + 1, count])
    hexahedra = firsts + np.append(square, square + count**2)
    kinds = {"curvilinear": None, "hexahedra": hexahedra}
    kinds["tetrahedra"] = hexahedra[:, _TETRAHEDRA].reshape(-1, 4)
    return [PointMesh(name, points.astype(np.float32), cells) for name, cells in kinds.items()]


def block_of(mesh: PointMesh) -> Any:
    field = cellular.velocity_at(mesh.points)
    if mesh.cells is None:
        return CurvilinearBlock(field, mesh.points)
    cells = {"tetra" if mesh.cells.shape[1] == 4 else "hexahedron": mesh.cells}
    return UnstructuredBlock(in_a_row(field), in_a_row(mesh.points), cells)


def ours(
    blocks: Any, seeds: Any, steps: int, step_size: float, **options: Any
) -> peers.Measurement:
    """A list of blocks is set up inside the time, and a `Domain` is not."""
    started = perf_counter()
    result = advect(blocks, seeds, steps, step_size, threads=1, **options)
    rate = result.counters.steps / (perf_counter() - started)
    return rate, result.local.positions[np.argsort(result.local.ids)]


def set_up_already(block: Any, *work: Any, **options: Any) -> peers.Measurement:
    return ours(Domain([block]), *work, **options)


def interleaved(runs: dict[str, Callable[[], Any]], repeats: int) -> dict[str, Any]:
    """Return each run's million steps a second in every round, and its end points."""
    rounds = [{name: run() for name, run in runs.items()} for _ in range(repeats)]
    return {
        name: (np.array([each[name][0] for each in rounds]) / 1e6, rounds[0][name][1])
        for name in runs
    }


def against_peers(stock: Path | None, repeats: int) -> None:
    work, columns = (cellular.seeds(4_000), 500, 0.5 / 60), []
    for mesh in (meshes := displaced_meshes(61)):
        block, field = block_of(mesh), cellular.velocity_at(mesh.points)
        runs: dict[str, Callable[[], Any]] = {}
        if stock:
            runs["Viskores filter"] = partial(peers.stock_filter, stock, field, *work, mesh)
        runs["vtkStreamTracer"] = partial(peers.stream_tracer, field, *work, mesh)
        runs["cpu"] = partial(ours, [block], *work)
        runs["cpu, set up already"] = partial(set_up_already, block, *work)
        runs["the same, with `courant=1`"] = partial(set_up_already, block, *work, courant=1)
        for courant in (None, 1):
            ours([block], work[0][:9], 1, work[2], courant=courant)  # compiles
        columns.append(interleaved(runs, repeats))
    first = next(iter(columns[0]))
    rows = [
        [name, *(with_interval(c[name][0] / c[first][0], ".1f") for c in columns)]
        for name in columns[0]
    ]
    rows[0][1:] = [f"{median(c[first][0]):.2f} million steps a second" for c in columns]
    print(f"Speed over that of '{first}', on {processor()}\n")
    print_table(["", *(mesh.name for mesh in meshes)], rows)
    for mesh, column in zip(meshes, columns, strict=True) if stock else ():
        gap = np.linalg.norm(np.subtract(column[first][1], column["cpu"][1]), axis=1) * 60
        print(f"{mesh.name}: end points are {np.median(gap):.1e} cells apart (median)")


def refined(count: int, side: int) -> list[Block]:
    """Three levels of `count`³ cells, each in the middle of the last, in boxes of `side`³."""
    blocks = []
    for level in range(3):
        spacing = 0.5**level / count
        centres = 0.5 + (np.arange(count) - count / 2 + 0.5) * spacing
        for lines in itertools.product(centres.reshape(-1, side), repeat=3):
            points = lattice(*lines)
            blocks.append(
                Block(cellular.velocity_at(points), points[0, 0, 0], spacing, level=level)
            )
    return blocks


def against_uniform(repeats: int) -> None:
    """Steps are half of the finest cell, so the uniform grid of those cells is a rival too."""
    blocks = refined(64, 32)
    meshes = {
        f"uniform, {n}³": [Block(cellular.velocity(np.linspace(0, 1, n + 1)), spacing=1 / n)]
        for n in (64, 256)
    }
    meshes |= {
        "3 levels of 64³, a block each": refined(64, 64),
        "the same, in blocks of 32³": blocks,
    }
    seeds = {
        "whole": 0.02 + 0.96 * cellular.seeds(20_000),
        "finest level": 0.375 + cellular.seeds(20_000) / 4,
    }
    columns = []
    for each in seeds.values():
        runs: Any = {
            name: partial(ours, mesh, each, 1_000, 0.5 / 256) for name, mesh in meshes.items()
        }
        ours(blocks, each[:9], 1, 1e-3)
        columns.append(interleaved(runs, repeats))
    print("\nMillion steps a second, with the set-up, by where the seeds are\n")
    rows = [
        [name, *(with_interval(column[name][0], ".0f") for column in columns)] for name in meshes
    ]
    print_table(["", *seeds], rows)


def set_up(repeats: int) -> None:
    rows = []
    for mesh in (mesh for count in (47, 101) for mesh in displaced_meshes(count)):
        block, seconds, again = block_of(mesh), [], []
        for _ in range(repeats):
            started = perf_counter()
            Domain([block])
            seconds.append(perf_counter() - started)
        tracemalloc.start()
        domain = Domain([block])
        kept, cells = tracemalloc.get_traced_memory()[0], domain.mesh.cells.size
        tracemalloc.stop()
        for _ in range(repeats):
            started = perf_counter()
            Domain([block]).refresh()
            again.append(perf_counter() - started)
        rows.append(
            [
                mesh.name,
                f"{cells:,}",
                *(
                    with_interval(np.multiply(each, 1e9 / cells), ".0f")
                    for each in (seconds, again)
                ),
                kept // cells,
            ]
        )
        del domain
    print("\nFor each cell\n")
    print_table(
        ["", "cells", "set-up, ns", "later cycles, ns", "bytes kept"],
        sorted(rows, key=lambda r: r[0]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--viskores", type=Path, help="its prefix, for the stock filter")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=["peers", "refined", "set-up"])
    options = parser.parse_args()
    if options.only in (None, "peers"):
        with tempfile.TemporaryDirectory() as folder:
            stock = options.viskores and peers.build_stock_filter(options.viskores, Path(folder))
            against_peers(stock, options.repeats)
    if options.only in (None, "refined"):
        against_uniform(options.repeats)
    if options.only in (None, "set-up"):
        set_up(options.repeats)


if __name__ == "__main__":
    main()

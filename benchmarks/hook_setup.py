"""Time the hook on an unchanged mesh, and a first set-up, as the blocks grow in number."""

import argparse
import itertools
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from statistics import median
from time import process_time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import cellular
from benchmarks.tables import print_table, with_interval
from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook

_Corner = tuple[int, ...]
ROWS: dict[str, dict[str, Any]] = {
    "end points, 100 steps": {"steps": 100, "step_size": 0.002},
    "pathlines, 4 steps": {"compute": "pathlines", "steps": 4, "step_size": 0.002},
}


def as_block(values: NDArray[Any], corner: _Corner, width: float) -> Any:
    return Block(values.transpose(2, 1, 0, 3), [(n + 0.5) * width for n in corner], width)


def as_blueprint(values: NDArray[Any], corner: _Corner, width: float) -> Any:
    coordset = {
        "type": "uniform",
        "dims": dict.fromkeys("ijk", len(values) + 1),
        "origin": {axis: n * width for axis, n in zip("xyz", corner, strict=True)},
        "spacing": dict.fromkeys(("dx", "dy", "dz"), width),
    }
    parts = dict(zip("uvw", values.reshape(-1, 3).T, strict=True))
    return {
        "coordsets": {"coords": coordset},
        "topologies": {"mesh": {"type": "uniform", "coordset": "coords"}},
        "fields": {"velocity": {"association": "element", "topology": "mesh", "values": parts}},
    }


def as_node(values: NDArray[Any], corner: _Corner, width: float) -> Any:
    def fill(node: Any, tree: dict[str, Any]) -> Any:
        for name, value in tree.items():
            if isinstance(value, dict):
                fill(node.fetch(name), value)
            else:
                node[name] = np.ascontiguousarray(value) if np.ndim(value) else value
        return node

    return fill(import_module("conduit").Node(), as_blueprint(values, corner, width))


def as_vtk(values: NDArray[Any], corner: _Corner, width: float) -> Any:
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonDataModel import vtkImageData

    image, array = vtkImageData(), numpy_to_vtk(values.reshape(-1, 3))
    image.SetExtent([end for n in corner for end in (n, n + len(values))])
    image.SetSpacing(width, width, width)
    array.SetName("velocity")
    image.GetCellData().AddArray(array)
    return image


HOSTS = {"Block": as_block, "Blueprint": as_blueprint, "VTK": as_vtk, "Conduit": as_node}


def mesh(host: Callable[..., Any], cells: int, across: int) -> list[Any]:
    """Cell values in blocks with no ghosts, each in memory of its own, with i fastest."""
    field, size = cellular.velocity((np.arange(cells) + 0.5) / cells), cells // across
    corners = itertools.product(range(0, cells, size), repeat=3)
    return [
        host(field[tuple(slice(n, n + size) for n in c)].transpose(2, 1, 0, 3).copy(), c, 1 / cells)
        for c in corners
    ]


def unchanged(meshes: list[Any], particles: int, cycles: int, **options: Any) -> list[Any]:
    """Return the seconds of each due cycle on each mesh. The meshes take turns."""
    times: list[list[float]] = [[] for _ in meshes]
    with ExitStack() as stack:
        options |= {"particles": particles, "model": None, "learn": False, "threads": 1}
        hooks = [stack.enter_context(AdvectionHook(**options)) for _ in meshes]
        for cycle in range(2 + cycles):
            for hook, each, taken in zip(hooks, meshes, times, strict=True):
                started = process_time()
                hook(each, cycle)
                taken.append(process_time() - started)
    return [np.array(taken[2:]) for taken in times]


def first(blocks: list[Any]) -> float:
    """Return the seconds of a new hook's first cycle, with one particle and one step."""
    with AdvectionHook(particles=1, steps=1, step_size=0.002, model=None, learn=False) as hook:
        started = process_time()
        hook(blocks)
        return process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", nargs="+", choices=HOSTS, default=["Block", "Blueprint", "VTK"])
    parser.add_argument("--cells", type=int, default=128, help="along an axis")
    parser.add_argument("--particles", type=int, default=100_000)
    parser.add_argument("--cycles", type=int, default=11)
    options = parser.parse_args()
    cells, cuts = options.cells, (2, options.cells // 8)
    first(mesh(as_block, 8, 2))  # compiles
    rows, firsts = [], []
    for name in options.hosts:
        meshes = [mesh(HOSTS[name], cells, across) for across in cuts]
        for row, chosen in ROWS.items():
            few, many = unchanged(meshes, options.particles, options.cycles, **chosen)
            rows.append(
                [name, row, f"{median(few):.3f}", f"{median(many):.3f}", with_interval(many / few)]
            )
        blocks = mesh(HOSTS[name], cells, cells // 4)
        firsts.append([name, f"{median(first(blocks) for _ in range(3)):.2f}"])
    counts = [f"{across**3:,} blocks" for across in cuts]
    print_table(["mesh", "seconds a due cycle", *counts, "ratio"], rows)
    print()
    print_table(["mesh", f"seconds for a first cycle of {len(blocks):,} blocks"], firsts)


if __name__ == "__main__":
    main()

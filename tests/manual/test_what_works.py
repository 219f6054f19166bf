"""Each cell of the table of meshes and kernels gives the exact answer, or is refused."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from insitu_tune import InputError, Settings
from insitu_tune.advection import (
    Block,
    CurvilinearBlock,
    Domain,
    FtleLattice,
    Tracers,
    advect,
    ftle,
    poincare,
)
from tests.support.balancing import forced
from tests.support.cells import Mesh, lattice
from tests.support.flows import share
from tests.support.jobs import on_ranks
from tests.support.pages import page
from tests.support.refined import LEVELS, refined

SEEDS = [[0.3, 0.4, 0.2], [0.7, 0.6, 0.2]] * 4
STEPS = {"steps": 4, "step_size": 0.1}
BOX = {"low": (0.3, 0.3, 0.1), "high": (0.7, 0.7, 0.3)}


def _upward(points, _level=0):
    """The third axis is a length in all coordinates, so this flow has one answer in all."""
    return 0 * points + [0, 0, 1]


def _blocks(mesh):
    bent, halves = lattice((4, 4, 4), 0.2), (np.s_[:3], np.s_[2:])
    if mesh == "AMR":
        blocks = refined(_upward, False, 2, levels=LEVELS[:2])
    elif mesh == "Curvilinear":
        blocks = [CurvilinearBlock(_upward(bent[half]), bent[half]) for half in halves]
    elif mesh == "Unstructured":
        tetrahedra = Mesh.of("tetra", bent)
        blocks = tetrahedra.cut(_upward(tetrahedra.points), 2)
    else:
        blocks = [Block(_upward(bent[:3]), (x, 0, 0), 0.25) for x in (0, 0.5)]
    return [replace(block, scalars={"T": 300 * block.velocity[..., 2]}) for block in blocks]


def _assert_height(result, height=0.6):
    if (found := result.gather()) is not None:
        assert_allclose(found.positions, [[x, y, height] for x, y, _ in SEEDS], atol=1e-4)


def _assert_no_stretching(result):
    if (grid := result.gather()) is not None:
        assert_allclose(grid.exponent, 0, atol=1e-4)


def _end_points(domain, kernel, height=0.6, **options):
    _assert_height(result := advect(domain, SEEDS, kernel=kernel, **STEPS, **options), height)
    return result


def _streamlines(domain, kernel):
    if (paths := _end_points(domain, kernel, record_every=1).gather_paths()) is not None:
        assert_allclose(paths[0][:, 2], [0.2, 0.3, 0.4, 0.5, 0.6], atol=1e-4)


def _scalars(domain, kernel):
    assert_allclose(_end_points(domain, kernel, sample=["T"]).local.samples["T"], 300)


def _balance(domain, kernel):
    with forced(1):
        assert _end_points(domain, kernel, settings=Settings(balance=True)).counters.copied_bytes


def _frozen_ftle(domain, kernel):
    _assert_no_stretching(ftle(domain, (3, 3, 2), kernel=kernel, **STEPS, **BOX))


def _pathlines(domain, kernel):
    _assert_height(Tracers(domain, SEEDS).advance(domain, kernel=kernel, **STEPS))


def _ftle_over_time(domain, kernel):
    seeded = FtleLattice(domain, (3, 3, 2), **BOX)
    result = Tracers(domain, seeded.seeds).advance(domain, kernel=kernel, **STEPS)
    _assert_no_stretching(seeded.ftle(result))


def _checkpoints(domain, kernel, path):
    (tracers := Tracers(domain, SEEDS)).advance(domain, 2, 0.1, kernel=kernel)
    tracers.save(path)
    _assert_height(Tracers.load(path, comm=domain.comm).advance(domain, 2, 0.1, kernel=kernel))


def _section(domain, kernel):
    how = {"section": "z=0.45", "crossings": 1, "step_size": 0.1, "kernel": kernel}
    _assert_height(poincare(domain, SEEDS, **how), 0.45)


def _table():
    """Return the kernels of each cell, by the mesh and then by the feature."""
    text = page("what-works.md").split("## Meshes and kernels")[1].split("\n#")[0]
    lines = re.findall(r"(?m)^\|(.*)\|$", re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text))
    (_, *meshes), _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    return {m: {row[0]: row[n].split(", ") for row in rows} for n, m in enumerate(meshes, 1)}


def _every_cell(comm, kernel, folder):
    features = {
        "End points": _end_points,
        "Streamlines": _streamlines,
        "FTLE of one field": _frozen_ftle,
        "Sampled scalars": _scalars,
        "Balance": _balance,
        "Pathlines": _pathlines,
        "FTLE over time": _ftle_over_time,
        "Checkpoints": partial(_checkpoints, path=folder / "saved"),
        "Courant": partial(_end_points, courant=0.25),
        "Stop conditions": partial(_end_points, height=0.45, stop=["z=0.45"]),
        "Poincaré sections": _section,
        "Cylindrical coordinates": _end_points,
        "Geographic coordinates": _end_points,
    }
    table = _table()
    assert len(table) == 4
    for mesh, cells in table.items():
        assert cells.keys() == features.keys()
        blocks = share(_blocks(mesh), comm)
        for feature, kernels in cells.items():
            system = feature.split()[0].lower() if "coordinates" in feature else "cartesian"
            domain = Domain(blocks, comm=comm, coordinates=system, spare_memory=1e9)
            if kernel in kernels:
                features[feature](domain, kernel)
            else:
                with pytest.raises(InputError, match=f"the {kernel} kernel"):
                    features[feature](domain, kernel)


@pytest.mark.slow  # it compiles a kernel for each kind of mesh and of call
def test_meshes_and_kernels(kernel, tmp_path):
    on_ranks(2, _every_cell, kernel, tmp_path)

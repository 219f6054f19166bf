"""Curvilinear, unstructured and refined meshes over several ranks, against one."""

import numpy as np
import pytest
from mpi4py import MPI

from insitu_tune import InputError, Settings
from insitu_tune.advection import Domain, Seeds, Tracers, UnstructuredBlock, advect
from tests.support.balancing import assert_held_alike, forced
from tests.support.cells import FLATS, SOLIDS, Mesh, lattice, swirl
from tests.support.flows import assert_same
from tests.support.jobs import in_turn, on_ranks
from tests.support.refined import refined


def _cases():
    """Yield a name and all the job's blocks."""
    for number, kind in enumerate(SOLIDS + FLATS):
        mesh = Mesh.of(kind, lattice((7, 6, 5) if kind in SOLIDS else (14, 12), 0.25, number))
        on, ghosts = ("points", "cells")[number % 2], ("none", "marked", "unmarked")[number % 3]
        values = swirl(mesh.points if on == "points" else mesh.centres)
        yield kind, mesh.cut(values, 2 + number % 4, ghosts, on, number)
    for centred in (False, True):
        yield "refined", refined(lambda points, level: swirl(points) + level / 50, centred, 2)


def _own(comm, blocks):
    return blocks[comm.rank :: comm.size]


def _assert_as_alone(result, alone):
    if (ends := result.gather()) is not None:
        assert_same(ends, alone.gather())


def _ranks_and_balance_change_no_bit(comm):
    for number, (name, blocks) in enumerate(_cases()):
        random = np.random.default_rng(number)
        seeds = random.uniform(-0.05, 1.05, (40 if name in ("polyhedron", "mixed") else 200, 3))
        seeds[::4] = (seeds[::4] * 4).round() / 4
        period = (1, None, None) if name in ("tetra", "triangle") else None
        domain = Domain(_own(comm, blocks), comm=comm, period=period, spare_memory=1e9)
        whole = Domain(blocks, comm=MPI.COMM_SELF, period=period)
        copied = 0
        for step_size, courant in ((0.06, None), (0.5, None), (0.3, 0.5)):
            how = {"steps": 4 if courant else 25, "step_size": step_size, "courant": courant}
            plain = advect(domain, seeds, settings=Settings(int(random.integers(1, 9))), **how)
            _assert_as_alone(plain, advect(whole, seeds, **how))
            with forced(random.integers(1000)):
                balanced = advect(domain, seeds, settings=Settings(balance=True), **how)
            assert_held_alike(balanced, plain)
            copied += balanced.counters.copied_bytes
        assert copied, name


def _paths_tracers_and_own_seeds(comm):
    for name, blocks in list(_cases())[1::4]:
        results = []
        for domain in (
            Domain(_own(comm, blocks), comm=comm, spare_memory=1e9),
            Domain(blocks, comm=MPI.COMM_SELF),
        ):
            tracers = Tracers(domain, Seeds.whole(domain, 60), record_every=2)
            with forced():
                for _ in range(2):
                    tracers.advance(domain, 5, 0.1, settings=Settings(balance=True))
            results.append(tracers.result_with_paths())
        _assert_as_alone(*results)
        if (paths := results[0].gather_paths()) is not None:
            assert np.array_equal(paths.positions, results[1].gather_paths().positions), name


def _a_particle_ends_on_the_rank_that_owns_its_cell(comm):
    mesh = Mesh.of("tetra", lattice((3, 3, 3)) + np.array([comm.rank, 0, 0]))
    blocks = [mesh.block(mesh.points * 0 + [1, 0, 0])]
    seeds = np.random.default_rng(0).uniform(0.1, 0.9, (50, 3)) * [comm.size, 1, 1]
    for steps in (0, 3):
        ends = advect(blocks, seeds, steps, 0.1, comm=comm).local
        assert len(ends)
        assert (ends.positions[:, 0].astype(int) == comm.rank).all()


def _overlapping_cells_cause_no_endless_exchange(comm):
    mesh = Mesh.of("hexahedron", lattice((4, 4, 4), 1.0, comm.rank))
    domain = Domain([mesh.block(swirl(mesh.points))], comm=comm, spare_memory=1e9)
    with forced(0):
        for balance in (False, True):
            result = advect(
                domain, Seeds.whole(domain, 200), 20, 0.05, settings=Settings(balance=balance)
            )
            assert comm.allreduce(len(result.local)) == 200


def _one_ranks_bad_mesh_raises_on_all(comm):
    good = np.ones((4, 3)), np.eye(4, 3) + comm.rank, {"tetra": [[0, 1, 2, 3]]}
    for place, value, words in (
        (2, {"tetra": [[0, 1, 2, 4]]}, "out of range"),
        (2, {"blob": [[0, 1, 2, 3]]}, "unknown cell type"),
        (1, np.full((4, 3), np.nan), "must be finite"),
    ):
        given = [value if (n, comm.rank) == (place, 1) else each for n, each in enumerate(good)]
        with pytest.raises(InputError, match=f"rank 1: block 0: .*{words}"):
            Domain([UnstructuredBlock(*given)], comm=comm)
    blocks = refined(lambda points, _: points, False, levels=[(8, 0, 0.5), (16, 0.25, 0.75)])
    with pytest.raises(InputError, match="do not nest"):
        Domain(_own(comm, blocks), comm=comm)


@pytest.mark.mpi
@pytest.mark.slow  # it compiles a kernel for each kind of mesh and of call
def test_on_three_ranks():
    checks = [
        _ranks_and_balance_change_no_bit,
        _paths_tracers_and_own_seeds,
        _a_particle_ends_on_the_rank_that_owns_its_cell,
        _overlapping_cells_cause_no_endless_exchange,
        _one_ranks_bad_mesh_raises_on_all,
    ]
    on_ranks(3, in_turn, checks)

"""Samples, stops, coordinates and sections over several ranks, against one, to the bit."""

import math
from dataclasses import replace

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_equal

from insitu_tune import InputError, Settings
from insitu_tune.advection import Block, Domain, Tracers, advect, ftle, poincare, sample_at
from tests.support.analyses import grid, heat, rolling_sphere, tokamak
from tests.support.balancing import forced
from tests.support.cells import Mesh, lattice, swirl
from tests.support.flows import share
from tests.support.jobs import in_turn, on_ranks
from tests.support.refined import refined

STOPS = ["T>311", "speed<0.1", "0.2,0.3,0.4:1,2,0.5", "x=0.5"]


def _cut(flow, *lines, axis=0, scalar=heat):
    """Five blocks of float32 that share no points, each with a float64 scalar."""
    for part in np.array_split(lines[axis], 5):
        points = grid(*(own := [*lines[:axis], part, *lines[axis + 1 :]]))
        yield Block(flow(points).astype("f4"), coords=own, scalars={"T": scalar(points)})


def _meshes():
    yield list(_cut(swirl, *[np.linspace(0, 1, 13)] * 3))
    mesh = Mesh.of("tetra", lattice((5, 5, 4), 0.25))
    blocks = mesh.cut(swirl(mesh.points), 5)
    yield [replace(block, scalars={"T": heat(block.points)}) for block in blocks]
    flows = (refined(lambda at, _, f=f: f(at), True, 2) for f in (swirl, lambda at: heat(at)))
    yield [replace(a, scalars={"T": b.velocity}) for a, b in zip(*flows, strict=True)]


def _alike(comm, blocks, call, **options):
    """`call` takes a domain and settings, and returns what rank 0 has gathered."""
    domain = Domain(share(blocks, comm), comm=comm, spare_memory=1e9, **options)
    alone = call(Domain(blocks, comm=MPI.COMM_SELF, **options), Settings())
    with forced(1):
        for settings in (Settings(3, launch_size=20), Settings(delay_send=False, balance=True)):
            found = call(domain, settings)
            for own, other in zip(found, alone, strict=True) if comm.rank == 0 else ():
                assert_equal(vars(own), vars(other))
    return alone


def _samples_and_stops(comm):
    seeds = np.random.default_rng(0).uniform(-0.02, 1.02, (150, 3))
    how = {"record_every": 3, "sample": ["T", "speed"], "stop": STOPS}

    def streamlines(domain, settings):
        result = advect(domain, seeds, 20, 0.05, settings=settings, **how)
        return result.gather(), result.gather_paths()

    def pathlines(domain, settings):
        tracers = Tracers(domain, seeds, **how)
        for _ in range(2):
            tracers.advance(domain, 7, 0.05, settings=settings)
        result = tracers.result_with_paths()
        return result.gather(), result.gather_paths()

    for number, blocks in enumerate(_meshes()):
        ends, _ = _alike(comm, blocks, pathlines if number == 0 else streamlines)
        assert {*ends.status_codes.tolist()} >= {0, 4, 5}
        assert (np.abs(ends.samples["T"] - 311) < 1e-4).any()


def _a_threshold_on_the_cells(comm):
    line, seeds = np.linspace(0, 1, 13), np.random.default_rng(0).uniform(0, 1, (99, 3))
    cells = _cut(lambda at: heat(at)[..., None].repeat(3, -1), *[line[1:] - 1 / 24] * 3, axis=1)
    cells = [replace(block, scalars=None) for block in cells]

    def call(domain, settings):
        domain.add_scalar("P", share(cells, domain.comm))
        how = {"record_every": 9, "sample": "P", "stop": "P>311"}
        return [advect(domain, seeds, 20, 0.05, settings=settings, **how).gather()]

    (ends,) = _alike(comm, next(_meshes()), call)
    assert (np.abs(ends.samples["P"] - 311) < 1e-3).any()


def _over_the_poles(comm):
    seeds = np.random.default_rng(0).uniform([0, -90], [360, 90], (100, 2))
    blocks = list(_cut(rolling_sphere, np.arange(0, 360, 6.0), np.arange(-87, 88, 6.0)))

    def call(domain, settings):
        result = advect(domain, seeds, 80, 0.04, settings=settings, sample="T", courant=0.5)
        return result.gather(), ftle(domain, (13, 7), 5, 0.04).gather()

    assert not _alike(comm, blocks, call, coordinates="geographic")[0].status_codes.any()


def _sections(comm):
    lines = np.linspace(2, 4, 9), np.arange(10) * math.pi / 5, np.linspace(-1, 1, 9)
    seeds = [[3 + radius, 0, 0] for radius in (0.1, 0.4, 0.7, 0.9, 5)]

    def call(domain, settings):
        found = poincare(domain, seeds, crossings=17, step_size=0.1, sample="T", settings=settings)
        return found.gather(), found.lines.gather()

    blocks = list(_cut(tokamak, *lines, axis=1))
    assert len(_alike(comm, blocks, call, coordinates="cylindrical")[0]) == 68


def _one_ranks_mistake_raises_on_all(comm):
    blocks, is_odd = share(next(_meshes()), comm), comm.rank == 1
    with pytest.raises(InputError, match="the scalar 'T'"):
        Domain([replace(b, scalars=None) if is_odd else b for b in blocks], comm=comm)
    with pytest.raises(InputError, match="coordinates differ"):
        Domain(blocks, comm=comm, coordinates="cylindrical" if is_odd else "cartesian")
    domain, names = Domain(blocks, comm=comm), ["T", "speed"][:: -1 if is_odd else 1]
    for call in (
        lambda: sample_at(domain, [], names),
        lambda: poincare(domain, [], section="x=0", sample=names),
        lambda: Tracers(domain, [], sample=["T"] * is_odd),
    ):
        with pytest.raises(InputError, match="the same on every rank"):
            call()
    for odd, message in (
        ({"sample": "P"}, "no scalar 'P'"),
        ({"stop": "0,0,0:0,0,0"}, "needs a normal"),
        ({"stop": "x=1"}, "the same on every rank"),
    ):
        with pytest.raises(InputError, match=message):
            advect(blocks, [[0.5] * 3], 1, 0.1, comm=comm, **odd if is_odd else {})


@pytest.mark.mpi
@pytest.mark.slow  # it compiles a kernel for each kind of mesh
def test_on_three_ranks():
    checks = [_samples_and_stops, _a_threshold_on_the_cells, _over_the_poles, _sections]
    checks += [_one_ranks_mistake_raises_on_all]
    on_ranks(3, in_turn, checks)

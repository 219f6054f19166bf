"""The tuned step, as the author of a simulation calls it."""

from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal

from insitu_tune import ENGINE_KNOBS, InputError, Tuner
from insitu_tune.advection import Domain, FtleLattice, Seeds, Tracers, advect, ftle
from insitu_tune.advection.backend import jit
from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.workflows import TunedEngine, TunedTracers
from tests.support.flows import assert_same, assert_same_paths, sampled, scattered, share, swirl
from tests.support.jobs import on_ranks


def _domain(comm, flow=swirl):
    return Domain(share(sampled(flow).cut((2, 1, 1)), comm), comm=comm)


def _frozen(comm, tuner):
    domain, cycles = _domain(comm), []
    engine = TunedEngine(tuner, flow_field="swirl", on_cycle=cycles.append, record_every=4)
    left = Seeds.region(domain, 40, (0.2, 0.2, 0.2), (0.8, 0.8, 0.8))
    for seeds, labels in ((left, {"seeding": "region"}), (scattered(30), {"name": "mine"})):
        tuned = engine.advect(domain, seeds, 20, 0.05, **labels)
        plain = advect(domain, seeds, 20, 0.05, record_every=4)
        assert_same_paths(tuned.gather_paths(), plain.gather_paths())
        assert cycles[-1].steps == plain.counters.steps
    found = engine.advect(domain, FtleLattice(domain, (6, 5, 4)), 3, 0.05).gather()
    if expected := ftle(domain, (6, 5, 4), 3, 0.05).gather():
        assert_array_equal(found.exponent, expected.exponent)
    assert ([cycle.number for cycle in cycles], engine.cycles) == ([0, 1, 2], 3)
    return [cycle.steps for cycle in cycles]


def _through_levels(comm, tuner):
    first, *later = (_domain(comm, lambda x, y, z, n=n: (n * (x - 1), 0, 0)) for n in range(3))
    engine, seeds = TunedEngine(tuner), [[0.99, 0.5, 0.5], [1.9, 0.5, 0.5]]
    tuned, plain = TunedTracers(engine, first, seeds, 5.0), Tracers(first, seeds, 5.0)
    lattice = FtleLattice(first, (3, 2, 2), (0.9, 0, 0), (1.1, 1, 1))
    stretched = TunedTracers(engine, first, lattice)
    for level in later:
        assert_same(
            tuned.advance(level, 20, 0.05).gather(), plain.advance(level, 20, 0.05).gather()
        )
        stretched.advance(level, 20, 0.05)
    assert_same(tuned.result().gather(), plain.result().gather())
    assert (tuned.tracers.time, tuned.tracers.moving) == (7.0, 1)
    if grid := stretched.result().gather():
        assert_allclose(grid.exponent, np.ones((3, 2, 2)), atol=1e-6)


def _refusals(comm, tuner):
    domain, last = _domain(comm), comm.rank == comm.size - 1
    with pytest.raises(InputError, match="steps must be a whole number"):
        TunedEngine(tuner).advect(domain, scattered(1), -1 if last else 1, 0.1)
    with pytest.raises(InputError, match="unknown kernel"):
        TunedEngine(tuner, kernel="abacus" if last else "cpu").advect(domain, scattered(1), 1, 0.1)
    with pytest.raises(InputError, match="either forward or backward"):
        TunedEngine(tuner, direction="both").advect(domain, FtleLattice(domain), 1, 0.1)


def _simulation(comm, log):
    with Tuner(comm=comm, log=log, knobs=ENGINE_KNOBS) as tuner:
        work = _frozen(comm, tuner)
        _through_levels(comm, tuner)
        _refusals(comm, tuner)
    if comm.rank == 0:
        records = list(read_cycle_log(log))
        assert [(r["name"], r["particles"], r["steps"], r["seeding"]) for r in records] == [
            ("streamlines", 40, 20, "region"),
            ("mine", 30, 20, "whole"),
            ("ftle", 120, 3, "whole"),
            ("pathlines", 2, 20, "whole"),
            ("ftle", 12, 20, "whole"),
            ("pathlines", 1, 20, "whole"),  # one has left
            ("ftle", 12, 20, "whole"),
        ]
        assert [(r["flow_field"], r["work"]) for r in records[:3]] == [("swirl", n) for n in work]
        assert [r["imbalance"] for r in records[:2]] == [comm.size, None]


def test_on_one_rank(tmp_path):
    _simulation(MPI.COMM_WORLD, tmp_path / "log")


@pytest.mark.mpi
def test_on_two_ranks(tmp_path):
    on_ranks(2, _simulation, tmp_path / "log")


def test_tracers_go_in_the_engines_direction():
    domain = _domain(MPI.COMM_WORLD, lambda x, y, z: (1, 0, 0))
    with Tuner(None) as tuner:
        tuned = TunedTracers(TunedEngine(tuner, direction="backward"), domain, [[1, 0.5, 0.5]])
        assert tuned.advance(domain, 2, 0.25).local.positions.tolist() == [[0.5, 0.5, 0.5]]


def _balanced_after_a_warm_up(comm):
    domain, options = _domain(comm), {"comm": comm, "model": None}
    seeds = Seeds.region(domain, 4000, (0.3, 0.3, 0.3), (0.7, 0.7, 0.7))
    with mock.patch.object(jit, "through_cache", wraps=jit.through_cache) as compiled:
        for balance in (False, True):
            with Tuner(knobs={"balance": [balance]}, **options) as tuner:
                engine = TunedEngine(tuner, threads=1)
                engine.warm_up(domain, 1e-3)
                tracers = TunedTracers(engine, domain, seeds)
                assert compiled.called  # so balancing is not compiled until it may be chosen
                compiled.reset_mock()
                results = (
                    engine.advect(domain, seeds, 500, 1e-3),
                    tracers.advance(domain, 500, 1e-3),
                )
            assert [result.counters.copied_bytes > 0 for result in results] == [balance] * 2
            assert [call.args[1].__name__ for call in compiled.call_args_list] == []


@pytest.mark.mpi
def test_no_timed_cycle_compiles():
    on_ranks(2, _balanced_after_a_warm_up)

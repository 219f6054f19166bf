"""`balance` in real MPI jobs. Each function that takes `comm` runs on every rank."""

import weakref
from unittest.mock import patch

import numpy as np
import pytest
from mpi4py import MPI

from insitu_tune import AdvectionError, InputError, Settings, TimeLimitError
from insitu_tune.advection import Block, Domain, Seeds, advect
from insitu_tune.advection.kernels.cpu.kernel import CpuKernel
from insitu_tune.advection.parallel.balance import copies, pilot, pilot_rule, sharing
from insitu_tune.core import memory
from tests.advection.test_cuda_kernel import OnDevice
from tests.support.balancing import assert_held_alike, forced
from tests.support.flows import assert_same_paths, rotation, sampled, scattered, share, swirl
from tests.support.jobs import in_turn, on_ranks

pytestmark = pytest.mark.mpi

BALANCE = {"settings": Settings(balance=True), "threads": 1}


def _eddies(x, y, z):
    """Closed cells, each a unit square, that no particle leaves."""
    return np.sin(np.pi * x) * np.cos(np.pi * y), -np.cos(np.pi * x) * np.sin(np.pi * y), 0.0


def _an_eddy_a_rank(comm, **options):
    """Return the domain, its blocks, and a call whose seeds are in a thin part of rank 0's."""
    grid = sampled(_eddies, (20 * comm.size + 1, 21, 41), high=(comm.size, 1, 1))
    blocks = share(grid.cut((comm.size, 1, 1)), comm)
    call = scattered(4000, (0.3, 0.3, 0.4), (0.7, 0.7, 0.6)), 300, 0.01
    return Domain(blocks, comm=comm, **options), blocks, call


def _busiest_over_mean(comm, result):
    return max(comm.allgather(result.local_counters.steps)) * comm.size / result.counters.steps


def _a_first_call_shares_the_steps_and_copies_part_of_a_block(comm):
    domain, blocks, call = _an_eddy_a_rank(comm)
    for _ in range(2):
        found, plain = advect(domain, *call, **BALANCE), advect(domain, *call)
        assert_held_alike(found, plain)
        assert found.counters.steps == plain.counters.steps
        assert _busiest_over_mean(comm, plain) == comm.size
        assert _busiest_over_mean(comm, found) < 1.2
        assert (found.local_counters.copied_bytes > 0) == (comm.rank > 0)
        assert found.local_counters.copied_bytes < blocks[0].velocity.nbytes / 2
        assert (plain.local_counters.idle_seconds > 0) >= (comm.rank > 0)
        blocks[0].velocity[...] *= -0.9  # the next call must not use an old copy


def _a_plan_serves_until_the_seeds_move_or_ranks_wait_or_it_does_not_fit(comm):
    domain, _, (seeds, *work) = _an_eddy_a_rank(comm)
    entries = domain.layout.balance_history

    def pilots(seeds, **last_call):
        for kind, entry in entries.items():
            calm = {"usual": 0, "waiting": 0, "stale_in": 1}
            entries[kind] = entry._replace(**calm | last_call)
        with patch.object(pilot, "run_pilot", wraps=pilot.run_pilot) as run_pilot:
            found = advect(domain, seeds, *work, **BALANCE)
        assert found.local_counters.copied_bytes <= (domain.spare_memory or np.inf)
        assert _busiest_over_mean(comm, found) < (comm.size if domain.spare_memory else 1.2)
        return run_pilot.call_count

    assert [pilots(seeds), pilots(seeds), pilots(seeds + 0.001)] == [1, 0, 0]
    assert [pilots(seeds, waiting=0.3), pilots(seeds, stale_in=0)] == [1, 1]
    moved = seeds + np.array([1, 0, 0])
    assert [pilots(moved), pilots(moved)] == [1, 0]
    domain.spare_memory = 60_000
    assert [pilots(moved), pilots(moved)] == [1, 0]


def _a_pilot_that_gave_no_plan_runs_again_after_enough_waiting(comm):
    domain, _, call = _an_eddy_a_rank(comm, spare_memory=0)
    assert advect(domain, *call, **BALANCE).counters.copied_bytes == 0
    domain.spare_memory = None
    with patch.object(pilot_rule, "_MORE_WAITING", 1):
        for kind, entry in (entries := domain.layout.balance_history).items():
            assert entry.stale_in < np.inf
            entries[kind] = entry._replace(stale_in=1e-6)
        copied = [advect(domain, *call, **BALANCE).counters.copied_bytes > 0 for _ in range(2)]
    assert copied == [False, True]


def _seeds_that_one_rank_gives_keep_their_ids(comm):
    domain, _, (positions, *work) = _an_eddy_a_rank(comm)
    positions = np.vstack([positions, [[-1, 0, 0], [np.nan, 0, 0]]])[: 5000 * (comm.rank == 1)]
    seeds = Seeds.local(positions, 7 * comm.size * np.arange(len(positions)))
    found = advect(domain, seeds, *work, **BALANCE)
    assert_held_alike(found, advect(domain, seeds, *work))
    assert _busiest_over_mean(comm, found) < 1.2


def _nothing_is_copied_that_cannot_pay(comm):
    domain, _, (crowd, steps, step_size) = _an_eddy_a_rank(comm)
    even = scattered(16_000, (0, 0, 0), (comm.size, 1, 1))
    with patch.object(pilot, "run_pilot", wraps=pilot.run_pilot) as run_pilot:
        for call in [(crowd[:50], 20), (even, steps), (np.empty((0, 3)), steps), (crowd, 0)]:
            assert advect(domain, *call, step_size, **BALANCE).counters.copied_bytes == 0
    assert run_pilot.call_count == 0


def _bunched_seeds_that_start_on_every_rank_and_drift_to_one_are_shared(comm):
    grid = sampled(lambda x, y, z: (1.0, 1.0, 0.0), (41, 41, 5), high=(1, 1, 1))
    domain = Domain(share(grid.cut((2, 2, 1)), comm), comm=comm)
    call = scattered(4000, (0.48, 0.48, 0), (0.52, 0.52, 1)), 400, 0.001
    found, plain = advect(domain, *call, **BALANCE), advect(domain, *call)
    assert_held_alike(found, plain)
    assert _busiest_over_mean(comm, found) < 1.5 < 3.5 < _busiest_over_mean(comm, plain)


def _blocks_that_particles_circle_through_are_pooled(comm):
    grid = sampled(rotation, (41, 21, 5))
    domain = Domain(share(grid.cut((2, 2, 1)), comm), comm=comm, spare_memory=1e6)
    call = scattered(4000, (0.9, 0.4, 0), (1.2, 0.7, 1)), 300, 0.1
    found, plain = advect(domain, *call, **BALANCE), advect(domain, *call)
    assert_held_alike(found, plain)
    assert found.counters.messages < plain.counters.messages / 4


def _less_memory_means_smaller_copies(comm):
    sizes = []
    for spare in (1e6, 40_000, 10_000, 0):
        domain, _, call = _an_eddy_a_rank(comm, spare_memory=spare)
        with forced():
            found = advect(domain, *call, **BALANCE)
        assert_held_alike(found, advect(domain, *call))
        sizes.append(max(comm.allgather(found.local_counters.copied_bytes)))
        assert sizes[-1] <= spare
    assert sizes[0] > sizes[1] > sizes[2] >= sizes[3] == 0

    domain, _, call = _an_eddy_a_rank(comm)
    with (
        patch.object(memory, "_NEGLIGIBLE", 0),
        patch.object(memory, "_node_rooms", lambda: [80_000 * comm.size]),
        patch("insitu_tune.advection.parallel.run.check_fits"),
        forced(),
    ):
        assert (
            0 < advect(domain, *call, **BALANCE).counters.copied_bytes <= 40_000 * (comm.size - 1)
        )


def _failing(comm, rank, error, function, when=lambda *_: True):
    def stand_in(*arguments):
        if comm.rank == rank and when(*arguments):
            raise error
        return function(*arguments)

    return stand_in


def _a_failed_allocation_drops_the_copies_and_not_the_call(comm):
    domain, _, call = _an_eddy_a_rank(comm)
    plain, launches, held = advect(domain, *call, record_every=50), [], []

    def in_mid_run(kernel, *_):
        if kernel._domain is domain:
            assert not any(fields() for fields in held), "the copies were kept"
            return False
        held.append(weakref.ref(kernel._domain.fields))
        return launches.append(1) or len(launches) > 1

    for owner, name, when in [
        (sharing, "CopyLayout", lambda *_: True),
        (copies.Copies, "_describe", lambda *_: True),
        (CpuKernel, "launch", in_mid_run),
    ]:
        failing = _failing(comm, 1, MemoryError, getattr(owner, name), when)
        settings = Settings(100, balance=True)
        with patch.object(owner, name, failing), forced():
            found = advect(domain, *call, record_every=50, settings=settings)
        assert found.counters.copied_bytes == 0
        assert_held_alike(found, plain)
        assert_same_paths(found.paths, plain.paths)
    assert len(launches) == 2 * (comm.rank == 1)


def _a_failure_while_copying_raises_on_all_and_leaves_no_message(comm):
    domain, _, call = _an_eddy_a_rank(comm)
    broken = _failing(comm, 0, OSError("a bad page"), copies.PACKERS[8])
    with forced():
        with (
            patch.dict(copies.PACKERS, {8: broken}),
            pytest.raises(AdvectionError, match="a bad page"),
        ):
            advect(domain, *call, **BALANCE)
        with pytest.raises(TimeLimitError):
            advect(domain, call[0], 10**9, 0.01, time_limit=0.05, **BALANCE)
        assert not domain.channel.Iprobe()
        assert_held_alike(advect(domain, *call, **BALANCE), advect(domain, *call))


def _bad_input_raises_on_all(comm):
    domain, blocks, call = _an_eddy_a_rank(comm)
    with pytest.raises(InputError, match="balance"):
        advect(domain, *call, settings=Settings(balance=comm.rank == 1))
    for spare in (-1, "1GB", np.nan):
        with pytest.raises(InputError, match="rank 1: spare_memory must be"):
            Domain(blocks, comm=comm, spare_memory=spare if comm.rank == 1 else None)


def _flat_fields_and_separate_components(comm):
    values = sampled(swirl).velocity.astype("f4")
    seeds, rows = scattered(200) * (1, 1, 0), slice(5 * comm.rank, 5 * comm.rank + 5)
    origin = (0.5 * comm.rank, 0, 0)
    for block in [
        Block(values[rows, :, 3, :2], origin[:2], 0.1),
        Block(tuple(np.asfortranarray(values[rows, ..., n]) for n in range(3)), origin, 0.1),
    ]:
        domain = Domain([block], comm=comm)
        for seed in range(3):
            with forced(seed):
                found = advect(domain, seeds, 30, 0.05, **BALANCE)
            assert_held_alike(found, advect(domain, seeds, 30, 0.05))
            assert found.counters.copied_bytes > 0


def test_on_four_ranks():
    checks = [
        _a_first_call_shares_the_steps_and_copies_part_of_a_block,
        _a_plan_serves_until_the_seeds_move_or_ranks_wait_or_it_does_not_fit,
        _a_pilot_that_gave_no_plan_runs_again_after_enough_waiting,
        _seeds_that_one_rank_gives_keep_their_ids,
        _nothing_is_copied_that_cannot_pay,
        _bunched_seeds_that_start_on_every_rank_and_drift_to_one_are_shared,
        _blocks_that_particles_circle_through_are_pooled,
        _less_memory_means_smaller_copies,
        _a_failed_allocation_drops_the_copies_and_not_the_call,
        _a_failure_while_copying_raises_on_all_and_leaves_no_message,
        _bad_input_raises_on_all,
        _flat_fields_and_separate_components,
    ]
    on_ranks(4, in_turn, checks, synchronous=True)


def _with_kernel(comm, kernel):
    hosts, seeds = sampled(swirl, dtype="f4").cut((3, 2, 1), shared=0), scattered(24)
    cases = [(hosts, None)]
    if kernel == "cuda":
        resident = [Block(OnDevice(b.velocity), b.origin, b.spacing) for b in hosts]
        cases.append((resident, sampled(rotation).cut((1, 3, 1))))
    for seed, (blocks, later) in enumerate(cases):
        options = {"kernel": kernel, "record_every": 4, "until": later and share(later, comm)}
        domain = Domain(share(blocks, comm), comm=comm)
        with forced(seed):
            found = advect(domain, seeds, 15, 0.13, **options, **BALANCE)
        plain = advect(domain, seeds, 15, 0.13, **options)
        assert_held_alike(found, plain)
        assert_same_paths(found.paths, plain.paths)
        assert found.counters.copied_bytes > 0
        assert comm.allreduce(found.local_counters.steps != plain.local_counters.steps, MPI.LOR)


def test_each_kernel(kernel):
    on_ranks(3, _with_kernel, kernel, synchronous=True)

"""Real MPI jobs. Each function that takes `comm` runs on every rank, and several share a job."""

import itertools
import time
from unittest.mock import Mock, patch

import numpy as np
import pytest
from mpi4py import MPI

from insitu_tune import AdvectionError, InputError, Settings, TimeLimitError
from insitu_tune.advection import Block, Domain, Seeds, advect
from insitu_tune.advection.kernels.cpu.kernel import CpuKernel
from insitu_tune.advection.parallel import exchange
from insitu_tune.advection.records import PAGE
from tests.support.flows import along_x, assert_same, rotation, sampled, scattered, share, swirl
from tests.support.jobs import in_turn, on_ranks

pytestmark = pytest.mark.mpi

EVERY_SETTING = [Settings(*v) for v in itertools.product((None, 1, 7), (True, False), (None, 33))]


def _alone(blocks, *arguments, period=None):
    return advect(Domain(blocks, comm=MPI.COMM_SELF, period=period), *arguments).gather()


def _the_same_bits_for_any_ranks_and_settings(comm):
    seeds = scattered(300)
    for stretch, shared, period in [(1.0, 1, None), (1.0, 0, (2.1, None, None)), (1.4, 0, None)]:
        grid = sampled(swirl, stretch=stretch, dtype=np.float32)
        expected = _alone([grid.block()], seeds, 60, 0.13, period=period)
        blocks = share(grid.cut((2, 2, 2), shared, ghosts=1), comm)
        domain = Domain(blocks, comm=comm, period=period)
        for settings in EVERY_SETTING:
            assert_same(advect(domain, seeds, 60, 0.13, settings=settings).gather(), expected)


def _the_same_bits_on_one_and_three(comm):
    _the_same_bits_for_any_ranks_and_settings(comm.Split(comm.rank == 0))


def _a_kernel_gives_its_one_rank_answer(comm, kernel):
    blocks, seeds = sampled(swirl).cut((2, 2, 1), shared=0), scattered(40)
    expected = advect(blocks, seeds, 25, 0.13, kernel=kernel, comm=MPI.COMM_SELF).gather()
    domain = Domain(share(blocks, comm), comm=comm)
    for settings in (Settings(), Settings(3, False), Settings(None, False, 4)):
        result = advect(domain, seeds, 25, 0.13, kernel=kernel, settings=settings)
        assert_same(result.gather(), expected)
        assert result.counters.messages > 0


def _who_holds_overlapping_blocks_does_not_matter(comm, kernel):
    blocks, seeds = sampled(swirl).cut((3, 2, 1), shared=4), scattered(30)
    for number, block in enumerate(blocks):
        block.velocity[...] += 1e-8 * number  # round-off, which shows whose values were used
    expected = advect(blocks, seeds, 25, 0.13, kernel=kernel, comm=MPI.COMM_SELF).gather()
    domain = Domain(share(blocks[::-1], comm), comm=comm, check_overlap=comm.rank == 0)
    assert_same(advect(domain, seeds, 25, 0.13, kernel=kernel).gather(), expected)
    with pytest.raises(InputError, match="same on every rank"):
        Seeds.whole(domain, 100, seed=comm.rank)


def _no_particle_is_lost_in_hand_over(comm):
    diagonal = sampled(lambda x, y, z: (1, 1, 1), (11, 11, 11), high=(2, 2, 2)).cut((2, 2, 2))
    crowd = np.full((3 * PAGE, 3), 0.5)
    crowd[:, 0], crowd[:10_000] = 0.999, 0.999
    domain = Domain(share(diagonal, comm), comm=comm)
    for settings in (Settings(), Settings(1, False, 5000)):
        if found := advect(domain, crowd, 10, 0.07, settings=settings).gather():
            assert (found.ids == np.arange(len(crowd))).all()
            np.testing.assert_allclose(found.positions, crowd + 0.7)


def _one_circling_particle_takes_all_its_steps(comm):
    advance = CpuKernel._advance
    if comm.rank == 2:
        CpuKernel._advance = lambda *arguments: time.sleep(0.002) or advance(*arguments)
    domain = Domain(share(sampled(rotation).cut((2, 2, 1)), comm), comm=comm)
    for call in range(100):
        seeds = Seeds.local([[1.3, 0.5, 0.5]] * (comm.rank == 0), [call] * (comm.rank == 0))
        result = advect(domain, seeds, 40, 0.3, settings=EVERY_SETTING[call % len(EVERY_SETTING)])
        assert result.counters.steps == 40
        assert result.local.ids.tolist() in ([], [call])
    assert not domain.channel.Iprobe()
    CpuKernel._advance = advance


def _ranks_without_blocks_or_seeds(comm):
    blocks = sampled(along_x).cut((2, 1, 1))
    domain = Domain(blocks[comm.rank - 1 : comm.rank] if comm.rank else [], comm=comm)
    for seeds in (scattered(10), [[0.9, 0.5, 0.5]], np.empty((0, 3)), [[5, 5, 5], [-1, 0, 0]]):
        assert_same(advect(domain, seeds, 10, 0.03).gather(), _alone(blocks, seeds, 10, 0.03))


def _delay_send_holds_particles_back(comm):
    domain = Domain(share(sampled(along_x).cut((2, 1, 1)), comm), comm=comm)
    seeds = np.linspace((0.005, 0.5, 0.5), (0.995, 0.5, 0.5), 100)  # one leaves at each step
    for values, messages in [((10, True), 1), ((10, False), 10), ((None, False, 25), 4)]:
        counters = advect(domain, seeds, 100, 0.01, settings=Settings(*values)).counters
        assert counters.messages in (messages, messages + (not values[1]))
        assert counters.steps == 10_000
        assert counters.comm_seconds > 0


def _bad_input_on_one_rank_raises_on_all(comm):
    odd = comm.rank == comm.size - 1
    blocks, seeds = share(sampled(along_x).cut((comm.size, 1, 1)), comm), scattered(5)
    good = {"blocks": blocks, "seeds": seeds, "steps": 3, "step_size": 0.1, "comm": comm}
    own = blocks[0]
    for change, cause in [
        ({"blocks": [Block(own.velocity[..., 0, 0])]}, "velocity must be"),
        ({"blocks": [Block(own.velocity, own.origin, 0.07)]}, "do not fit together"),
        ({"blocks": [Block(2 * own.velocity, own.origin, 0.1)]}, "different velocities"),
        ({"seeds": seeds + 1e-9}, "differ between ranks"),
        ({"seeds": seeds[:, :2]}, "seeds must be"),
        ({"seeds": Seeds.local(seeds)}, "own Seeds"),
        ({"steps": 4}, "same on every rank"),
        ({"steps": -1}, f"rank {comm.size - 1}: steps must be"),
        ({"step_size": np.nan}, "step size"),
    ]:
        with pytest.raises(InputError, match=cause):
            advect(**(good | change if odd else good))
    assert advect(**good).counters.steps > 0


def _a_failure_raises_on_all_and_leaves_no_message(comm):
    blocks, seeds = sampled(rotation).cut((2, 2, 1)), scattered(2000, (0.7, 0.2, 0), (1.3, 0.8, 1))
    domain, advance = Domain(share(blocks, comm), comm=comm), CpuKernel._advance
    expected = _alone(blocks, seeds, 50, 0.1)
    for launches, settings in itertools.product((0, 3), (Settings(), Settings(2, False))):
        calls = itertools.count()

        def failing(*arguments, calls=calls, launches=launches):
            if comm.rank == 1 and next(calls) == launches:
                raise MemoryError("no room")
            return advance(*arguments)

        CpuKernel._advance = failing
        with pytest.raises(AdvectionError, match="rank 1: MemoryError: no room"):
            advect(domain, seeds, 10**9, 0.1, settings=settings)
        CpuKernel._advance = advance
        assert_same(advect(domain, seeds, 50, 0.1).gather(), expected)
    with pytest.raises(TimeLimitError):
        advect(domain, seeds, 10**9, 0.1, time_limit=np.float32(0.2))


def _a_rank_with_no_room_for_arrivals_raises_on_all(comm):
    domain = Domain(share(sampled(along_x).cut((2, 1, 1)), comm), comm=comm)
    call = np.full((2 * PAGE + 1, 3), (0.95, 0.5, 0.5)), 2, 0.1
    expected = advect(domain, *call).gather()
    short = Mock(uint8=np.uint8, empty=Mock(side_effect=MemoryError))
    with patch.object(exchange, "np", short), pytest.raises(AdvectionError, match="1: MemoryError"):
        advect(domain, *call)
    assert not domain.channel.Iprobe()
    assert_same(advect(domain, *call).gather(), expected)


def _sub_communicators_advect_side_by_side(comm):
    half = comm.Split(comm.rank % 2)
    blocks, seeds = sampled(swirl).cut((2, 1, 1), shared=0), scattered(50 + comm.rank % 2)
    theirs = half.Irecv(np.empty(1), MPI.ANY_SOURCE, MPI.ANY_TAG)  # the simulation's own traffic
    found = advect(share(blocks, half), seeds, 40, 0.1, comm=half).gather()
    assert_same(found, _alone(blocks, seeds, 40, 0.1))
    assert not theirs.Test()
    theirs.Cancel()
    theirs.Wait()
    half.Free()


_SENDS = [
    _no_particle_is_lost_in_hand_over,
    _one_circling_particle_takes_all_its_steps,
    _a_failure_raises_on_all_and_leaves_no_message,
    _a_rank_with_no_room_for_arrivals_raises_on_all,
]
_BITS, _BAD_INPUT = _the_same_bits_for_any_ranks_and_settings, _bad_input_on_one_rank_raises_on_all


@pytest.mark.parametrize(
    ("ranks", "synchronous", "checks"),
    [
        (2, True, [_BITS, _BAD_INPUT, _delay_send_holds_particles_back]),
        (3, True, [_BAD_INPUT, _ranks_without_blocks_or_seeds]),
        (4, True, [_BITS, _ranks_without_blocks_or_seeds, *_SENDS]),
        (
            4,
            False,
            [_the_same_bits_on_one_and_three, _sub_communicators_advect_side_by_side, *_SENDS],
        ),
    ],
    ids=["2-synchronous", "3-synchronous", "4-synchronous", "4-eager"],
)
def test_on_several_ranks(ranks, synchronous, checks):
    on_ranks(ranks, in_turn, checks, synchronous=synchronous)


def _with_kernel(comm, kernel):
    _a_kernel_gives_its_one_rank_answer(comm, kernel)
    _who_holds_overlapping_blocks_does_not_matter(comm, kernel)


def test_each_kernel(kernel):
    on_ranks(3, _with_kernel, kernel, synchronous=True)

"""Growth with ranks, blocks and particles, by counting."""

import sys
import tracemalloc

import numpy as np
import pytest

from insitu_tune import Settings
from insitu_tune.advection import Block, Domain, Seeds, advect
from insitu_tune.advection.parallel.pod import PodLoop
from insitu_tune.advection.records import MOVING, PAGE, in_pages
from insitu_tune.core.boxes import BoxIndex
from tests.support.jobs import launcher, on_ranks, run, succeeded

NON_BLOCKING = {"Isend", "Improbe", "Iallreduce"}


def _channel(comm):
    """A ring of ranks, round which everything flows at the same speed."""
    flow = np.zeros((10, 4, 4, 3), np.float32)
    flow[..., 0] = 1
    return Domain([Block(flow, (comm.rank, 0, 0), 0.1)], comm=comm, period=(comm.size, None, None))


def _only_neighbours(comm):
    calls, in_loop = [], []

    class Spy:
        def __getattr__(self, name):
            def call(*arguments, **options):
                if in_loop:
                    calls.append((name, arguments))
                return getattr(channel, name)(*arguments, **options)

            return call if callable(getattr(channel, name)) else getattr(channel, name)

    def watched(*arguments, loop=PodLoop._advect):
        in_loop.append(True)
        loop(*arguments)
        in_loop.clear()

    domain = _channel(comm)
    channel, domain.channel, PodLoop._advect = domain.channel, Spy(), watched
    result = advect(domain, Seeds.whole(domain, 1000 * comm.size), 10, 0.05)
    assert result.local_counters.messages == 1
    assert {name for name, _ in calls} == NON_BLOCKING
    assert {words[1] for name, words in calls if name == "Isend"} == {(comm.rank + 1) % comm.size}
    assert {words[0].nbytes for name, words in calls if name == "Iallreduce"} == {24}


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [2, 4])
def test_the_main_loop_never_blocks_and_talks_only_to_neighbours(ranks):
    on_ranks(ranks, _only_neighbours)


@pytest.mark.slow  # eight ranks
def test_the_scale_script_gets_the_one_rank_answer():
    done = succeeded(run([*launcher(8), sys.executable, "-m", "mpi4py", "-m", "benchmarks.ranks"]))
    assert "the one-rank answer" in done.stdout


@pytest.mark.parametrize("settings", [Settings(), Settings(2, False, 10_000)])
def test_a_particle_takes_at_most_150_bytes(settings):
    domain, count = Domain([Block(np.ones((9, 9, 9, 3)))]), 500_000
    seeds = np.random.default_rng(0).uniform(0, 8, (count, 3))
    tracemalloc.start()
    advect(domain, seeds, 8, 0.25, settings=settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 41 * count < peak <= 150 * count


def test_no_message_is_over_a_page():
    parts = [np.zeros(size, MOVING) for size in (5, 7, 3 * PAGE + 1, PAGE - 1, 2)]
    assert [len(page) for page in in_pages(parts)] == [12, PAGE, PAGE, PAGE, 1, PAGE - 1, 2]


def test_a_look_up_among_30000_uneven_blocks_reads_few():
    random = np.random.default_rng(0)
    edges = np.cumsum(random.integers(4, 40, (3, 33)), axis=1)
    corners = np.indices((32, 32, 32)).reshape(3, -1)
    low, high = (np.take_along_axis(edges, corners + step, 1).T for step in (0, 1))
    index = BoxIndex(np.hstack([low, high]), edges[:, -1])
    assert np.diff(index.starts).mean() < 10
    assert np.diff(index.starts).max() <= 64


def test_a_look_up_among_equal_blocks_reads_one_and_its_halo_boxes():
    corners = 8 * np.indices((6, 6, 6)).reshape(3, -1).T
    mesh = Domain([Block(np.ones((8, 8, 8, 3)), corner) for corner in corners]).mesh
    assert np.diff(mesh.bin_starts).max() == 4

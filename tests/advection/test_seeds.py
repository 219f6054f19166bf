import numpy as np
import pytest
from mpi4py import MPI

from insitu_tune import InputError
from insitu_tune.advection import Domain, Seeds, advect
from tests.support.flows import along_x, assert_same, sampled, share
from tests.support.jobs import on_ranks

GENERATORS = [
    lambda domain: Seeds.whole(domain, 5000),
    lambda domain: Seeds.whole(domain, 1),
    lambda domain: Seeds.whole(domain, 0),
    lambda domain: Seeds.region(domain, 999, seed=3),
    lambda domain: Seeds.region(domain, 3000, (-1, 0.2, -2), (2.5, 0.9, 3)),
    lambda domain: Seeds.line(domain, 1001, (2, 1, 1), (-0.5, 0, 0)),
    lambda domain: Seeds.lattice(domain, (21, 11, 9)),
]


@pytest.fixture
def domain():
    return Domain([sampled(along_x).block()])


def _in_id_order(seeds):
    assert sorted(seeds.ids) == list(range(len(seeds.ids)))
    return seeds.positions[np.argsort(seeds.ids)]


def test_whole_seeding_is_even_and_depends_on_its_seed(domain):
    points = _in_id_order(Seeds.whole(domain, 100_003))
    counts, _ = np.histogramdd(points, bins=3, range=[(0, 2), (0, 1), (0, 1)])
    assert counts.sum() == 100_003
    assert counts.std() < 0.02 * counts.mean()
    assert not np.isin(Seeds.whole(domain, 100_003, seed=1).positions, points).any()


def test_region_line_and_lattice_lie_where_they_should(domain):
    region = _in_id_order(Seeds.region(domain, 5000))
    np.testing.assert_allclose(
        [region.min(0), region.max(0)], [[0.8, 0.4, 0.4], [1.2, 0.6, 0.6]], 0.01
    )
    line = _in_id_order(Seeds.line(domain, 300, (0, 0, 0), (2, 1, 0.5)))
    np.testing.assert_allclose(line, np.linspace((0, 0, 0), (2, 1, 0.5), 300))
    lattice = _in_id_order(Seeds.lattice(domain, (13, 1, 30))).reshape(13, 30, 3)
    np.testing.assert_allclose(lattice[:, 7, 0], np.linspace(0, 2, 13))
    np.testing.assert_allclose(lattice[4, :, 1:], np.linspace((0.5, 0), (0.5, 1), 30))


def test_bad_generator_arguments(domain):
    with pytest.raises(InputError, match="number of particles"):
        Seeds.whole(domain, -1)
    with pytest.raises(InputError, match="finite point"):
        Seeds.line(domain, 5, (0, 0, np.nan), (1, 1, 1))


def _same_set_made_in_place(comm):
    blocks = sampled(along_x).cut((3, 3, 1), shared=0)
    del blocks[4]  # a hole
    for period in (None, (None, None, 1.1)):
        alone = Domain(blocks, comm=MPI.COMM_SELF, period=period)
        spread = Domain(blocks[3 * comm.rank : 3 * comm.rank + 3], comm=comm, period=period)
        for generate in GENERATORS:
            expected = advect(alone, generate(alone), 0, 1.0).gather()
            assert_same(advect(spread, generate(spread), 0, 1.0).gather(), expected)
            assert advect(spread, generate(spread), 1, 1e-300).counters.messages == 0


@pytest.mark.mpi
def test_generators_make_the_same_set_in_place_on_any_ranks():
    on_ranks(4, _same_set_made_in_place)


def _every_way_of_passing_seeds(comm):
    domain = Domain(share(sampled(along_x).cut((2, 1, 1)), comm), comm=comm)
    seeds = np.linspace((0.1, 0.5, 0.5), (2.2, 0.5, 0.5), 10)
    everywhere = advect(domain, seeds, 4, 0.125)
    expected = everywhere.gather()
    assert comm.allreduce(len(everywhere.local)) == 10
    rows = np.array_split(np.arange(10), comm.size)[comm.rank]
    for given in (
        seeds if comm.rank == 0 else None,
        Seeds.local(seeds[rows]),
        Seeds.local(seeds[9 - rows], ids=9 - rows),
    ):
        assert_same(advect(domain, given, 4, 0.125).gather(), expected)
    resumed = advect(domain, advect(domain, seeds, 1, 0.125).local, 3, 0.125).gather()
    if comm.rank == 0:
        assert (resumed.positions == expected.positions).all()
    else:
        assert resumed is None


@pytest.mark.mpi
def test_seeds_may_be_everywhere_on_rank_0_or_local():
    on_ranks(3, _every_way_of_passing_seeds)

"""A replay against the real loop's counts, which need no clock; and its search."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from mpi4py import MPI

from insitu_tune import Settings, Workload
from insitu_tune.advection import advect
from insitu_tune.files import load_field
from insitu_tune.prediction import Replay, load_costs
from insitu_tune.prediction import replay as replay_module
from insitu_tune.prediction.costs import Seconds
from insitu_tune.prediction.segments import cut_grid, split_routes
from insitu_tune.prediction.trace import trace_routes
from tests.support.jobs import on_ranks

CPU = load_costs("cpu")


def alone(source="tokamak:32", **options):
    return load_field(source, comm=MPI.COMM_SELF, **options)


def steps_by_rank(segments, ranks):
    is_segment = np.ones(len(segments.rank), bool)
    is_segment[segments.offsets[1:] - 1] = False
    return np.bincount(
        segments.rank[is_segment], np.diff(segments.step, append=0)[is_segment], ranks
    )


def _check_steps(comm, flat):
    cases = [
        ("tank:32", "region", 0.01, {}),
        ("tokamak:32", "whole", -0.01, {"blocks": (3, 2, 2)}),
        ("turbulence:32", "whole", 0.01, {"period": (32 / 31, 32 / 31, None)}),
        (flat, "whole", 0.05, {"axes": "xyc"}),
    ]
    for source, seeding, step_size, options in cases:
        blocks, workload = options.pop("blocks", None), Workload(1500, 300, seeding)
        field, whole = load_field(source, blocks=blocks, **options), alone(source, **options)
        real = advect(field.domain, field.seeds(1500, seeding), 300, step_size)
        trace = trace_routes(whole, workload, step_size, comm.size)
        segments = split_routes(trace, cut_grid(whole, blocks, comm.size), 10**6)
        found, expected = (
            steps_by_rank(segments, comm.size),
            comm.allgather(real.local_counters.steps),
        )
        assert found.sum() == real.counters.steps, source
        # A step that starts on one rank may be finished by the next.
        np.testing.assert_allclose(found, expected, atol=0.02 * max(expected), err_msg=source)

        replay = Replay(whole, workload, step_size, comm.size, CPU, blocks=blocks, trace=trace)
        seeded = advect(field.domain, field.seeds(1500, seeding), 1, step_size * 1e-9)
        fullest = max(comm.allgather(len(seeded.local)))
        assert replay.imbalance == pytest.approx(fullest * comm.size / 1500, rel=0.02)


@pytest.mark.mpi
def test_each_rank_takes_the_steps_that_it_really_does(tmp_path):
    x, y = np.meshgrid(*[np.linspace(-1, 1, 21)] * 2, indexing="ij")
    np.save(tmp_path / "flat.npy", np.stack([-y, x], axis=-1) * 5)
    on_ranks(4, _check_steps, str(tmp_path / "flat.npy"))


def _check_balance(comm):
    field, workload = load_field("tank:32"), Workload(20_000, 500, "region")
    only_steps = replace(
        CPU, seconds=Seconds(*[0.0] * len(Seconds._fields))._replace(call=1e-9, step=1.0)
    )
    replay = Replay(alone("tank:32"), workload, 0.005, comm.size, only_steps)
    busiest = []
    for balance in (False, True):
        settings = Settings(None, False, 20, balance=balance)
        real = advect(field.domain, field.seeds(20_000, "region"), 500, 0.005, settings=settings)
        busiest.append(max(comm.allgather(real.local_counters.steps)))
        replayed = replay.run(settings)
        assert busiest[-1] * 0.9 < replayed.seconds < busiest[-1] * 1.3
        work = replayed.seconds * (1 - replayed.idle_share) * comm.size
        assert work == pytest.approx(real.counters.steps, rel=0.05)
    assert busiest[1] < busiest[0] / 2


@pytest.mark.mpi
def test_balance_shares_the_steps_as_it_really_does():
    on_ranks(4, _check_balance)


def _check_launches(comm):
    field = load_field("tokamak:32")
    replay = Replay(alone(), Workload(1000, 400, "region"), 0.01, comm.size, CPU)
    for settings in (Settings(20, launch_size=10), Settings(None, False, 5)):
        real = advect(field.domain, field.seeds(1000, "region"), 400, 0.01, settings=settings)
        assert replay.run(settings).launches == pytest.approx(real.counters.launches, rel=0.1)


@pytest.mark.mpi
def test_the_launches_are_the_real_loops():
    on_ranks(2, _check_launches)


def test_a_sample_gives_what_all_the_routes_would(monkeypatch):
    arguments = alone(), Workload(40_000, 200, "region"), 0.01, 27, CPU
    sample = Replay(*arguments)
    monkeypatch.setattr("insitu_tune.prediction.trace._LEAST_ROUTES", 40_000)
    whole = Replay(*arguments)
    assert (sample.routes, whole.routes) == (2048, 40_000)
    for settings in (Settings(), Settings(20, False), Settings(None, False, 200)):
        assert sample.run(settings).seconds == pytest.approx(whole.run(settings).seconds, rel=0.1)


@pytest.mark.parametrize("costs", ["cpu", "gpu"])
@pytest.mark.parametrize("source", ["tank:32", "tokamak:32"])
def test_the_search_is_as_good_as_a_grid(source, costs):
    replay = Replay(alone(source), Workload(10**7, 300, "region"), 0.01, 16, load_costs(costs))
    sizes = [None, 5, 15, 50, 150], [None, 10**3, 10**4, 10**5, 10**6]
    grid = itertools.product(sizes[0], (True, False), sizes[1], (True, False))
    least = min(replay.run(Settings(*each[:3], balance=each[3])).seconds for each in grid)
    settings, best = replay.best()
    assert best == replay.run(settings)
    assert best.seconds < 1.05 * least < replay.run(Settings()).seconds
    two = replay.best(["batch_size", "delay_send"], Settings(launch_size=500))[0]
    assert (two.launch_size, two.balance) == (500, False)


def test_one_rank_never_waits_and_keeps_the_default():
    settings, best = Replay(alone(), Workload(10**5, 100), 0.01, 1, CPU).best()
    assert (settings, best.idle_share, best.messages) == (Settings(), 0, 0)


def test_without_spare_memory_balance_gains_nothing():
    arguments = alone(), Workload(10**6, 300, "region"), 0.01, 16, CPU
    roomy, tight = Replay(*arguments), Replay(*arguments, spare_memory=0)
    default = roomy.run(Settings()).seconds
    assert roomy.run(Settings(balance=True)).seconds < 0.7 * default
    assert tight.run(Settings(balance=True)).seconds == pytest.approx(default, rel=0.01)


def test_a_limit_cuts_a_run_off():
    replay = Replay(alone(), Workload(10**5, 100), 0.01, 8, CPU)
    limit = replay.run(Settings()).seconds / 2
    assert replay.run(Settings(), limit)[::5] == (limit, True)


def test_a_bound_on_the_segments_keeps_whole_routes(monkeypatch):
    arguments = alone(), Workload(10**6, 300), 0.01, 8, CPU
    full = Replay(*arguments).run(Settings()).seconds
    monkeypatch.setattr(replay_module, "_MOST_SEGMENTS", 3000)
    fewer = Replay(*arguments)
    assert 100 < fewer.routes < 1500
    assert fewer.run(Settings()).seconds == pytest.approx(full, rel=0.2)

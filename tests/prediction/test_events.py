"""The compiled simulation of the loop, against one in plain Python that moves each particle."""

import math
import random
from collections import deque

import numpy as np
import pytest

from insitu_tune import Settings
from insitu_tune.prediction.costs import Seconds
from insitu_tune.prediction.events import play
from insitu_tune.prediction.segments import Segments

FREE = Seconds(*[0.0] * len(Seconds._fields))


def played(routes, ranks, settings, costs, lanes=1, particles=None, limit=math.inf):
    """A route is a list of segments, and a segment is a rank and its steps."""
    rank = [each for route in routes for each in [*(rank for rank, _ in route), 0]]
    step = [each for route in routes for each in np.cumsum([0, *(steps for _, steps in route)])]
    offsets = np.cumsum([0, *(len(route) + 1 for route in routes)])
    segments = Segments(offsets, *np.array([rank, step, step], np.int32))
    how = particles or len(routes), settings, float(lanes), costs, limit
    return play(segments, np.arange(len(routes)), ranks, *how)


def reference(routes, ranks, settings, costs, lanes):
    """Return the seconds, the sum of the ranks' waiting, the launches and the messages."""
    queues, held, inboxes = ([deque() for _ in range(ranks)] for _ in range(3))
    for route in routes:
        queues[route[0][0]].append(deque(map(list, route)))
    clock, waits, busy, launches, messages = [0.0] * ranks, [False] * ranks, 0.0, 0, 0

    def due(rank):
        if not waits[rank]:
            return clock[rank]
        return max(clock[rank], inboxes[rank][0][0]) if inboxes[rank] else math.inf

    while (start := due(rank := min(range(ranks), key=due))) < math.inf:
        now, queue, inbox = start, queues[rank], inboxes[rank]
        if not (settings.delay_send and queue):
            peers = len({segments[0][0] for segments in held[rank]})
            now += peers * costs.message + len(held[rank]) * costs.transfer / 2
            messages += peers
            while held[rank]:
                segments = held[rank].popleft()
                inboxes[segments[0][0]].append((now + costs.latency, segments))
            before = len(queue)
            while inbox and inbox[0][0] <= now:
                queue.append(inbox.popleft()[1])
            now += (len(queue) - before) * costs.transfer / 2
        waits[rank] = not queue
        if queue:
            launched = [queue.popleft() for _ in list(queue)[: settings.launch_size]]
            steps = [min(segments[0][1], settings.batch_size or math.inf) for segments in launched]
            left = 0
            for segments, taken in zip(launched, steps, strict=True):
                segments[0][1] -= taken
                if segments[0][1]:
                    queue.append(segments)
                    continue
                left += 1
                segments.popleft()
                held[rank].extend([segments] if segments else [])
            rounds = max(steps) + max(len(steps) - lanes, 0) * np.mean(steps) / lanes
            now += costs.launch + len(steps) * costs.load + bool(left) * costs.compaction
            now += rounds * costs.round + sum(steps) * costs.step
            launches += 1
        clock[rank], busy = now, busy + now - start
    return max(clock), max(clock) * ranks - busy, launches, messages


@pytest.mark.parametrize("seed", range(60))
def test_random_jobs_agree_with_the_reference(seed):
    draw = random.Random(seed)
    ranks, routes = draw.randint(2, 7), []
    for _ in range(draw.randint(1, 40)):
        holders = np.cumsum([draw.randrange(1, ranks) for _ in range(draw.randint(1, 6))]) % ranks
        routes.append([(rank, draw.randint(1, 30)) for rank in holders.tolist()])
    sizes = [draw.choice([None, 1, 3, 10]) for _ in range(2)]
    settings = Settings(sizes[0], draw.random() < 0.5, sizes[1])
    costs, lanes = Seconds(*(draw.uniform(0.1, 9) for _ in FREE)), draw.choice([1, 4, 100])
    found = played(routes, ranks, settings, costs, lanes)
    expected = reference(routes, ranks, settings, costs, lanes)
    found = found.seconds, found.idle_seconds, found.launches, found.messages
    assert found == pytest.approx(expected)


def test_small_launches_make_a_pipeline_of_a_chain_of_ranks():
    routes, costs = [[(0, 10), (1, 10), (2, 10)]] * 100, FREE._replace(step=1.0)
    assert played(routes, 3, Settings(), costs)[:2] == (3000, 6000)
    assert played(routes, 3, Settings(None, False, 1), costs)[:2] == (1020, 60)


def test_a_launch_lasts_as_long_as_its_slowest_lane():
    routes, costs = [[(0, 1000)], *[[(0, 1)]] * 99], FREE._replace(round=1.0)
    assert played(routes, 1, Settings(), costs, lanes=100).seconds == 1000


@pytest.mark.parametrize("launch_size", [None, 7, 100, 250, 1000])
def test_a_packet_costs_what_its_particles_would(launch_size):
    costs = FREE._replace(step=1.0, launch=50.0, load=2.0, transfer=3.0)
    route, settings = [(0, 10), (1, 20)], Settings(None, False, launch_size)
    whole = played([route] * 10_000, 2, settings, costs)
    sample = played([route] * 100, 2, settings, costs, particles=10_000)
    assert sample.seconds == pytest.approx(whole.seconds, rel=0.02)
    assert sample.launches == pytest.approx(whole.launches, rel=0.05)


def test_a_run_past_its_limit_is_given_up():
    routes, costs = [[(0, 100)]], FREE._replace(step=1.0)
    stopped = played(routes, 1, Settings(1), costs, limit=10.0)
    assert (stopped.seconds, stopped.launches) == (math.inf, 11)

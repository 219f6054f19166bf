"""Play the POD loop on the segments of a sample, as a discrete-event simulation. Compiled code.

A route is a packet that stands for `weight` particles. A rank's event is the end of a launch, or
the arrival of a message while it waits. The settings act through `advection/schedule.py`.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from insitu_tune.advection.backend.jit import EntryPoint, array_of, inlined
from insitu_tune.advection.records import PAGE
from insitu_tune.advection.schedule import communicates, particles_to_launch, steps_to_launch
from insitu_tune.core.settings import Settings
from insitu_tune.prediction.costs import Seconds
from insitu_tune.prediction.segments import Segments
from insitu_tune.prediction.trace import MOST_STEPS, Integers

_EVENT_EFFORT = 4  # an event costs the simulation about as much as so many moves of a packet
# Packets are in linked lists: a rank's queue, what it holds to send, and its inbox.
_LIST = np.dtype([("head", "i4"), ("tail", "i4"), ("count", "i4")], align=True)
_PACKET = np.dtype(
    [("next", "i4"), ("segment", "i4"), ("end", "i4"), ("left", "i4"), ("arrival", "f8")],
    align=True,
)
_QUEUE, _HELD, _INBOX = range(3)
_RANK = np.dtype(
    [
        ("waiting_since", "f8"),  # NaN while it works
        ("idle", "f8"),
        ("comm", "f8"),
        ("launches", "f8"),
        ("messages", "f8"),
        ("repeats", "f8"),  # the real launches that its last one stands for
        ("owed", "f8"),  # the fraction of a packet by which its launches have been short
        ("stamp", "i8"),  # the last event that sent it a message
    ],
    align=True,
)


class _Job(NamedTuple):
    """The settings, with 0 for "all", and the costs."""

    batch_size: int
    delay_send: int
    launch_size: int
    weight: float
    lanes: float
    seconds: Seconds
    limit: float


class _State(NamedTuple):
    """What changes as the loop runs.

    Attributes:
        due: The time of each rank's next event.
        earliest: A tournament tree over `due`. Node 1 has the rank whose event is next.
    """

    packets: Annotated[Any, array_of(_PACKET)]
    ranks: Annotated[Any, array_of(_RANK)]
    lists: Annotated[Any, array_of(_LIST, 2)]
    due: Annotated[Any, array_of(np.float64)]
    earliest: Annotated[Any, array_of(np.int32)]


class Played(NamedTuple):
    """One run of the loop. Apart from `seconds`, the times and counts are sums over the ranks.

    Attributes:
        seconds: Until the last particle ended; or infinity, if that was past the limit.
        effort: What the simulation itself cost, in moves of a packet.
    """

    seconds: float
    idle_seconds: float
    comm_seconds: float
    launches: float
    messages: float
    effort: int


class Replayed(NamedTuple):
    """A whole simulated call: the loop, and the work before and after it.

    Apart from `seconds`, the times and counts are sums over the ranks.

    Attributes:
        idle_share: The ranks' mean share of the call in which they had no particles to advect.
        cut_off: The call was stopped at its limit, which is given as its `seconds`.
        effort: What the simulation itself cost, in moves of a packet.
    """

    seconds: float
    idle_share: float
    comm_seconds: float
    messages: int
    launches: int
    cut_off: bool = False
    effort: int = 0


def play(
    segments: Segments,
    order: Integers,
    ranks: int,
    particles: int,
    settings: Settings,
    lanes: float,
    seconds: Seconds,
    limit: float,
) -> Played:
    """Run the loop until every route has ended. `order` is that in which the routes are queued."""
    weight, leaves = particles / segments.routes, 1 << (ranks - 1).bit_length()
    sizes = settings.batch_size or 0, int(settings.delay_send), settings.launch_size or 0
    state = _State(
        np.zeros(segments.routes, _PACKET),
        np.zeros(ranks, _RANK),
        np.zeros((ranks, 3), _LIST),
        np.full(leaves, math.inf),
        np.arange(-leaves, leaves, dtype=np.int32).clip(min=0),
    )
    end, effort = _play(segments, order, _Job(*sizes, weight, lanes, seconds, limit), state)
    own = state.ranks
    idle = float(own["idle"].sum() + np.nansum(min(end, limit) - own["waiting_since"]))
    comm, launches, messages = (float(own[name].sum()) for name in ("comm", "launches", "messages"))
    return Played(end, idle, comm + idle, launches, messages, effort)


def _run_events(segments: Segments, order: Any, job: _Job, state: _State) -> tuple[float, int]:
    for route in order:
        packet = state.packets[route]
        packet["segment"], packet["end"] = segments.offsets[route], segments.offsets[route + 1] - 1
        packet["left"] = segments.step[packet["segment"] + 1] - segments.step[packet["segment"]]
        _append(state, state.lists[segments.rank[packet["segment"]], _QUEUE], route)
    for node in range(len(state.due) - 1, 0, -1):
        state.earliest[node] = state.earliest[2 * node]
    for rank in range(len(state.ranks)):
        state.ranks[rank]["waiting_since"] = math.nan
        _schedule(state, rank, 0.0)

    end, effort = 0.0, 0
    while state.due[state.earliest[1]] < math.inf:
        rank = state.earliest[1]
        if state.due[rank] > job.limit:
            return math.inf, effort
        effort += _EVENT_EFFORT
        now, moved = _iterate(segments, job, state, rank, effort)
        end, effort = max(end, now), effort + moved
    return end, effort


@inlined
def _iterate(
    segments: Segments, job: _Job, state: _State, rank: int, event: int
) -> tuple[float, int]:
    """Make one iteration of `PodLoop`. Return the time afterwards, and the packets moved."""
    now = state.due[rank]
    own, queue, inbox = state.ranks[rank], state.lists[rank, _QUEUE], state.lists[rank, _INBOX]
    if own["waiting_since"] <= now:
        own["idle"] += now - own["waiting_since"]
        own["waiting_since"] = math.nan
    if communicates(job.delay_send != 0, queue["count"]):
        done = _receive(job, state, rank, _send(segments, job, state, rank, now, event))
        own["comm"] += done - now
        now = done
    if queue["count"]:
        seconds, moved = _launch(segments, job, state, rank)
        _schedule(state, rank, now + seconds)
        return now + seconds, moved
    own["waiting_since"] = now
    _schedule(state, rank, state.packets[inbox["head"]]["arrival"] if inbox["count"] else math.inf)
    return now, 0


@inlined
def _launch(segments: Segments, job: _Job, state: _State, rank: int) -> tuple[float, int]:
    """Advance the front of the queue. Return the seconds taken, and the packets moved."""
    own, queue, costs = state.ranks[rank], state.lists[rank, _QUEUE], job.seconds
    size = particles_to_launch(job.launch_size, math.ceil(queue["count"] * job.weight))
    packets = size / job.weight + own["owed"]
    count = min(max(int(packets), 1), queue["count"])
    own["owed"] = packets % 1 if count < queue["count"] else 0.0
    batch, steps, longest = steps_to_launch(job.batch_size, MOST_STEPS), 0, 0
    queued = queue["count"]
    for _ in range(count):
        route = _pop(state, queue)
        packet = state.packets[route]
        taken = min(packet["left"], batch)
        packet["left"], steps, longest = packet["left"] - taken, steps + taken, max(longest, taken)
        if packet["left"]:
            _append(state, queue, route)
        elif packet["segment"] + 1 < packet["end"]:
            segment = packet["segment"] + 1
            packet["segment"], packet["left"] = (
                segment,
                segments.step[segment + 1] - segments.step[segment],
            )
            _append(state, state.lists[rank, _HELD], route)

    # Where a packet is larger than the launch size, this stands for several launches.
    particles = count * job.weight
    own["repeats"] = repeats = max(particles / size, 1.0) if count == 1 else 1.0
    own["launches"] += repeats
    # A launch lasts as long as its slowest lane, and the particles beyond the lanes follow.
    rounds = (
        repeats * longest + max(particles - repeats * job.lanes, 0.0) * steps / count / job.lanes
    )
    seconds = repeats * costs.launch + particles * costs.load + rounds * costs.round
    seconds += min(repeats, (queued - queue["count"]) * job.weight) * costs.compaction
    return seconds + steps * job.weight * costs.step, count


@inlined
def _send(segments: Segments, job: _Job, state: _State, rank: int, now: float, event: int) -> float:
    """Send what is held, in a message for each rank and page. Return the time afterwards."""
    own, held, costs = state.ranks[rank], state.lists[rank, _HELD], job.seconds
    particles, route, peers = held["count"] * job.weight, held["head"], 0
    for _ in range(held["count"]):
        other = state.ranks[segments.rank[state.packets[route]["segment"]]]
        peers, other["stamp"] = peers + (other["stamp"] != event), event
        route = state.packets[route]["next"]
    messages = max(peers * (1.0 if job.delay_send else own["repeats"]), particles / PAGE)
    own["messages"] += messages
    now += messages * costs.message + particles * costs.transfer / 2
    while held["count"]:
        route = _pop(state, held)
        to, arrival = segments.rank[state.packets[route]["segment"]], now + costs.latency
        state.packets[route]["arrival"] = arrival
        _append(state, state.lists[to, _INBOX], route)
        if state.due[to] == math.inf:
            _schedule(state, to, max(arrival, state.ranks[to]["waiting_since"]))
    return float(now)


@inlined
def _receive(job: _Job, state: _State, rank: int, now: float) -> float:
    """Queue what has arrived. Return the time afterwards."""
    inbox, count = state.lists[rank, _INBOX], 0
    while inbox["count"] and state.packets[inbox["head"]]["arrival"] <= now:
        _append(state, state.lists[rank, _QUEUE], _pop(state, inbox))
        count += 1
    return float(now + count * job.weight * job.seconds.transfer / 2)


@inlined
def _append(state: _State, items: Any, route: int) -> None:
    if items["count"]:
        state.packets[items["tail"]]["next"] = route
    else:
        items["head"] = route
    items["tail"], items["count"] = route, items["count"] + 1


@inlined
def _pop(state: _State, items: Any) -> Any:
    route = items["head"]
    items["head"], items["count"] = state.packets[route]["next"], items["count"] - 1
    return route


@inlined
def _schedule(state: _State, rank: int, time: float) -> None:
    due, earliest = state.due, state.earliest
    due[rank], node = time, len(due) + rank
    while node > 1:
        other = earliest[node ^ 1]
        is_earlier = due[other] < time
        rank, time = (other, due[other]) if is_earlier else (rank, time)
        node >>= 1
        earliest[node] = rank


_play = EntryPoint(_run_events, Segments, array_of(np.int64), _Job, _State)

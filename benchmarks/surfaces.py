"""Simulated costs of settings: many shapes, with noise and spikes. No clock and no MPI."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from insitu_tune import Settings, Workload

CYCLES = 300
NOISE, SPIKE_RATE, SPIKE_SIZES = 0.05, 0.03, (1.5, 5.0)

Cost = Callable[[int, int | None, bool], float]  # of a cycle, a batch size and delay send


class Chooser(Protocol):
    def choose(self, workload: Workload) -> Settings: ...

    def record(self, seconds: float) -> None: ...


@dataclass(frozen=True)
class Shape:
    """A cost relative to the default's: an overhead for each launch, and a dip.

    Attributes:
        overhead: What a batch size of 1 adds.
        dip: The share saved at its bottom.
        centre: Its batch size.
        width: Its standard deviation, in the logarithm of the batch size.
        other: How much of the dip the other value of delay send has.
        eager: What turning delay send off adds everywhere.
        toll: What any batch size adds.
    """

    steps: int
    overhead: float
    dip: float
    centre: float
    width: float
    delay_send: bool
    other: float
    eager: float
    toll: float

    def __call__(self, batch_size: int | None, delay_send: bool) -> float:
        cost = 1 + self.eager * (not delay_send)
        if batch_size is None or batch_size >= self.steps:
            return cost
        here, end = (
            math.exp(-((math.log(size / self.centre) / self.width) ** 2) / 2)
            for size in (batch_size, self.steps)
        )
        nearness = max(here - end, 0) / (1 - end)  # a batch of nearly all steps gains nothing
        cost *= 1 - self.dip * nearness * (1 if delay_send == self.delay_send else self.other)
        return cost + self.toll + self.overhead * (1 / batch_size - 1 / self.steps)


class Case(NamedTuple):
    workload: Workload
    cost: Cost
    phases: tuple[range, ...]  # in each, one setting is best
    balanced: Cost | None = None  # the cost with `balance`, if that changes it

    def of(self, cycle: int, settings: Settings) -> float:
        cost = self.balanced if settings.balance and self.balanced else self.cost
        return cost(cycle, settings.batch_size, settings.delay_send)


class Tally(NamedTuple):
    """Times summed over cases, without the noise."""

    tuned: float = 0.0
    default: float = 0.0
    best: float = 0.0

    @property
    def share(self) -> float:
        return (self.default - self.tuned) / (self.default - self.best)

    @property
    def slowdown(self) -> float:
        return self.tuned / self.default - 1


def _shape(
    draw: random.Random, width: tuple[float, float], delay_send: bool | None = None
) -> Shape:
    def spread(low: float, high: float) -> float:
        return math.exp(draw.uniform(math.log(low), math.log(high)))

    while True:
        steps = draw.choice((100, 1_000, 1_000, 10_000))
        shape = Shape(
            steps,
            overhead=spread(0.5, 200),
            dip=draw.uniform(0.15, 0.55),
            centre=spread(4, steps / 3),
            width=draw.uniform(*width),
            delay_send=draw.random() < 0.5 if delay_send is None else delay_send,
            other=draw.choice((0, 0, 0.3, 0.7)),
            eager=draw.choice((0, 0.03, 0.1)),
            toll=draw.choice((0, 0, 0.03)),
        )
        if _best(lambda _, b, d, s=shape: s(b, d), steps, range(1)) < 0.9:  # type: ignore[misc]
            return shape


def _case(
    first: Shape,
    later: Shape | None = None,
    level: Callable[[int], float] = lambda _: 1.0,
    change: int = CYCLES // 2,
) -> Case:
    def cost(cycle: int, batch_size: int | None, delay_send: bool) -> float:
        return level(cycle) * (later if later and cycle >= change else first)(
            batch_size, delay_send
        )

    phases = (range(change), range(change, CYCLES)) if later else (range(CYCLES),)
    return Case(Workload(10_000, first.steps, "region"), cost, phases)


def _trend(draw: random.Random) -> Callable[[int], float]:
    factor, period = draw.choice((0.4, 0.7, 1.5, 3.0)), draw.uniform(80, 300)
    if draw.random() < 0.6:
        return lambda cycle: float(factor ** (cycle / CYCLES))
    return lambda cycle: 1 + 0.25 * math.sin(math.tau * cycle / period)


def _flat(draw: random.Random) -> Shape:
    return replace(_shape(draw, _BROAD), dip=0)


def _changing(draw: random.Random, appears: bool) -> Case:
    """Half of the time the default's own cost stays as it was, so that nothing gives notice."""
    gain, change = _shape(draw, (0.6, 2.0)), draw.randrange(100, 180)
    jump = draw.choice((1, 1, 0.7, 1.5))
    shapes = (replace(gain, dip=0), gain) if appears else (gain, replace(gain, dip=0))
    return _case(*shapes, lambda cycle: jump if cycle >= change else 1, change)


def _balancing(draw: random.Random, gain: float, dips: bool) -> Case:
    """With `gain` over 1, `balance` gives that speedup and leaves the sizes nothing to add."""
    shape = _shape(draw, _BROAD, False) if dips else _flat(draw)
    shape = replace(shape, dip=min(shape.dip, 0.35))
    balanced = replace(shape, dip=0) if gain > 1 else shape
    return _case(shape)._replace(balanced=_case(balanced, level=lambda _: 1 / gain).cost)


_BROAD, _NARROW = (1.0, 2.2), (0.4, 0.7)
FAMILIES: dict[str, Callable[[random.Random], Case]] = {
    "broad, delay send off": lambda draw: _case(_shape(draw, _BROAD, False)),
    "broad, delay send on": lambda draw: _case(_shape(draw, _BROAD, True)),
    "narrow": lambda draw: _case(_shape(draw, _NARROW)),
    "trending": lambda draw: _case(_shape(draw, (0.5, 2.0)), level=_trend(draw)),
    "a gain appears": lambda draw: _changing(draw, True),
    "a gain vanishes": lambda draw: _changing(draw, False),
    "no gain": lambda draw: _case(_flat(draw)),
    "no gain, trending": lambda draw: _case(_flat(draw), level=_trend(draw)),
}
STEADY, CHANGING, FLAT = (list(FAMILIES)[part] for part in (slice(4), slice(4, 6), slice(6, 8)))
BALANCING: dict[str, Callable[[random.Random], Case]] = {
    "balance gains": lambda draw: _balancing(draw, draw.uniform(1.5, 2), draw.random() < 0.5),
    "only a size gains": lambda draw: _balancing(draw, 0.98, True),
    "nothing gains": lambda draw: _balancing(draw, 0.98, False),
}


def cases(family: str, count: int, seed: int = 0) -> Iterator[Case]:
    draw = random.Random(f"{family} {seed}")
    return ((FAMILIES | BALANCING)[family](draw) for _ in range(count))


def play(case: Case, chooser: Chooser, seed: float | str = 0, cycles: int = CYCLES) -> Tally:
    """Run the first `cycles` of a case."""
    draw, tuned = random.Random(seed), 0.0
    for cycle in range(cycles):
        tuned += (cost := case.of(cycle, chooser.choose(case.workload)))
        chooser.record(cost * disturbance(draw))
    default = sum(case.cost(cycle, None, True) for cycle in range(cycles))
    costs, steps = [case.cost, *filter(None, [case.balanced])], case.workload.steps
    phases = [range(each.start, min(each.stop, cycles)) for each in case.phases]
    best = sum(min(_best(cost, steps, phase) for cost in costs) for phase in phases if phase)
    return Tally(tuned, default, best)


def disturbance(draw: random.Random) -> float:
    spike = draw.uniform(*SPIKE_SIZES) if draw.random() < SPIKE_RATE else 1.0
    return spike * math.exp(draw.gauss(0, NOISE))


def total(tallies: list[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


def _best(cost: Cost, steps: int, phase: range) -> float:
    """The time of the best fixed settings, over a phase."""
    sizes = [None, *np.unique(np.geomspace(1, steps, 120).round()).astype(int).tolist()]
    pairs = [(size, delay) for size in sizes for delay in (True, False)]
    best = min(pairs, key=lambda pair: cost(phase[0], *pair))
    return sum(cost(cycle, *best) for cycle in phase)

"""Simulated costs of settings: several shapes, kinds of noise and ways to report waiting."""

import itertools
import math
import random
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from insitu_tune import ENGINE_KNOBS, Settings, Workload

CYCLES, PARTICLES = 300, 10_000
NOISE, SPIKE_RATE, SPIKE_SIZES = 0.05, 0.03, (1.5, 5.0)


class Chooser(Protocol):
    def choose(self, workload: Workload) -> Settings: ...

    def record(self, seconds: float, *, idle: float | None = None) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Surface:
    """A cycle's time and waiting, where the default takes 1. By itself it has nothing to gain.

    Attributes:
        launch: What each further launch adds.
        gain: The waiting that the best settings can remove.
        stuck: The waiting that no settings remove.
        eager: What turning delay send off adds.
        toll: What any batch size adds.
        balanced: The share of `gain` that `balance` removes. It adds 2% of busy time.
        declared: For each of the user's knobs, a factor for each value.
    """

    steps: int
    launch: float
    gain: float = 0.0
    stuck: float = 0.0
    eager: float = 0.0
    toll: float = 0.0
    balanced: float = 0.0
    declared: tuple[tuple[float, ...], ...] = ()

    def __call__(self, settings: Settings) -> tuple[float, float]:
        batches = max(self.steps / (settings.batch_size or self.steps), 1)
        slices = max(PARTICLES / (settings.launch_size or PARTICLES), 1)
        removed = self.removed(batches, slices, settings.delay_send)
        waiting = self.gain * (1 - removed) * (1 - self.balanced * settings.balance) + self.stuck
        busy = 1 - self.gain - self.stuck + self.launch * (math.ceil(batches) * slices - 1)
        busy += self.eager * (not settings.delay_send) + self.toll * (batches > 1)
        busy += 0.02 * settings.balance
        factor = math.prod(self.declared[int(k[1:])][v] for k, v in settings.extra.items())  # type: ignore[call-overload]
        return factor * (busy + waiting), factor * waiting

    def removed(self, batches: float, slices: float, delay_send: bool) -> float:
        return 0.0

    def best(self, engine: bool) -> float:
        """The time of the best fixed settings, among the engine's four or the paper's two."""
        counts = np.unique(np.geomspace(1, self.steps, 40 if engine else 90).round())
        batches = [math.ceil(self.steps / count) for count in counts]
        launches = [round(PARTICLES / 1.5**n) for n in range(14 if engine else 1)]
        grid = itertools.product(batches, (True, False), launches, (False, True)[: 1 + engine])
        least = min(self(Settings(b, d, n, balance=e))[0] for b, d, n, e in grid)
        return least * math.prod(map(min, self.declared))


@dataclass(frozen=True, kw_only=True)
class Dip(Surface):
    """A bell in the log of the batch size. The other value of delay send has `other` of it."""

    centre: float
    width: float
    delay_send: bool
    other: float

    def removed(self, batches: float, slices: float, delay_send: bool) -> float:
        here, end = (
            math.exp(-((math.log(self.steps / count / self.centre) / self.width) ** 2) / 2)
            for count in (batches, 1)
        )
        return max(here - end, 0) / (1 - end) * (1 if delay_send == self.delay_send else self.other)


@dataclass(frozen=True, kw_only=True)
class Pipeline(Surface):
    """As the engine: sending early feeds the other ranks, the sooner the more launches it makes.

    Attributes:
        half: The further launches that remove half of the waiting.
        by_batch: The power to which the batch size's launches count.
    """

    half: float
    by_batch: float

    def removed(self, batches: float, slices: float, delay_send: bool) -> float:
        further = batches**self.by_batch * slices - 1
        return 0.0 if delay_send else further / (further + self.half)


@dataclass(frozen=True, kw_only=True)
class Bowl(Surface):
    """A parabola in the log of the batch size, whose far side is waiting too."""

    centre: float

    def removed(self, batches: float, slices: float, delay_send: bool) -> float:
        removed = 1 - (math.log(batches) / math.log(self.steps / self.centre) - 1) ** 2
        return min(removed, 0) if delay_send else removed


class Case(NamedTuple):
    """A run: `first` until the cycle `change`, and then `later`; all times scaled by `level`."""

    first: Surface
    later: Surface | None = None
    change: int = CYCLES
    level: Callable[[int], float] = lambda _: 1.0
    engine: bool = False

    @property
    def knobs(self) -> Mapping[str, Iterable[Hashable]]:
        built_in = ENGINE_KNOBS if self.engine else {"batch_size": "auto", "delay_send": "auto"}
        declared = {f"k{n}": range(len(each)) for n, each in enumerate(self.first.declared)}
        return {**built_in, **declared}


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


def _spread(draw: random.Random, low: float, high: float) -> float:
    return math.exp(draw.uniform(math.log(low), math.log(high)))


def _dip(draw: random.Random, width: tuple[float, float] = (0.6, 2.2)) -> Surface:
    steps = draw.choice((100, 1_000, 1_000, 10_000))
    return Dip(
        steps=steps,
        launch=_spread(draw, 0.5, 200) / steps,
        gain=draw.uniform(0.15, 0.55),
        stuck=draw.choice((0.01, 0.05, 0.2)),
        eager=draw.choice((0, 0.03, 0.1)),
        toll=draw.choice((0, 0, 0.03)),
        centre=_spread(draw, 4, steps / 3),
        width=draw.uniform(*width),
        delay_send=draw.random() < 0.5,
        other=draw.choice((0, 0, 0.3, 0.7)),
    )


def _pipeline(draw: random.Random, by_batch: float = 1.0) -> Surface:
    return Pipeline(
        steps=draw.choice((200, 1_000, 5_000)),
        launch=_spread(draw, 2e-4, 0.03),
        gain=draw.uniform(0.2, 0.6),
        stuck=draw.choice((0.01, 0.05, 0.2)),
        eager=draw.choice((0, 0.02)),
        half=_spread(draw, 0.7, 12),
        by_batch=by_batch,
    )


def _bowl(draw: random.Random) -> Surface:
    steps = draw.choice((500, 1_000, 4_000))
    gain, centre = draw.uniform(0.15, 0.45), steps / _spread(draw, 4, 100)
    return Bowl(steps=steps, launch=_spread(draw, 1e-5, 1e-3), gain=gain, stuck=0.03, centre=centre)


def _gainful(
    draw: random.Random,
    make: Callable[[random.Random], Surface] | None = None,
    engine: bool = False,
) -> Case:
    """Draw until the best settings save 10% or more."""
    make = make or draw.choice((_dip, _pipeline, _bowl))
    while (surface := make(draw)).best(engine) > 0.9:
        pass
    return Case(surface, engine=engine)


def _four_knobs(draw: random.Random, balanced: float) -> Case:
    by_batch = draw.choice((0, 0.5, 1))
    return _gainful(draw, lambda _: replace(_pipeline(draw, by_batch), balanced=balanced), True)


def _trend(draw: random.Random) -> Callable[[int], float]:
    factor, period = draw.choice((0.4, 0.7, 1.5, 3.0)), draw.uniform(80, 300)
    if draw.random() < 0.6:
        return lambda cycle: float(factor ** (cycle / CYCLES))
    return lambda cycle: 1 + 0.25 * math.sin(math.tau * cycle / period)


def _changing(draw: random.Random, appears: bool) -> Case:
    """The default's time moves with its waiting, or stays as it was, or moves for another cause."""
    gainful, change = _gainful(draw).first, draw.randrange(100, 180)
    flat = replace(gainful, gain=0)
    ratio = draw.choice((1 - gainful.gain, 1 - gainful.gain, 1, 1, 0.7, 1.5))
    first, later = (flat, gainful) if appears else (gainful, flat)
    return Case(first, later, change, lambda cycle: ratio if (cycle < change) == appears else 1)


def _flat(draw: random.Random, stuck: tuple[float, float]) -> Case:
    like = draw.choice((_dip, _pipeline))(draw)
    surface = replace(like, gain=0, stuck=draw.uniform(*stuck))
    return Case(surface, engine=draw.random() < 0.5)


def _dear_launches(draw: random.Random) -> Case:
    surface = Surface(steps=draw.choice((100, 1_000, 2_000)), launch=draw.choice((0.2, 0.5, 1)))
    return Case(replace(surface, stuck=draw.choice((0.01, 0.3))), engine=draw.random() < 0.5)


def _declared(draw: random.Random, base: Case, count: int) -> Case:
    """Add knobs of the user's. The first two gain, and the others lose a little or nothing."""
    knobs = []
    for n in range(count):
        size = draw.choice((2, 3, 5))
        best, depth = draw.randrange(1, size), draw.uniform(0.1, 0.3)
        bowl = [1 - depth + depth * min((value / best - 1) ** 2, 2) for value in range(size)]
        knobs.append(tuple(bowl if n < 2 else [1, *(draw.uniform(1, 1.1) for _ in bowl[1:])]))
    return base._replace(first=replace(base.first, declared=tuple(knobs)))


_Families = dict[str, Callable[[random.Random], Case]]
STEADY: _Families = {
    "broad dip": lambda draw: _gainful(draw, lambda _: _dip(draw, (1.0, 2.2))),
    "narrow dip": lambda draw: _gainful(draw, lambda _: _dip(draw, (0.4, 0.7))),
    "pipeline": lambda draw: _gainful(draw, _pipeline),
    "bowl": lambda draw: _gainful(draw, _bowl),
    "trending": lambda draw: _gainful(draw)._replace(level=_trend(draw)),
    "four knobs, sizes gain": lambda draw: _four_knobs(draw, 0),
    "four knobs, balance gains": lambda draw: _four_knobs(draw, draw.uniform(0.6, 1)),
}
CHANGING: _Families = {
    "a gain appears": lambda draw: _changing(draw, True),
    "a gain appears, the default's time unchanged": lambda draw: _changing(draw, True)._replace(
        level=lambda _: 1.0
    ),
    "a gain vanishes": lambda draw: _changing(draw, False),
}
FLAT: _Families = {
    "no gain, little waiting": lambda draw: _flat(draw, (0, 0.03)),
    "no gain, much waiting": lambda draw: _flat(draw, (0.1, 0.5)),
}
DECLARED: _Families = {
    "a declared knob, no waiting": lambda draw: _declared(draw, _flat(draw, (0, 0.02)), 1),
    "seven knobs": lambda draw: _declared(draw, _four_knobs(draw, draw.choice((0, 0.8))), 3),
}
FAMILIES = STEADY | CHANGING | FLAT | DECLARED | {"dear launches": _dear_launches}


def cases(family: str, count: int, seed: int = 0) -> Iterator[Case]:
    draw = random.Random(f"{family} {seed}")
    return (FAMILIES[family](draw) for _ in range(count))


def disturbance(draw: random.Random) -> float:
    spike = draw.uniform(*SPIKE_SIZES) if draw.random() < SPIKE_RATE else 1.0
    return spike * math.exp(draw.gauss(0, NOISE))


def _heavy_tailed(draw: random.Random) -> float:
    """The log is 15% of Student's t with three degrees of freedom."""
    return math.exp(0.15 * draw.gauss(0, 1) / math.sqrt(draw.gammavariate(1.5, 2) / 3))


# Each gives a cycle's random factor. The second number is the period of a cycle 1.5 times slower.
NOISES: dict[str, tuple[Callable[[random.Random], float], int | None]] = {
    "usual": (disturbance, None),
    "no spikes": (lambda draw: draw.lognormvariate(0, NOISE), None),
    "heavy tails": (_heavy_tailed, None),
    **{f"period {period}": (disturbance, period) for period in (2, 3, 5)},
}
# The reported waiting, from its true share, the undisturbed time and the disturbed time.
_REPORTS: list[Callable[[random.Random, float, float, float], float]] = [
    lambda draw, share, _, seconds: share * seconds,
    lambda draw, share, _, seconds: share * seconds * draw.lognormvariate(0, 0.1),
    lambda draw, share, _, seconds: (share + draw.gauss(0, 0.02)) * seconds,
    lambda draw, share, calm, _: share * calm * draw.lognormvariate(0, NOISE),
]


def play(
    case: Case,
    chooser: Chooser,
    seed: float | str = 0,
    cycles: int = CYCLES,
    noise: str = "usual",
    waiting: bool = False,
) -> Tally:
    """Run the first `cycles` of a case. With `waiting`, one of the ways to report it is drawn."""
    draw, (scatter, period) = random.Random(seed), NOISES[noise]
    report, phase = draw.choice(_REPORTS), draw.randrange(period or 1)
    workload = Workload(PARTICLES, case.first.steps, "region")
    best = {each: each.best(case.engine) for each in filter(None, (case.first, case.later))}
    tallies = []
    for cycle in range(cycles):
        surface = case.later if case.later and cycle >= case.change else case.first
        level = case.level(cycle) * (1.5 if period and cycle % period == phase else 1)
        time, waited = surface(chooser.choose(workload))
        seconds = time * level * scatter(draw)
        idle = min(max(report(draw, waited / time, time * level, seconds), 0), seconds)
        chooser.record(seconds, idle=idle if waiting else None)
        tallies.append(Tally(time * level, level, best[surface] * level))
    return total(tallies)


def total(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))

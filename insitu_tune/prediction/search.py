"""Find the quickest settings of a replay: by a grid where runs are cheap, and a pattern search."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from insitu_tune.core.settings import Settings
from insitu_tune.prediction.events import Replayed

_GRID_EFFORT, _MOST_EFFORT = 4 * 10**7, 9 * 10**7  # moves of a packet, for each value of `balance`
_LEAST_GAIN = 1.01  # a setting that gains less stays as it was
_SMALLEST_SHARE = 4**-5  # of the steps or of the fullest rank's seeds, that the grid tries


def best_settings(
    run: Callable[[Settings, float], Replayed],
    free: Collection[str],
    base: Settings,
    steps: int,
    fullest: int,
) -> tuple[Settings, Replayed]:
    """Vary the `free` settings of `base`.

    Args:
        run: Takes settings, and the seconds after which it may give up.
        fullest: The most seeds that a rank has.
    """
    whole = {"batch_size": steps, "launch_size": fullest}
    sizes = {name: size for name, size in whole.items() if name in free}
    balances = [base.balance, not base.balance][: 1 + ("balance" in free)]
    found = [
        _Search(run, replace(base, balance=balance), sizes, "delay_send" in free).finish()
        for balance in balances
    ]
    return found[-1] if found[-1][1].seconds * _LEAST_GAIN < found[0][1].seconds else found[0]


class _Search:
    """A search at one value of `balance`. `sizes` has, for each free size, what "all" comes to."""

    def __init__(
        self,
        run: Callable[[Settings, float], Replayed],
        base: Settings,
        sizes: dict[str, int],
        delay_is_free: bool,
    ) -> None:
        self._run, self._base, self._sizes = run, base, sizes
        self._delays = [False, True] if delay_is_free else [base.delay_send]
        self._best, self._results = base, {base: run(base, math.inf)}
        self._effort = self._results[base].effort

    def finish(self) -> tuple[Settings, Replayed]:
        self._try(self._starts())
        self._descend(factor=4)
        self._try(self._grid(), _GRID_EFFORT)
        self._descend(factor=2)
        limit = self._results[self._best].seconds * _LEAST_GAIN
        simpler = [self._base]
        simpler += [replace(self._best, **{n: getattr(self._base, n)}) for n in self._sizes]
        for settings in simpler:
            if self._result(settings).seconds < limit:
                return settings, self._results[settings]
        return self._best, self._results[self._best]

    def _result(self, settings: Settings) -> Replayed:
        if settings not in self._results:
            limit = self._results[self._best].seconds * _LEAST_GAIN
            self._results[settings] = self._run(settings, limit)
            self._effort += self._results[settings].effort
        return self._results[settings]

    def _try(self, candidates: Iterable[Settings], most_effort: int = _MOST_EFFORT) -> bool:
        """Return whether any candidate was quicker than the best so far."""
        before = self._best
        for settings in candidates:
            if self._effort > most_effort:
                break
            if self._result(settings).seconds < self._results[self._best].seconds:
                self._best = settings
        return self._best != before

    def _descend(self, factor: int) -> None:
        while self._try(self._neighbours(self._best, factor)):
            pass

    def _starts(self) -> Iterator[Settings]:
        """Yield each size alone. A batch is tried far down, since segments may be much shorter."""
        start = replace(self._base, delay_send=self._delays[0])
        for name, whole in self._sizes.items():
            for share in (16, 256) if name == "batch_size" else (16,):
                yield _with_size(start, name, whole // share)
        yield start

    def _neighbours(self, settings: Settings, factor: int) -> Iterator[Settings]:
        for name, whole in self._sizes.items():
            size = getattr(settings, name)
            yield _with_size(settings, name, (size or whole) // factor)
            if size:
                yield _with_size(settings, name, size * factor if size * factor < whole else None)
        if settings.batch_size and not settings.launch_size:
            yield from (replace(settings, delay_send=delay) for delay in self._delays)

    def _grid(self) -> Iterator[Settings]:
        """Yield sizes a factor of 4 apart, the largest first: those are the cheapest to replay."""
        depth = round(-math.log(_SMALLEST_SHARE, 4)) + 1
        for powers in sorted(itertools.product(range(depth), repeat=len(self._sizes)), key=sum):
            settings = replace(self._base, delay_send=self._delays[0])
            for (name, whole), power in zip(self._sizes.items(), powers, strict=True):
                settings = _with_size(settings, name, whole // 4**power) if power else settings
            yield settings
            if not settings.launch_size:
                yield replace(settings, delay_send=self._delays[-1])


def _with_size(settings: Settings, name: str, size: int | None) -> Settings:
    change: Any = {name: None if size is None else max(size, 1)}
    return replace(settings, **change)

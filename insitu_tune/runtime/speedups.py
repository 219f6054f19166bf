"""What each logged cycle's settings were worth, for reports and for training."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from insitu_tune.runtime.history import Cycle
from insitu_tune.runtime.similar import COMPARABLE, Similar

_NEARBY = 60  # cycles over which the baseline's time says something of another's


def measured_speedups(cycles: Sequence[Cycle], references: Sequence[bool]) -> NDArray[np.float64]:
    """Compare each cycle with the `references` round it in its run. NaN where none is near."""
    series: list[list[int]] = []
    similar: Similar[list[int]] = Similar()
    costs = np.array([cycle.cost for cycle in cycles], np.float64)
    for number in np.flatnonzero(np.isfinite(costs)).tolist():
        workload, key = cycles[number].workload, cycles[number].series
        if (members := similar.get(key, workload, COMPARABLE, follow=True)) is None:
            series.append(members := [])
            similar.add(key, workload, members)
        else:  # a first cycle may pay for compiling, whatever its settings
            members.append(number)
    speedups = np.full(len(cycles), np.nan)
    for members in series:
        known = np.flatnonzero([references[number] for number in members])
        if len(known):
            turns, own = np.arange(len(members)), costs[members]
            after = known.searchsorted(turns).clip(0, len(known) - 1)
            apart = np.minimum(abs(known[after] - turns), abs(known[(after - 1).clip(0)] - turns))
            ratios = np.exp(np.interp(turns, known, _without_spikes(own[known])) - own)
            speedups[members] = np.where(apart <= _NEARBY, ratios, np.nan)
    return speedups


def _without_spikes(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    if len(costs) < 3:
        return np.full(len(costs), costs.min())
    padded = np.pad(costs, 1, mode="reflect")
    return np.minimum(costs, np.maximum(padded[:-2], padded[2:]))

"""Fill the largest gaps in a design, found in its PCA projection (section 4.1.1)."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload

Trial = tuple[Workload, Settings]
_Points = NDArray[np.float64]

_GRID = 15  # points along each principal component
_GAPS_PER_PCA = 32  # a few more points hardly change the components


def fill_gaps(design: Sequence[Trial], count: int) -> list[Trial]:
    """Return up to `count` more trials, largest gap first, within the design's own ranges.

    The projection keeps a component for each of particles, steps and batch size that varies.
    It hardly separates the kinds (field, seeding and delay send), so a gap takes the kind whose
    own trials lie farthest from it.
    """
    kinds = sorted({_kind(trial) for trial in design})
    counts = np.array([_counts(trial) for trial in design], np.float64).reshape(-1, 3)
    kind_of = np.array([kinds.index(_kind(trial)) for trial in design])
    if not count or not design or not np.ptp(counts, axis=0).any():
        return []
    booleans = _booleans(kinds)
    gaps: list[Trial] = []
    for first in range(0, count, _GAPS_PER_PCA):
        projection = _Projection(np.log(counts), booleans[kind_of])
        candidates = _feasible(np.exp(projection.grid()), counts[: len(design)])
        places = projection.project(np.log(candidates))
        clearance = _distances(places, projection.project(np.log(np.unique(counts, axis=0))))
        for _ in range(min(_GAPS_PER_PCA, count - first)):
            best = int(clearance.round(9).argmax())  # rounded, for shards on unlike nodes
            if clearance[best] < 1e-9:
                return gaps
            apart = _distances(projection.project(np.log(counts)), places[[best]]).round(9)
            kind = int(np.argmax([apart[kind_of == k].min() for k in range(len(kinds))]))
            field, seeding, delay_send = kinds[kind]
            particles, steps, batch_size = map(int, candidates[best])
            workload = Workload(particles, steps, seeding, field)
            gaps.append((workload, Settings(batch_size, delay_send)))
            counts, kind_of = np.vstack([counts, candidates[best]]), np.append(kind_of, kind)
            clearance = np.minimum(clearance, _distances(places, places[[best]]))
    return gaps


class _Projection:
    """PCA of the standardised features, keeping the components that the counts vary along."""

    def __init__(self, logarithms: _Points, booleans: _Points) -> None:
        varies = np.ptp(logarithms, axis=0) > 0
        self._mean = logarithms.mean(axis=0)
        self._deviation = np.where(varies, logarithms.std(axis=0), 1.0)
        centred = np.hstack([self._normalised(logarithms), booleans - booleans.mean(axis=0)])
        loadings = np.linalg.svd(centred, full_matrices=False)[2][:, :3]
        # Along a component that is all Booleans there is nothing between the points to fill.
        components = loadings[np.sort(np.argsort(-(loadings**2).sum(axis=1))[: varies.sum()])]
        largest = np.take_along_axis(components, abs(components).argmax(axis=1)[:, None], axis=1)
        self._components = components * np.where(largest < 0, -1, 1)  # the sign is arbitrary
        self._places = self.project(logarithms)

    def project(self, logarithms: _Points) -> _Points:
        return np.asarray(self._normalised(logarithms) @ self._components.T)

    def grid(self) -> _Points:
        """Lay a rectangular grid over the projection, and turn it back into logarithms."""
        points = round(_GRID ** (3 / len(self._components)))
        axes = np.linspace(self._places.min(axis=0), self._places.max(axis=0), points).T
        grid = np.array(list(itertools.product(*axes)))
        inverted: _Points = grid @ self._components * self._deviation + self._mean
        return inverted

    def _normalised(self, logarithms: _Points) -> _Points:
        return np.asarray((logarithms - self._mean) / self._deviation)


def _feasible(counts: _Points, design: _Points) -> _Points:
    """Move points into the design's ranges of counts, of work, and of batch size over steps."""
    particles, steps, batch = counts.clip(design.min(axis=0), design.max(axis=0)).T
    most_work = (design[:, 0] * design[:, 1]).max()
    particles = particles.round()
    steps = np.minimum(steps.round(), most_work // particles)
    batch = np.minimum(batch.round(), np.ceil(steps * (design[:, 2] / design[:, 1]).max()))
    return np.unique(np.column_stack([particles, steps, batch]), axis=0)


def _distances(points: _Points, others: _Points) -> _Points:
    """Return the distance from each point to the nearest of `others`."""
    squared = np.full(len(points), np.inf)
    for first in range(0, len(others), 256):
        part = others[first : first + 256]
        each = sum((points[:, [a]] - part[:, a]) ** 2 for a in range(points.shape[1]))
        squared = np.minimum(squared, np.min(each, axis=1))
    return np.asarray(squared**0.5)


def _kind(trial: Trial) -> tuple[str, str, bool]:
    return trial[0].flow_field or "", trial[0].seeding, trial[1].delay_send


def _counts(trial: Trial) -> tuple[int, int, int]:
    return trial[0].particles, trial[0].steps, trial[1].batch_size or trial[0].steps


def _booleans(kinds: list[tuple[str, str, bool]]) -> _Points:
    fields = sorted({field for field, _, _ in kinds})
    rows = [[*(f == x for x in fields), s == "region", s == "whole", d] for f, s, d in kinds]
    return np.array(rows, np.float64)

"""The figures for a cycle log. Those of a workload show its cycles in the order that they ran."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from insitu_tune.core.settings import SETTINGS, Setting, Size
from insitu_tune.reports.diagnosis import TRIALS, has_failed
from insitu_tune.reports.page import COLOURS, GREY, drawing, log_scale
from insitu_tune.reports.tables import duration
from insitu_tune.reports.timeline import Part, Timeline, labels
from insitu_tune.runtime.cycle_log.schema import Cycle
from insitu_tune.runtime.savings import measured_speedups

_MOST_BARS, _MOST_MARKS, _MOST_RESTARTS = 150, 2_000, 40
_TALLEST = 3  # times the tallest of the lower nine tenths of the bars; taller ones are cut
_PART_COLOURS = dict(zip(Part, (COLOURS[3], COLOURS[0], COLOURS[4], COLOURS[2]), strict=True))
_ROLE_COLOURS = {"baseline": "#555555", "tuned": COLOURS[5], "trial": COLOURS[1]}


def draw_time(parts: list[Any], line: Timeline) -> None:
    """Add the parts of each cycle's time, the cycles that were left undone and the busy ranks."""
    cycles = line.cycles
    size = -(-len(cycles) // _MOST_BARS)
    edges = np.append(np.arange(0, len(cycles), size), len(cycles))
    undone = [
        ("skipped", GREY, [cycle.skipped for cycle in cycles]),
        ("cut off", COLOURS[1], [cycle.cut_off for cycle in cycles]),
        ("failed", COLOURS[6], list(map(has_failed, cycles))),
    ]
    undone = [kind for kind in undone if any(kind[2])]
    has_ranks = bool(line.waiting_by_rank())
    heights = [2.6] + [0.4] * bool(undone) + [0.9] * has_ranks
    caption = "The time of each cycle."
    if size > 1:
        caption = f"The mean time of the cycles that ran, with {size:,} cycles to a bar."
    if undone:
        caption += " The strip shows the share of the due cycles that were left undone."
    if has_ranks:
        caption += " The darker a rank's mark, the longer the others waited for that rank."
    with _by_cycle(parts, caption, line, heights) as panels:
        _draw_parts(panels[0], line, edges)
        if undone:
            shares = [np.add.reduceat(which, edges[:-1]) / np.diff(edges) for *_, which in undone]
            _stack(panels[1], edges, [(*k[:2], s) for k, s in zip(undone, shares, strict=True)])
            panels[1].set(ylim=(0, 1), yticks=[0, 1], yticklabels=["none", "all"])
        if has_ranks:
            _draw_busiest(panels[-1], cycles)


def _draw_parts(axes: Any, line: Timeline, edges: Any) -> None:
    ran = np.add.reduceat(line.timed, edges[:-1])
    means = np.add.reduceat(line.seconds, edges[:-1]) / np.maximum(ran, 1)[:, None]
    heights = means.sum(axis=1)
    top = heights.max()
    ran[np.searchsorted(edges, line.starts, "right") - 1] = 0  # first cycles may compile
    if ran.any():
        top = min(top, _TALLEST * np.percentile(heights[ran > 0], 90, method="lower")) or top
    scale, unit = (1e3, "milliseconds") if top < 1 else (1, "seconds")
    known = labels(line.known).items()
    _stack(axes, edges, [(label, _PART_COLOURS[p], scale * means[:, p]) for p, label in known])
    axes.set(ylabel=unit, ylim=(0, 1.05 * scale * top or 1))
    labelled: list[int] = []
    for bar in sorted(np.flatnonzero(heights > 1.05 * top).tolist(), key=lambda bar: -heights[bar]):
        if all(abs(bar - other) > len(heights) / 6 for other in labelled):
            labelled.append(bar)
            side = "left" if bar < 0.8 * len(heights) else "right"
            text, middle = f"↑ {duration(heights[bar])}", (edges[bar] + edges[bar + 1] - 1) / 2
            box = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1}
            axes.text(middle, scale * top, text, ha=side, va="top", bbox=box, in_layout=False)


def _stack(axes: Any, edges: Any, layers: Sequence[tuple[str, str, Any]]) -> None:
    """Draw stacked bars, a layer as one shape: `bar` would be slow, with a shape for each."""
    gap = 0.1 if edges[-1] <= _MOST_BARS / 2 else 0
    sides = np.stack([edges[:-1] + gap, edges[1:] - gap], axis=1).ravel() - 0.5
    low = np.zeros(len(sides) - 1)
    for label, colour, values in layers:
        high = low.copy()
        high[::2] += values
        axes.stairs(high, sides, baseline=low, fill=True, color=colour, linewidth=0, label=label)
        low = high


def _draw_busiest(axes: Any, cycles: Sequence[Cycle]) -> None:
    points = [
        (position, cycle.busiest_rank, min(0.1 + 1.8 * (cycle.idle_share or 0), 1))
        for position, cycle in enumerate(cycles)
        if cycle.busiest_rank is not None
    ]
    positions, ranks, darkness = np.array(_thinned(points), float).T
    axes.scatter(positions, ranks, s=12, color="black", alpha=darkness, linewidths=0)
    last = max(ranks.max(), *(float(cycle.ranks or 1) - 1 for cycle in cycles))
    margin = max(0.5, last / 12)
    axes.set(ylabel="busiest\nrank", ylim=(-margin, last + margin))
    axes.set_yticks(np.unique(np.linspace(0, last, 4).round()))


def draw_settings(parts: list[Any], line: Timeline) -> None:
    """Add the advection's time and each setting that varies, if the settings do."""
    by_reason = defaultdict(list)  # thinned apart, so that the rare decisions stay in sight
    for position, cycle in enumerate(line.cycles):
        if cycle.seconds:
            by_reason[cycle.reason].append((position, cycle))
    used = {cycle.settings for pairs in by_reason.values() for _, cycle in pairs}
    if len(used) < 2:
        return
    shown = [pair for pairs in by_reason.values() for pair in _thinned(pairs)]
    varied = [s for name, s in SETTINGS.items() if len({getattr(u, name) for u in used}) > 1]
    heights = [1.5, *(1.0 if isinstance(setting, Size) else 0.45 for setting in varied)]
    caption = "The advection's time, and the settings that varied."
    if any(isinstance(setting, Size) for setting in varied):
        caption += ' A size of "all" is drawn as the step or particle count.'
    with _by_cycle(parts, caption, line, heights) as panels:
        _marks(panels[0], [(position, c.seconds, _role(c)) for position, c in shown])
        panels[0].set_ylabel("seconds")
        log_scale(panels[0], "y")
        for axes, setting in zip(panels[1:], varied, strict=True):
            _marks(axes, [(position, _drawn(setting, c), _role(c)) for position, c in shown])
            axes.set_ylabel(setting.label.replace(" ", "\n"))
            if isinstance(setting, Size):
                log_scale(axes, "y")
            else:
                axes.set(ylim=(-0.5, 1.5), yticks=[0, 1], yticklabels=["off", "on"])


def _drawn(setting: Setting, cycle: Cycle) -> float:
    value = getattr(cycle.settings, setting.name)
    if isinstance(setting, Size):
        value = value or getattr(cycle.workload, setting.counts) or 1
    return float(value)


@contextmanager
def _by_cycle(
    parts: list[Any], caption: str, line: Timeline, heights: Sequence[float]
) -> Iterator[list[Any]]:
    """Yield panels of these heights that share the axis of cycles; then mark the restarts."""

    def fit(panels: list[Any], narrow: bool) -> None:
        _add_legend(panels, narrow)
        _number_cycles(panels[-1], line, 4 if narrow else 9)

    layout = {"sharex": True, "height_ratios": heights}
    with drawing(parts, caption, len(heights), 1, sum(heights) + 0.7, fit, **layout) as panels:
        yield panels
        few = len(line.restarts) <= _MOST_RESTARTS  # more lines than that would hide the rest
        style = {"colors": "black", "linestyles": "dashed" if few else "solid", "linewidths": 0.9}
        for axes in panels if line.restarts else []:
            where, across = np.array(line.restarts) - 0.5, axes.get_xaxis_transform()
            axes.vlines(where, 0 if few else 0.96, 1, transform=across, label="restart", **style)
        whose = "the simulation's" if line.has_simulation_cycles else "the tuner's"
        label = f"{whose} cycle" + ", in the order run" * bool(line.restarts)
        panels[-1].set(xlim=(-0.5, len(line.cycles) - 0.5), xlabel=label)
        panels[-1].figure.align_ylabels()


def _add_legend(panels: Sequence[Any], narrow: bool) -> None:
    named: dict[str, Any] = {}
    for axes in panels:
        handles, names = axes.get_legend_handles_labels()
        named |= dict(zip(names, handles, strict=True))
    if names := sorted(named, key=lambda name: name == "restart"):
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.2}
        spacing = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1}
        columns = 4 if narrow else 8
        panels[0].legend([named[n] for n in names], names, ncols=columns, **place, **spacing)


def _number_cycles(axes: Any, line: Timeline, most: int) -> None:
    count = len(line.cycles)
    stride = next(s * 10**p for p in range(19) for s in (1, 2, 5) if s * 10**p * most >= count - 1)
    ticks: list[int] = []
    for tick in (0, *line.restarts, *range(0, count, stride)):  # the numbers jump at a restart
        if all(abs(tick - other) > count / (most + 2) for other in ticks):
            ticks.append(tick)
    axes.set_xticks(ticks, list(map(line.number, ticks)))


def draw_predictions(parts: list[Any], cycles: Sequence[Cycle]) -> None:
    points = [
        (cycle.predicted_speedup, speedup, _role(cycle))
        for cycle, speedup in zip(cycles, measured_speedups(cycles), strict=True)
        if cycle.predicted_speedup and not cycle.baseline and speedup > 0
    ]
    if not points:
        parts.append(
            "Predicted speedups cannot be set against measured ones: no tuned cycle has both a "
            "prediction and a cycle with the baseline settings near it."
        )
        return
    caption = (
        "Predicted against measured speedup. Each tuned cycle is compared with the baseline's "
        "cycles round it, for equal work. On the black line they agree."
    )
    with drawing(parts, caption, fit=_add_legend) as (axes,):
        _marks(axes, _thinned(points))
        ends = [extreme(point[0] for point in points) for extreme in (min, max)]
        axes.plot(*[[min(ends[0], 1), max(ends[1], 1)]] * 2, color="black", linewidth=1)
        axes.axhline(1, color=GREY, linewidth=0.8)
        axes.set(xlabel="predicted", ylabel="measured")
        log_scale(axes, "xy")


def _role(cycle: Cycle) -> str:
    return "baseline" if cycle.baseline else "trial" if cycle.reason in TRIALS else "tuned"


def _marks(axes: Any, points: Sequence[tuple[Any, Any, str]]) -> None:
    size = 16 if len(points) < _MOST_MARKS / 4 else 5
    for role, colour in _ROLE_COLOURS.items():
        if own := [point[:2] for point in points if point[2] == role]:
            axes.scatter(*zip(*own, strict=True), s=size, linewidths=0, label=role, color=colour)


def _thinned(items: list[Any]) -> list[Any]:
    return items[:: -(-len(items) // _MOST_MARKS)]

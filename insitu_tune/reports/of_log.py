"""The sections for a cycle log: what was chosen and why, how long it took, and what it saved."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from insitu_tune.core.errors import LogError
from insitu_tune.core.settings import SETTINGS, Setting, Size
from insitu_tune.reports.page import COLOURS, GREY, Section, drawing, log_scale
from insitu_tune.reports.tables import Table
from insitu_tune.runtime.cycle_log.schema import Cycle
from insitu_tune.runtime.savings import measured_speedups, summarise
from insitu_tune.runtime.workload_index import HookKey, hook_of

_MOST_HOOKS, _MOST_MARKS, _MOST_ROWS = 12, 2_000, 12
_TRIALS = ("explore", "confirm")
# The first switch is drawn as hollow marks. Any other setting gets a panel.
_HOLLOW = next(setting for setting in SETTINGS.values() if not isinstance(setting, Size))


def log_sections(cycles: Sequence[Cycle]) -> list[Section]:
    if not cycles:
        raise LogError("the cycle log has no cycles")
    hooks: dict[HookKey, list[int]] = defaultdict(list)
    for number, cycle in enumerate(cycles):
        hooks[hook_of(cycle.workload)].append(number)
    largest = sorted(hooks, key=lambda hook: -len(hooks[hook]))[:_MOST_HOOKS]
    sections = [_overview(cycles)]
    sections += [_hook(hook, hooks[hook], cycles) for hook in largest]
    if len(hooks) > len(largest):
        rest = (
            f"{len(hooks) - len(largest):,} workloads with fewer cycles count only in the summary."
        )
        sections.append(Section("Other workloads", [rest]))
    return sections


def _overview(cycles: Sequence[Cycle]) -> Section:
    parts: list[Any] = [str(summarise(cycles))]
    if failed := sum(cycle.seconds is None for cycle in cycles):
        parts.append(f"{failed:,} more failed.")
    jobs = Counter((c.run_id, c.machine, c.ranks, c.kernel) for c in cycles)
    rows = [[*(str(cell or "-") for cell in job), f"{n:,}"] for job, n in jobs.items()][-200:]
    parts.append(Table("Runs", ["run", "machine", "ranks", "kernel", "cycles"], rows))
    reasons = Counter(cycle.reason for cycle in cycles).most_common(50)
    rows = [[reason, f"{n:,}", f"{n / len(cycles):.1%}"] for reason, n in reasons]
    parts.append(Table("Reasons", ["reason", "cycles", "share"], rows))
    _predicted_against_measured(parts, cycles)
    return Section("Summary", parts)


def _predicted_against_measured(parts: list[Any], cycles: Sequence[Cycle]) -> None:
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
        "cycles round it, for equal work. On the red line they agree."
    )
    with drawing(parts, caption) as (axes,):
        _marks(axes, _thinned(points))
        ends = [extreme(point[0] for point in points) for extreme in (min, max)]
        axes.plot(*[[min(ends[0], 1), max(ends[1], 1)]] * 2, color="#B00020", linewidth=1)
        axes.axhline(1, color=GREY, linewidth=0.8)
        axes.set(xlabel="predicted", ylabel="measured")
        log_scale(axes, "xy")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _hook(hook: HookKey, numbers: list[int], cycles: Sequence[Cycle]) -> Section:
    own = [cycles[number] for number in numbers]
    particles, steps = ([getattr(c.workload, key) for c in own] for key in ("particles", "steps"))
    parts: list[Any] = [f"{_span(particles)} particles, {_span(steps)} steps. {summarise(own)}"]
    by_reason = defaultdict(list)  # thinned apart, so that the rare decisions stay in sight
    for number in numbers:
        by_reason[cycles[number].reason].append((number, cycles[number]))
    shown = [pair for pairs in by_reason.values() for pair in _thinned(pairs)]
    series: dict[str, list[Any]] = {"seconds": [cycle.seconds for _, cycle in shown]}
    for key, setting in SETTINGS.items():
        is_used = any(getattr(cycle.settings, key) != setting.default for cycle in own)
        if setting is not _HOLLOW and (setting.in_paper or is_used):
            series[setting.label] = [_drawn(setting, cycle) for _, cycle in shown]
    caption = (
        'Time and settings by cycle, counted through the whole log. A size of "all" is drawn as '
        f"the step or particle count; a hollow mark has {_HOLLOW.label} on."
    )
    with drawing(parts, caption, len(series), height=1.9 * len(series), sharex=True) as panels:
        for axes, (label, values) in zip(panels, series.items(), strict=True):
            for hollow in (False, True):
                points = [
                    (number, value, _role(cycle))
                    for (number, cycle), value in zip(shown, values, strict=True)
                    if value and getattr(cycle.settings, _HOLLOW.name) == hollow
                ]
                _marks(axes, points, hollow)
            axes.set_ylabel(label)
            if any(values) and not isinstance(values[0], str):
                log_scale(axes, "y")
        panels[-1].set_xlabel("cycle")
        panels[-1].locator_params(axis="x", integer=True)
        handles, labels = panels[1].get_legend_handles_labels()
        if named := dict(zip(labels[::-1], handles[::-1], strict=True)):
            panels[0].legend(named.values(), named, loc="upper left", bbox_to_anchor=(1, 1))
    parts.append(_settings(own))
    name, field, seeding = hook
    return Section(", ".join(filter(None, [name, field, f"{seeding} seeding"])), parts)


def _drawn(setting: Setting, cycle: Cycle) -> Any:
    value = getattr(cycle.settings, setting.name)
    if isinstance(setting, Size):
        return value or getattr(cycle.workload, setting.counts)
    return setting.spell(value)


def _settings(cycles: Sequence[Cycle]) -> Table:
    groups = defaultdict(list)
    for cycle in cycles:
        groups[cycle.settings].append(cycle)
    rows = []
    for settings in sorted(groups, key=lambda each: -len(groups[each]))[:_MOST_ROWS]:
        own = groups[settings]
        seconds = [cycle.seconds for cycle in own if cycle.seconds is not None]
        reasons = Counter(cycle.reason for cycle in own).most_common(4)
        why = ", ".join(f"{reason} ({count:,})" for reason, count in reasons)
        rows.append(
            [str(settings), f"{len(own):,}", f"{np.median(seconds):.3g}" if seconds else "-", why]
        )
    note = f"{len(groups) - len(rows)} more were used less often." * (len(groups) > len(rows))
    return Table("Settings used", ["settings", "cycles", "median seconds", "reasons"], rows, note)


def _role(cycle: Cycle) -> str:
    return "baseline" if cycle.baseline else "trial" if cycle.reason in _TRIALS else "tuned"


def _marks(axes: Any, points: Sequence[tuple[Any, Any, str]], hollow: bool = False) -> None:
    for role, colour in (("baseline", COLOURS[0]), ("trial", COLOURS[4]), ("tuned", COLOURS[2])):
        if own := [point[:2] for point in points if point[2] == role]:
            colours = {"edgecolors": colour, "facecolors": "none" if hollow else colour}
            axes.scatter(*zip(*own, strict=True), s=12, linewidths=0.8, label=role, **colours)


def _thinned(items: list[Any]) -> list[Any]:
    return items[:: -(-len(items) // _MOST_MARKS)]


def _span(counts: Sequence[int]) -> str:
    low, high = min(counts), max(counts)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"

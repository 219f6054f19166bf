"""The sections for a cycle log: where the time went, why cycles were slow, and what tuning did."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from insitu_tune.core.errors import LogError
from insitu_tune.reports import diagnosis, log_figures
from insitu_tune.reports.page import Section
from insitu_tune.reports.tables import Table, changes, counted, duration
from insitu_tune.reports.timeline import Part, Timeline, labels, timelines
from insitu_tune.runtime.cycle_log.reasons import Reason
from insitu_tune.runtime.cycle_log.schema import Cycle
from insitu_tune.runtime.savings import summarise

_MOST_WORKLOADS, _MOST_RUNS, _MOST_SETTINGS, _MOST_SLOW, _MOST_RESTARTS = 12, 200, 8, 6, 5
_MEANINGS: dict[str, str] = {reason: reason.meaning for reason in Reason}


def log_sections(cycles: Sequence[Cycle]) -> list[Section]:
    if not cycles:
        raise LogError("the cycle log has no cycles")
    lines = sorted(timelines(cycles), key=lambda line: -line.seconds.sum())
    decisions: list[Any] = [*filter(None, (_reasons(cycles), _caveats(cycles)))]
    log_figures.draw_predictions(decisions, cycles)
    return [
        _summary(cycles, lines),
        *map(_workload, lines[:_MOST_WORKLOADS]),
        Section("The tuner's decisions", decisions),
    ]


def _summary(cycles: Sequence[Cycle], lines: Sequence[Timeline]) -> Section:
    opening = _whole_time(lines)
    if skipped := sum(cycle.skipped for cycle in cycles):
        opening += f" {skipped:,} more {'was' if skipped == 1 else 'were'} skipped."
    if failed := sum(map(diagnosis.has_failed, cycles)):
        opening += f" {failed:,} more failed."
    return Section("Summary", [opening, _saving(cycles), _by_workload(lines), _runs(cycles)])


def _saving(cycles: Sequence[Cycle]) -> str:
    sentence = re.sub(
        r"[\d.]+e\+0\d", lambda large: f"{float(large[0]):,.0f}", str(summarise(cycles))
    )
    return f"Counting only the advection and its tuning, {sentence}"


def _whole_time(lines: Sequence[Timeline]) -> str:
    totals = sum(line.seconds.sum(axis=0) for line in lines) + np.zeros(len(Part))
    count = counted(sum(int(line.timed.sum()) for line in lines), "cycle")
    if not (known := _columns(lines)) or not totals.any():
        return f"{count} took {duration(totals.sum())}."
    shares = [f"{totals[part] / totals.sum():.0%} {label}" for part, label in known.items()]
    return f"{count} took {duration(totals.sum())}: {', '.join(shares[:-1])} and {shares[-1]}."


def _columns(lines: Sequence[Timeline]) -> dict[Part, str]:
    """Return the parts that the log gives, with their labels; none if it splits no time."""
    known = labels({part for line in lines for part in line.known})
    return known if len(known) > 1 else {}


def _by_workload(lines: Sequence[Timeline]) -> Table:
    shown = lines[:_MOST_WORKLOADS]
    known = _columns(shown)
    header = ["workload", "cycles", "time", *known.values(), "waited for"]
    rows = []
    for line in shown:
        totals = line.seconds.sum(axis=0)
        whole = totals.sum()
        shares = [f"{totals[p] / whole:.0%}" if whole and p in line.known else "-" for p in known]
        ranks = diagnosis.busy_ranks(line) or "-"
        rows.append([line.title, f"{line.timed.sum():,}", duration(whole), *shares, ranks])
    notes = []
    if Part.WAITING in known:
        notes.append(
            "Waiting is the mean time in which a rank had no particles. Stepping is the rest of "
            "the advection, with its messages and copies."
        )
    elif any(cycle.seconds and not cycle.cut_off for line in shown for cycle in line.cycles):
        notes.append("The log does not say how long the ranks waited; Tuner.add_idle tells it.")
    if Part.SETUP not in known:
        notes.append("Only the advection is counted, since the log has no set-up or output.")
    if rest := len(lines) - len(shown):
        notes.append(f"Not shown: {counted(rest, 'workload')} that took less time.")
    return _without_blanks(Table("Where the time went", header, rows, " ".join(notes)))


def _runs(cycles: Sequence[Cycle]) -> Table:
    runs = defaultdict(list)
    for c in cycles:
        runs[c.run_id, c.machine, c.ranks, c.kernel].append(c)
    rows = []
    for run, own in list(runs.items())[-_MOST_RUNS:]:
        numbers = [c.simulation_cycle for c in own if c.simulation_cycle is not None]
        ran = sum(c.seconds is not None for c in own)
        rows.append([*(str(cell or "-") for cell in run), f"{ran:,}", _span(numbers)])
    header = ["run", "machine", "ranks", "kernel", "cycles", "the simulation's cycles"]
    note = f"These are the last of {len(runs):,}." * (len(runs) > len(rows))
    return _without_blanks(Table("Runs", header, rows, note))


def _workload(line: Timeline) -> Section:
    chosen = [cycle for cycle in line.cycles if not cycle.skipped]
    particles, steps = [c.workload.particles for c in chosen], [c.workload.steps for c in chosen]
    opening = f"{_span(particles)} particles, {_span(steps)} steps." * bool(chosen)
    parts: list[Any] = [opening + _restarts(line)]
    slow = diagnosis.slow_cycles(line)
    if findings := diagnosis.findings(line, slow):
        parts.append(findings)
    log_figures.draw_time(parts, line)
    if slow:
        parts.append(_slowest(line, slow))
    if chosen:
        parts.append(_settings(chosen))
    log_figures.draw_settings(parts, line)
    return Section(line.title, parts)


def _restarts(line: Timeline) -> str:
    if not (count := len(line.restarts)):
        return ""
    times = "once" if count == 1 else f"{count:,} times"
    if count > _MOST_RESTARTS or not line.has_simulation_cycles:
        return f" The job restarted {times}."
    where = (
        f"at cycle {line.number(n)}, having reached {line.number(n - 1)}" for n in line.restarts
    )
    return f" The job restarted {times}: {'; '.join(where)}."


def _slowest(line: Timeline, slow: Sequence[diagnosis.SlowCycle]) -> Table:
    """The slowest cycle of each cause comes first, so that one cause does not fill the table."""
    worst = {cycle.cause: cycle for cycle in reversed(slow)}.values()
    shown = list(dict.fromkeys([*sorted(worst, key=lambda c: -c.lost), *slow]))[:_MOST_SLOW]
    known = _columns([line])
    rows = []
    for position, _, cause in sorted(shown, key=lambda cycle: -cycle.lost):
        cycle, seconds = line.cycles[position], line.seconds[position]
        why, time = cause.words, cycle.simulation_time
        if cause in (diagnosis.Cause.TRIAL, diagnosis.Cause.SETTINGS):
            why += f": {changes(cycle.settings)}"
        number = line.number(position) + ("" if time is None else f" (t = {time:.5g})")
        rank = "-" if cycle.busiest_rank is None or cycle.ranks == 1 else str(cycle.busiest_rank)
        rows.append(
            [number, duration(seconds.sum()), why, *(duration(seconds[p]) for p in known), rank]
        )
    header = ["cycle", "time", "why", *known.values(), "busiest rank"]
    median = line.seconds[slow[0].position].sum() - slow[0].lost
    note = (
        f"{counted(len(slow), 'cycle')} took over {diagnosis.SLOW} times the median, which is "
        f"{duration(median)}."
    )
    note += " Shown are the slowest, with the worst of each cause." * (len(slow) > len(rows))
    return _without_blanks(Table("Slow cycles", header, rows, note))


def _settings(cycles: Sequence[Cycle]) -> Table:
    groups = defaultdict(list)
    for cycle in cycles:
        groups[cycle.settings].append(cycle)
    rows = []
    for settings in sorted(groups, key=lambda each: -len(groups[each]))[:_MOST_SETTINGS]:
        own = groups[settings]
        seconds = [cycle.seconds for cycle in own if cycle.seconds is not None]
        median = duration(float(np.median(seconds))) if seconds else "-"
        waiting = "-" if (share := diagnosis.waiting_share(own)) is None else f"{share:.0%}"
        reason = Counter(cycle.reason for cycle in own).most_common(1)[0][0]
        why = _MEANINGS.get(reason, reason or "-").split(". ")[0].rstrip(".")
        rows.append([changes(settings), f"{len(own):,}", median, waiting, why])
    note = f"Not shown: {len(groups) - len(rows)} used less often. " * (len(groups) > len(rows))
    header = ["settings", "cycles", "median advection", "waiting", "usual reason"]
    return _without_blanks(Table("Settings used", header, rows, note + _saving(cycles)))


def _caveats(cycles: Sequence[Cycle]) -> Table | None:
    """List what the model said of its own answers, such as that they rest on simulation."""
    counts = Counter(cycle.caveat for cycle in cycles if cycle.caveat)
    rows = [[caveat, f"{n:,}"] for caveat, n in counts.most_common(10)]
    return Table("The model's caveats", ["caveat", "cycles"], rows) if rows else None


def _reasons(cycles: Sequence[Cycle]) -> Table:
    rows = [
        [reason or "-", f"{n:,}", _MEANINGS.get(reason, "-")]
        for reason, n in Counter(cycle.reason for cycle in cycles).most_common(50)
    ]
    return Table("Reasons for the settings", ["reason", "cycles", "meaning"], rows)


def _without_blanks(table: Table) -> Table:
    """Drop the columns of which the log says nothing."""
    kept = [n for n in range(len(table.header)) if any(row[n] != "-" for row in table.rows)]
    header, *rows = ([row[n] for n in kept] for row in (table.header, *table.rows))
    return table._replace(header=header, rows=rows)


def _span(counts: Sequence[int]) -> str:
    if not counts:
        return "-"
    low, high = min(counts), max(counts)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"

"""The sections for a corpus: what it covers, and the speedup by setting."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from insitu_tune.core.errors import CorpusError
from insitu_tune.core.settings import SETTINGS, Setting, Size, Switch
from insitu_tune.reports.page import COLOURS, GREY, Section, drawing, log_scale
from insitu_tune.reports.tables import Table
from insitu_tune.training.corpus.reader import Corpus
from insitu_tune.training.corpus.runs import Run, changed_settings
from insitu_tune.training.corpus.samples import select_samples

_SIZES = [setting for setting in SETTINGS.values() if isinstance(setting, Size)]
_MAIN_SIZE = _SIZES[0]  # the one that the paper varies


def corpus_sections(corpus: Corpus) -> list[Section]:
    if not corpus.runs:
        raise CorpusError("; ".join(["the corpus has no runs", *corpus.notes]))
    real = [run for run in corpus.runs if not run.setup.simulated]
    sections = _sections(Corpus(real, corpus.notes)) if real else []
    if replayed := [run for run in corpus.runs if run.setup.simulated]:
        for title, parts in _sections(Corpus(replayed, [] if real else corpus.notes)):
            sections.append(Section(f"{title}: simulated runs", parts))
    return sections


def _sections(corpus: Corpus) -> list[Section]:
    try:
        samples = select_samples(corpus.runs, SETTINGS)
    except CorpusError as error:
        return [_coverage(corpus, [str(error)])]
    return [_coverage(corpus, samples.notes), _by_setting(samples.runs)]


def _coverage(corpus: Corpus, notes: list[str]) -> Section:
    runs = corpus.runs
    workloads = Counter((run.workload.particles, run.workload.steps) for run in runs)
    parts: list[Any] = [f"{len(runs):,} runs of {len({r.workload for r in runs}):,} workloads."]
    parts += [f"Note: {note}." for note in (corpus.notes + notes)[:20]]
    caption = "What was run. On the left, a larger mark stands for more runs."
    with drawing(parts, caption, 1, 2) as (left, right):
        sizes = [8 + 200 * count / max(workloads.values()) for count in workloads.values()]
        left.scatter(*zip(*workloads, strict=True), s=sizes, color=COLOURS[0], alpha=0.6)
        left.set(xlabel="particles", ylabel="steps")
        pairs = {(getattr(r.workload, _MAIN_SIZE.counts), _as_number(r, _MAIN_SIZE)) for r in runs}
        right.scatter(*zip(*pairs, strict=True), s=6, color=COLOURS[0], alpha=0.6)
        right.set(xlabel=_MAIN_SIZE.counts, ylabel=_MAIN_SIZE.label)
        log_scale(left, "xy")
        log_scale(right, "xy")
    setups = Counter((run.workload.flow_field or "", *run.setup[:4]) for run in runs)
    rows = [[*(str(cell or "-") for cell in key), f"{n:,}"] for key, n in setups.most_common(200)]
    parts.append(Table("Where", ["flow field", "machine", "ranks", "kernel", "grid", "runs"], rows))
    return Section("Coverage", parts)


def _by_setting(runs: Sequence[Run]) -> Section:
    parts: list[Any] = []
    by_size, groups = defaultdict(list), defaultdict[Any, list[Any]](list)
    others = [setting for setting in SETTINGS.values() if setting is not _MAIN_SIZE]
    for run in runs:
        changed = changed_settings(run.settings)
        # A run is drawn once, against the last size that it sets.
        by_size[next((s for s in _SIZES[::-1] if s.name in changed), _MAIN_SIZE)].append(run)
        key = run.workload.flow_field or "", run.workload.seeding
        groups[*key, *(_category(run, setting) for setting in others)].append(run.speedup)
    for size in filter(by_size.get, _SIZES):
        _scatter(parts, by_size[size], size)
    rows = [
        [*key, f"{len(values):,}", *(f"{q:.2f}" for q in np.quantile(values, [0.1, 0.5, 0.9]))]
        for key, values in sorted(groups.items())[:400]
    ]
    header = ["flow field", "seeding", *(setting.label for setting in others), "trials"]
    parts.append(Table("Speedups", [*header, "10th percentile", "median", "90th percentile"], rows))
    return Section("Speedup by setting", parts)


def _as_number(run: Run, size: Size) -> int:
    return int(getattr(run.settings, size.name) or getattr(run.workload, size.counts))


def _category(run: Run, setting: Setting) -> str:
    value = getattr(run.settings, setting.name)
    return "a number" if value and isinstance(setting, Size) else setting.spell(value)


def _scatter(parts: list[Any], runs: Sequence[Run], size: Size) -> None:
    """Draw a panel for each seeding, with a colour for each combination of the switches."""
    switches = [setting for setting in SETTINGS.values() if isinstance(setting, Switch)]
    states = [[f"{s.label} {s.spell(v)}" for v in (s.default, not s.default)] for s in switches]
    series: dict[tuple[str, ...], list[Run]] = {key: [] for key in itertools.product(*states)}
    for run in runs:
        series[tuple(f"{s.label} {_category(run, s)}" for s in switches)].append(run)
    seedings = sorted({run.workload.seeding for run in runs})
    label = f"{size.label} over {size.counts}"
    caption = f"Speedup over the default by {label}. A mark is one trial, and a line their median."
    with drawing(parts, caption, 1, len(seedings), 3.6, sharex=True, sharey=True) as panels:
        for seeding, axes in zip(seedings, panels, strict=True):
            for key, colour in zip(series, itertools.cycle(COLOURS)):
                own = [run for run in series[key] if run.workload.seeding == seeding]
                x = np.array([_as_number(r, size) / getattr(r.workload, size.counts) for r in own])
                y = np.array([run.speedup for run in own], float)
                axes.scatter(x, y, s=4, color=colour, alpha=0.3, linewidths=0)
                octaves = np.log2(x).round()
                bins = np.unique(octaves)
                medians = [np.median(y[octaves == each]) for each in bins]
                axes.plot(2**bins, medians, color=colour, label=", ".join(key))
            axes.axhline(1, color=GREY, linewidth=0.8)
            axes.set(title=f"{seeding} seeding", xlabel=label)
        log_scale(panels[0], "xy")
        panels[0].set_ylabel("speedup")
        panels[0].legend()

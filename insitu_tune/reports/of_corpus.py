"""The sections for a corpus: what it covers, and the speedup by setting."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from insitu_tune.core.errors import CorpusError
from insitu_tune.reports.page import COLOURS, GREY, Section, drawing, log_scale
from insitu_tune.reports.tables import Table
from insitu_tune.training.corpus.reader import Corpus
from insitu_tune.training.corpus.runs import Run
from insitu_tune.training.corpus.samples import select_samples


def corpus_sections(corpus: Corpus) -> list[Section]:
    if not corpus.runs:
        raise CorpusError("; ".join(["the corpus has no runs", *corpus.notes]))
    try:
        samples = select_samples(corpus.runs, launch_size=True)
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
        pairs = {(r.workload.steps, r.settings.batch_size or r.workload.steps) for r in runs}
        right.scatter(*zip(*pairs, strict=True), s=6, color=COLOURS[0], alpha=0.6)
        right.set(xlabel="steps", ylabel="batch size")
        log_scale(left, "xy")
        log_scale(right, "xy")
    setups = Counter((run.workload.flow_field or "", *run.setup[:4]) for run in runs)
    rows = [[*(str(cell or "-") for cell in key), f"{n:,}"] for key, n in setups.most_common(200)]
    parts.append(Table("Where", ["flow field", "machine", "ranks", "kernel", "grid", "runs"], rows))
    return Section("Coverage", parts)


def _by_setting(runs: Sequence[Run]) -> Section:
    parts: list[Any] = []
    plain = [run for run in runs if not run.settings.launch_size]
    launched = [run for run in runs if run.settings.launch_size]
    _scatter(parts, plain, "batch size over steps", _batch_share)
    _scatter(parts, launched, "launch size over particles", _launch_share)
    groups = defaultdict(list)
    for run in runs:
        delay, launch = run.settings.delay_send, run.settings.launch_size
        key = run.workload.flow_field or "", run.workload.seeding
        groups[*key, "on" if delay else "off", "a number" if launch else "all"].append(run.speedup)
    rows = [
        [*key, f"{len(values):,}", *(f"{q:.2f}" for q in np.quantile(values, [0.1, 0.5, 0.9]))]
        for key, values in ((key, np.array(groups[key], float)) for key in sorted(groups)[:400])
    ]
    header = ["flow field", "seeding", "delay send", "launch size", "trials"]
    parts.append(Table("Speedups", [*header, "10th percentile", "median", "90th percentile"], rows))
    return Section("Speedup by setting", parts)


def _batch_share(run: Run) -> float:
    return (run.settings.batch_size or run.workload.steps) / run.workload.steps


def _launch_share(run: Run) -> float:
    return (run.settings.launch_size or run.workload.particles) / run.workload.particles


def _scatter(
    parts: list[Any], runs: Sequence[Run], label: str, share: Callable[[Run], float]
) -> None:
    if not (seedings := sorted({run.workload.seeding for run in runs})):
        return
    caption = f"Speedup over the default by {label}. A mark is one trial, and a line their median."
    with drawing(parts, caption, 1, len(seedings), 3.6, sharex=True, sharey=True) as panels:
        for seeding, axes in zip(seedings, panels, strict=True):
            for delay, colour in ((True, COLOURS[0]), (False, COLOURS[1])):
                own = [
                    r
                    for r in runs
                    if (r.workload.seeding, r.settings.delay_send) == (seeding, delay)
                ]
                x, y = np.array([share(r) for r in own]), np.array([r.speedup for r in own], float)
                axes.scatter(x, y, s=4, color=colour, alpha=0.3, linewidths=0)
                octaves = np.log2(x).round()
                bins = np.unique(octaves)
                medians = [np.median(y[octaves == each]) for each in bins]
                name = f"delay send {'on' if delay else 'off'}"
                axes.plot(2**bins, medians, color=colour, label=name)
            axes.axhline(1, color=GREY, linewidth=0.8)
            axes.set(title=f"{seeding} seeding", xlabel=label)
        log_scale(panels[0], "xy")
        panels[0].set_ylabel("speedup")
        panels[0].legend()

"""The sections for an assessment and a validation: the paper's Figures 2, 3 and 4."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from insitu_tune.reports.page import COLOURS, GREY, Section, drawing, log_scale, short
from insitu_tune.reports.result_tables import (
    Json,
    assessment_table,
    contender_name,
    estimate,
    scored_name,
    validation_summary,
    validation_tables,
    workload_name,
)
from insitu_tune.reports.tables import Table
from insitu_tune.training.corpus.runs import Run

_MARKERS = "osD^vP*X"
_GO_ON = "Run the same `validate` command to go on."


def assessment_section(assessment: Json) -> Section:
    parts: list[Any] = [f"Note: {note}." for note in assessment["notes"]]
    scores = assessment["scores"]
    kinds = list(dict.fromkeys(score["flow_field"] for score in scores))
    models = list(dict.fromkeys(map(scored_name, scores)))
    caption = "Figure 2: each model's errors under cross-validation. Nearer the origin is better."
    with drawing(parts, caption, 1, len(kinds), 3.6, sharex=True, sharey=True) as panels:
        marks = {}
        for score in scores:
            number = models.index(scored_name(score))
            axes = panels[kinds.index(score["flow_field"])]
            style = {"color": COLOURS[number % len(COLOURS)], "marker": _MARKERS[number % 8]}
            point = score["unexplained_variance"], score["mae"]
            marks[short(scored_name(score))] = axes.scatter(*point, s=55, alpha=0.8, **style)
        for kind, axes in zip(kinds, panels, strict=True):
            axes.set(title=f"flow field {kind}", xlabel="unexplained variance")
            axes.set_xlim(0, 1.1 * max(score["unexplained_variance"] for score in scores) or 1)
            axes.set_ylim(0, 1.1 * max(score["mae"] for score in scores) or 1)
        panels[0].set_ylabel("mean absolute error")
        panels[0].figure.legend(marks.values(), marks.keys(), loc="outside right upper")
    parts.append(assessment_table(assessment))
    return Section(f"Assessment: {assessment['target']}; {assessment['folds']}", parts)


def validation_section(validation: Json) -> Section:
    parts: list[Any] = [validation_summary(validation)]
    if len(validation["workloads"]) < validation["planned"]:
        parts.append(f"This validation is unfinished: the figures leave out the rest. {_GO_ON}")
    parts += [f"Note: {note}." for note in validation["notes"]]
    _predicted_against_actual(parts, validation)
    _by_workload(parts, validation)
    return Section("Validation", [*parts, *validation_tables(validation), _choices(validation)])


def stopped_validation_section(runs: Sequence[Run]) -> Section:
    count = len({run.workload for run in runs})
    state = f"it was stopped after {len(runs):,} run(s) of {count:,} workload(s)"
    return Section(
        "Validation", [f"This validation is unfinished and has no figures: {state}. {_GO_ON}"]
    )


def _predicted_against_actual(parts: list[Any], validation: Json) -> None:
    contenders = validation["contenders"]
    columns = min(len(contenders), 4)
    rows = math.ceil(len(contenders) / columns)
    caption = (
        "Figure 3: predicted against actual speedup, where the oracle left the default. "
        "On the red line they agree; under the grey one the default was faster."
    )
    with drawing(parts, caption, rows, columns, 2.7 * rows, sharex=True, sharey=True) as panels:
        for number, axes in enumerate(panels):
            if number >= len(contenders):
                axes.remove()
                continue
            choices = [workload["choices"][number] for workload in validation["workloads"]]
            tuned = [choice for choice in choices if not choice["default"]]
            points = [c["predicted"] for c in tuned], [c["speedup"][0] for c in tuned]
            axes.scatter(*points, s=12, color=COLOURS[0], alpha=0.7)
            axes.axline((1, 1), slope=1, color=COLOURS[1], linewidth=1)
            axes.axhline(1, color=GREY, linewidth=0.8)
            axes.set(title=short(contender_name(contenders[number])), xlabel="predicted")
            axes.set_ylabel("" if number % columns else "actual")
            axes.tick_params(labelbottom=True)


def _by_workload(parts: list[Any], validation: Json) -> None:
    workloads = validation["workloads"]
    caption = (
        "Figure 4: a row for each workload, from the shortest default time at the bottom to the "
        "longest. The vertical line is the default."
    )
    with drawing(parts, caption, height=min(2.5 + len(workloads) / 20, 9)) as (axes,):
        trials = [(s, row) for row, w in enumerate(workloads, 1) for s in w["corpus_speedups"]]
        if trials:
            axes.scatter(*zip(*trials, strict=True), s=5, color=GREY, label="corpus")
        styles = zip(itertools.cycle(COLOURS[1:-1]), itertools.cycle(_MARKERS))
        for number, contender in enumerate(validation["contenders"]):
            if contender["oracle"] == "I":
                colour, marker = next(styles)
                choices = [(w["choices"][number], row) for row, w in enumerate(workloads, 1)]
                tuned = [(c["speedup"][0], row) for c, row in choices if not c["default"]]
                points = [speedup for speedup, _ in tuned], [row for _, row in tuned]
                name = short(contender_name(contender))
                axes.scatter(*points, s=14, color=colour, marker=marker, label=name)
        if validation["attainable"]:
            bests = [workload["best"]["speedup"][0] for workload in workloads]
            rows = range(1, len(bests) + 1)
            axes.scatter(bests, rows, s=30, color="black", marker="|", label="best of the grid")
        axes.axvline(1, color=COLOURS[0], linewidth=1.2)
        axes.set(xlabel="speedup", ylabel="workload")
        axes.locator_params(axis="y", integer=True)
        log_scale(axes, "x")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _choices(validation: Json) -> Table:
    def cell(choice: Json | None) -> str:
        return "default" if not choice or choice["default"] else estimate(choice["speedup"], ".2f")

    names = map(contender_name, validation["contenders"])
    rows = [
        [workload_name(w), f"{w['default_seconds']:.3g}", *map(cell, w["choices"])]
        + ([cell(w["best"]), w["best"]["settings"]] if w["best"] else ["-", "-"])
        for w in reversed(validation["workloads"])
    ]
    header = ["workload", "default, s", *names, "best of the grid", "its settings"]
    return Table("Speedup on each workload", header, rows)

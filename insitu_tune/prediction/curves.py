"""Draw the scaling curves of a prediction, as a PNG."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from insitu_tune.core.atomic import replacing
from insitu_tune.core.imports import needs_extra

with needs_extra("report", "a plot"):
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter


def draw_curves(path: Path, rows: Sequence[Mapping[str, Any]], title: str, label: str) -> None:
    """Draw the time and the waiting of predictions as JSON. `label` names their settings."""
    rows = sorted(rows, key=lambda row: row["ranks"])
    ranks = np.array([row["ranks"] for row in rows])
    with matplotlib.style.context("default"):
        figure = Figure((10, 4.5), layout="constrained")
        time, waiting = figure.subplots(1, 2, sharex=True)
        for prefix, name, colour in (("default_", "the default", "C1"), ("", label, "C0")):
            for axes, key in ((time, "seconds"), (waiting, "idle_share")):
                axes.plot(ranks, [row[prefix + key] for row in rows], "o-", c=colour, label=name)
        ideal = rows[0]["seconds"] * ranks[0] / ranks
        time.plot(ranks, ideal, ":", c="0.5", label="ideal scaling")
        time.set(xscale="log", yscale="log", xlabel="ranks", ylabel="seconds a call")
        time.set_xticks(ranks, [f"{count:,}" for count in ranks])
        time.set_xticks([], minor=True)
        waiting.set(xlabel="ranks", ylabel="share of the time spent waiting", ylim=(0, 1))
        waiting.yaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(handles=time.lines, loc="outside lower center", ncols=3, frameon=False)
        figure.suptitle(title, fontsize=11, parse_math=False)
        with replacing(path) as scratch:
            figure.savefig(scratch, format="png", dpi=130)

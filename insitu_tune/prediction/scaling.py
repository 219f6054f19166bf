"""`predict`: a workload's simulated time, waiting and best settings at each number of ranks."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from insitu_tune.advection.integrate.parameters import checked_step_size
from insitu_tune.core.checks import check_names, check_types
from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import SETTINGS, Settings, settings_given
from insitu_tune.core.workload import Workload
from insitu_tune.files.loading import block_counts, load_field
from insitu_tune.prediction.costs import CostsSource, load_costs
from insitu_tune.prediction.replay import Replay, checked_ranks
from insitu_tune.prediction.trace import check_field, check_workload, trace_routes

_READING = ("array", "time", "axes", "origin", "spacing", "period")


class Prediction(NamedTuple):
    """One advection call on so many ranks. The times are simulated.

    Attributes:
        seconds: With `settings`, which are those given or else the best found.
        idle_share: The ranks' mean share of `seconds` in which they have no particles to advect.
        searched: Whether the settings are the best found.
        mean_steps: The steps that a particle takes before it ends.
        routes: How many routes were replayed, to stand for all the particles.
        caveats: Sentences for the user, if the figures are rougher than usual.
    """

    ranks: int
    default_seconds: float
    default_idle_share: float
    seconds: float
    idle_share: float
    settings: Settings
    searched: bool
    mean_steps: float
    routes: int
    caveats: list[str]

    @property
    def speedup(self) -> float:
        return self.default_seconds / self.seconds

    def to_json(self) -> dict[str, Any]:
        values = {name: value for name, value in self._asdict().items() if name != "settings"}
        return values | {"speedup": self.speedup, **self.settings.by_name(), "simulated": True}


def predict(
    field: str | os.PathLike[str],
    *,
    particles: int,
    steps: int,
    step_size: float,
    ranks: int | Iterable[int],
    seeding: str = "whole",
    costs: CostsSource = "cpu",
    settings: Settings | None = None,
    blocks: Sequence[int] | None = None,
    spare_memory: float | None = None,
    plot: str | os.PathLike[str] | None = None,
    on_prediction: Callable[[Prediction], None] = lambda _: None,
    **options: Any,
) -> list[Prediction]:
    """Replay a workload at each number of ranks, on this process alone.

    Args:
        field: As for `load_field`, like `blocks` and `spare_memory`.
        costs: A file from `calibrate`, or the shipped set "cpu" or "gpu".
        plot: Draw the scaling curves in this .png file.
        settings: Default: search for the best.
        options: In place of `settings`, any of them by name, with "all" for a size of None. Also
            `load_field`'s `array`, `time`, `axes`, `origin`, `spacing` and `period`.
    """
    from mpi4py import MPI

    check_names(options, [*SETTINGS, *_READING], "predict")
    values = settings_given(options)
    check_types(Settings | None, "a Settings", settings=settings)
    given = replace(settings or Settings(), **values) if values else settings
    counts = [checked_ranks(count) for count in (ranks if isinstance(ranks, Iterable) else [ranks])]
    if not counts:
        raise InputError("give at least one number of ranks")
    workload, step_size = Workload(particles, steps, seeding), checked_step_size(step_size)
    check_workload(workload)
    costs = load_costs(costs)
    if plot is not None:
        from insitu_tune.files.output.pictures import check_picture_path
        from insitu_tune.prediction.curves import draw_curves

        check_picture_path(Path(plot))

    reading = {name: options.get(name) for name in _READING}
    loaded = load_field(str(field), comm=MPI.COMM_SELF, spare_memory=spare_memory, **reading)
    check_field(loaded)
    for count in counts:
        block_counts(loaded.shape, blocks, count)  # a cut that cannot be made is refused at once
    trace, predictions = trace_routes(loaded, workload, step_size, max(counts)), []
    for count in dict.fromkeys(counts):
        cut: Any = {"blocks": blocks, "spare_memory": spare_memory, "trace": trace}
        replay = Replay(loaded, workload, step_size, count, costs, **cut)
        predictions.append(_prediction(replay, given))
        on_prediction(predictions[-1])
    if plot is not None:
        title = costs.heading(loaded.name, workload)
        label = str(given) if given else "the best settings found"
        draw_curves(Path(plot), [each.to_json() for each in predictions], title, label)
    return predictions


def _prediction(replay: Replay, given: Settings | None) -> Prediction:
    default = replay.run(Settings())
    settings, chosen = (given, replay.run(given)) if given else replay.best()
    times = default.seconds, default.idle_share, chosen.seconds, chosen.idle_share
    caveats = list(filter(None, [*replay.caveats, replay.costs.caveat]))
    sample = replay.mean_steps, replay.routes
    return Prediction(replay.ranks, *times, settings, given is None, *sample, caveats)

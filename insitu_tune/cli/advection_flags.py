"""The flags that `advect` and `ftle` share, and how they are read."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from insitu_tune.cli import options
from insitu_tune.core.errors import InputError

_FIELD, _TIME, _TUNING = "Field", "Time", "Tuning"
REQUIRED: Any = ...  # how typer marks that where Python needs a default


def _option(panel: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel)


def _count(panel: str, help: str, all_is_none: bool = False) -> Any:
    option = options.count_option(help, 1, all_is_none=all_is_none)
    option.rich_help_panel = panel
    return option


Field = Annotated[
    str, typer.Argument(help="A file, or tank, tokamak or turbulence, as in tank:128.")
]
Steps = Annotated[
    int | None,
    options.count_option(
        "The most steps a particle takes. Through time levels, "
        "it travels for their time, or by default to the last level."
    ),
]
StepSize = Annotated[float, typer.Option(help="The time a step; negative runs backward.")]
Plot = Annotated[Path | None, typer.Option(help="Draw the result in this .png file.")]
Blocks = Annotated[str | None, _option(_FIELD, "As in 2x2x2. Default: one a rank.")]
Period = Annotated[
    str | None, _option(_FIELD, "The length after which each axis wraps, or 0.", "X,Y,Z")
]
Time = Annotated[
    str | None,
    _option(
        _TIME, "A file's time step, from 0; or 2:6 (both included) or all, to travel through those."
    ),
]
Until = Annotated[
    list[str] | None,
    _option(_TIME, "Later files, as time levels. Going backward, the last is first.", "FIELD..."),
]
Interval = Annotated[
    float | None,
    _option(_TIME, "The time between levels. Default: the file's, or else the steps span them."),
]
Cycles = Annotated[int, _count(_TUNING, "Repeat the advection this often.")]
Log = Annotated[Path | None, _option(_TUNING, "Append a JSON line each cycle.")]
Model = Annotated[str | None, _option(_TUNING, "Default: the shipped model.")]
Size = Annotated[int | None, _count(_TUNING, "A number, or all.", all_is_none=True)]
DelaySend = Annotated[bool | None, _option(_TUNING, "Default: on.")]
Learn = Annotated[bool, _option(_TUNING, "Correct the model with measured cycles.")]


def parse_counts(text: str | None, flag: str) -> list[int] | None:
    """Return the numbers in "2x2x2"."""
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,18}([xX,]\d{1,18}){1,2}", text):
        raise InputError(f"{flag} must have a count for each axis, as in 2x2x2, not {text!r}")
    return [int(count) for count in re.findall(r"\d+", text)]


def _parse_time(text: str | None) -> int | tuple[int, int] | None:
    """Return one index, or the first and the last of a range."""
    if text is None:
        return None
    index = r"\s*(-?\d{1,18})?\s*"
    if found := re.fullmatch(f"{index}:{index}", ":" if text.lower() == "all" else text):
        return int(found[1] or 0), int(found[2] or -1)
    if (found := re.fullmatch(index, text)) and found[1]:
        return int(found[1])
    raise InputError(f"--time must be an index, a range such as 2:6, or all, not {text!r}")


def field_arguments(
    time: str | None,
    array: str | None,
    axes: str | None,
    origin: str | None,
    spacing: str | None,
    period: str | None,
    blocks: str | None,
) -> dict[str, Any]:
    """The keyword arguments of `TimeSchedule`."""
    periods = options.parse_numbers(period and re.sub(r"(?i)none", "0", period), "--period")
    return {
        "time": _parse_time(time),
        "array": array,
        "axes": axes,
        "origin": options.parse_numbers(origin, "--origin"),
        "spacing": options.parse_numbers(spacing, "--spacing"),
        "period": periods and [length or None for length in periods],
        "blocks": parse_counts(blocks, "--blocks"),
    }


def fixed_knobs(**given: int | None) -> dict[str, list[Any]] | None:
    knobs = {name: [None if v == -1 else v] for name, v in given.items() if v is not None}
    return knobs or None

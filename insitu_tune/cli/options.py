"""Flags that several commands share, and values as people type them."""

import inspect
import math
import re
from collections.abc import Callable, Collection
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, Any

import typer

from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import SETTINGS, Setting, Size

_Command = Callable[..., None]
_SECONDS_IN = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_NUMBER = r"\d+\.?\d*|\.\d+"


def count_option(
    help: str, minimum: int = 0, *, all_is_none: bool = False, panel: str | None = None
) -> Any:
    """An option that takes 1000000, 1_000_000 or 1e6. With `all_is_none`, "all" gives -1."""

    def parse(text: str) -> int:
        if all_is_none and str(text).lower() == "all":
            return -1
        try:
            value = Decimal(text)
            if minimum <= value < 2**63 and value == value.to_integral_value():
                return int(value)
        except InvalidOperation:
            pass
        raise typer.BadParameter(f"it must be a whole number, {minimum} or more, not {text!r}")

    return typer.Option(parser=parse, metavar="N", help=help, rich_help_panel=panel)


def with_flags(*shared: inspect.Parameter) -> Callable[[_Command], _Command]:
    """Give a command more flags, which its last parameter, `**shared`, receives.

    typer has no groups of options; it reads a function's signature and annotations.
    """

    def decorate(command: _Command) -> _Command:
        *own, _ = inspect.signature(command).parameters.values()
        flags = sorted([*own, *shared], key=lambda flag: flag.kind)
        command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
        command.__annotations__ = {flag.name: flag.annotation for flag in flags}
        return command

    return decorate


def flags_of(*groups: _Command) -> list[inspect.Parameter]:
    """Return the parameters of functions that exist only to declare flags."""
    return [flag for group in groups for flag in inspect.signature(group).parameters.values()]


def parse_duration(text: str) -> float:
    """Return the seconds in "90", "20m", "1h30m" or "1:30:00"."""
    compact = str(text).lower().replace(" ", "")
    seconds = 0.0
    if clock := re.fullmatch(r"(\d+):(\d\d):(\d\d)", compact):
        seconds = 3_600 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3])
    elif re.fullmatch(_NUMBER, compact):
        seconds = float(compact)
    elif re.fullmatch(rf"(({_NUMBER})(d|h|min|m|s))+", compact):
        parts = re.findall(rf"({_NUMBER})([dhms])", compact)
        seconds = sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
    if not 0 < seconds < math.inf:
        raise typer.BadParameter(f"it must be a time such as 90s, 20m or 1h30m, not {text!r}")
    return seconds


def parse_shard(text: str) -> tuple[int, int]:
    """Return the numbers in "3/8"."""
    if not (match := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)):
        raise InputError(f"--shard must be a part and a count, as in 3/8, not {text!r}")
    return int(match[1]), int(match[2])


def parse_numbers(text: str | None, flag: str) -> list[float] | None:
    """Return the numbers in "0,0.5,1e-3", "0 0.5 1e-3" or "(0, 0.5, 1e-3)"."""
    if text is None:
        return None
    try:
        numbers = [float(word) for word in re.split(r"\s*[,;]\s*|\s+", text.strip("()[] "))]
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"{flag} must be numbers with commas between, as in 1,1,0.5, not {text!r}")
    return numbers


def parse_counts(text: str | None, flag: str) -> list[int] | None:
    """Return the numbers in "2x2x2"."""
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,18}([xX,]\d{1,18}){1,2}", text):
        raise InputError(f"{flag} must have a count for each axis, as in 2x2x2, not {text!r}")
    return [int(count) for count in re.findall(r"\d+", text)]


def parse_field_and_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the library's keywords, with the flags of the field and of the settings parsed."""
    periods = parse_numbers(
        flags["period"] and re.sub(r"(?i)none", "0", flags["period"]), "--period"
    )
    return flags | {
        **{name: "all" for name in SETTINGS if flags[name] == -1},
        "origin": parse_numbers(flags["origin"], "--origin"),
        "spacing": parse_numbers(flags["spacing"], "--spacing"),
        "period": [length or None for length in periods] if periods else None,
        "blocks": parse_counts(flags["blocks"], "--blocks"),
    }


def spread_lists(arguments: list[str], options: Collection[str]) -> list[str]:
    """Read `--steps 10 100` as `--steps 10 --steps 100`."""
    spread: list[str] = []
    current = None
    for argument in arguments:
        if argument.startswith("--"):
            name = argument.partition("=")[0]
            current = name if name in options else None
        elif current and spread[-1] != current:
            spread.append(current)
        spread.append(argument)
    return spread


def _setting_flag(setting: Setting) -> inspect.Parameter:
    help = f"{setting.help} Default: {setting.spell(setting.default)}."
    kind: Any = Annotated[bool | None, typer.Option(help=help, rich_help_panel="Tuning")]
    if isinstance(setting, Size):
        help = f"{setting.help} A number, or all."
        kind = Annotated[int | None, count_option(help, 1, all_is_none=True, panel="Tuning")]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(setting.name, keyword, default=None, annotation=kind)


SETTING_FLAGS = tuple(map(_setting_flag, SETTINGS.values()))
FieldArgument = Annotated[
    str,
    typer.Argument(
        help="A file or a case's folder; or tank, tokamak or turbulence, as in tank:128."
    ),
]
Period = Annotated[
    str | None,
    typer.Option(
        metavar="X,Y,Z",
        help="The length after which each axis wraps, or 0.",
        rich_help_panel="Field",
    ),
]
Blocks = Annotated[
    str | None,
    typer.Option(
        help="As in 2x2x2; of a mesh file, for each piece. Default: one a rank.",
        rich_help_panel="Field",
    ),
]
SpareMemory = Annotated[
    int | None,
    count_option(
        "The most bytes that --balance may copy to a rank, as in 2e9. "
        "Default: a rank's share of the field.",
        panel="Tuning",
    ),
]
TimeIndex = Annotated[
    int | None, typer.Option(metavar="INDEX", help="A file's time step; -1 is the last.")
]
Ranks = Annotated[int | None, count_option("Start this many MPI ranks.", minimum=1)]
KernelFlag = Annotated[str, typer.Option(help="cpu, cuda, viskores or viskores:DEVICE.")]
Array = Annotated[
    str | None, typer.Option(help="A file's velocity array, or its components as u,v,w.")
]
Solution = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help="The values on a PLOT3D grid or a Fluent case. Default: by its name."
    ),
]
Axes = Annotated[
    str | None,
    typer.Option(help="The order of an array's axes, as in czyx or tzyxc (c: components)."),
]
OriginFlag = Annotated[
    str | None,
    typer.Option(metavar="X,Y,Z", help="The first point, if the file has none. Default: 0."),
]
Spacing = Annotated[
    str | None,
    typer.Option(metavar="DX,DY,DZ", help="Between points, if the file has none. Default: 1."),
]
Corpora = Annotated[list[Path], typer.Argument(help="CSV files of timed runs, or cycle logs.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed = Annotated[int, count_option("The same seed gives the same result.")]

# What to time, in `sweep` and `validate`.
Budget = Annotated[
    float | None,
    typer.Option(parser=parse_duration, metavar="TIME", help="As in 90s, 20m, 1h30m."),
]
Seedings = Annotated[list[str] | None, typer.Option(help="Default: whole and region.")]
CutOff = Annotated[float, typer.Option(help="Stop a run at this many times the default's time.")]

"""The CF conventions: units through pint, dates through cftime, and axes through cf_xarray.

The libraries are loaded only when there is an attribute to read, so numpy's files need none.
"""

import datetime
import re
import warnings
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

from insitu_tune.core.imports import needs_extra

_LETTERS = {"X": "x", "longitude": "x", "Y": "y", "latitude": "y", "Z": "z", "vertical": "z"}
_REAL_CALENDARS = ("standard", "proleptic_gregorian", "julian")
# What CF and people write, and how pint spells it.
_SPELLINGS = {
    r"^[\[(](.*)[\])]$": r"\1",
    r"(?i)[\s_]+(since|after|from|ref|above|below|agl|msl|asl)\b.*|\s*@.*": "",
    r"(?i)\bdeg(ree)?s?[ _]?(e(ast)?|n(orth)?)\b": "degree",
    r"(?i)_per_": " per ",
    r"(?i)\b([kcm]?m)s(?=[ ^*]*-1|⁻¹)": r"\1 s",
    r"(?i)\bmb\b": "mbar",
    r"\bgpm\b": "m",
    r"\bNM\b": "nautical_mile",
    r"\by\b": "year",
    r"(?<=[a-zA-Z])\.(?=[a-zA-Z])": " ",
    r"(?<=[a-zA-Z])(?<!\d[eE]) ?(?=-\d)": "**",
}
# pint knows many more, and would take M for molar, and px for a 96th of an inch.
_UNITS = re.compile(
    r".*(meter|micron|inch|foot|mile|knot|parsec|astronomical_unit|degree|radian|pascal|bar|kelvin"
    r"|atmosphere|gram|second|minute|hour|day|week|month|year)"
)
# A date, a time and a zone. cftime drops what it cannot parse, which in 1.6.4 is CF's zone -6:00.
_DATE = re.compile(
    r"(-?\d+)-(\d\d?)-(\d\d?)(?:[T ](\d\d?)(?::(\d\d?)(?::(\d\d?(?:\.\d*)?))?)?)?"
    r" ?(?:Z|UTC|GMT|([-+]|(?<=:\d )|(?<=:\d\d ))(\d\d?)(?::?(\d\d))?)?"
)


def _library(name: str) -> Any:
    with needs_extra("files", "reading a file's units and dates"):
        return import_module(name)


def axis_letter(key: str, value: str) -> str:
    """Return x, y, z or t if an attribute marks a coordinate as that, or else ""."""
    criteria = _library("cf_xarray.criteria").coordinate_criteria
    for name, letter in (_LETTERS | {"T": "t"}).items():
        if value.lower() in map(str.lower, criteria[name].get(key, ())):
            return letter
    return ""


def is_model_level(standard_name: str) -> bool:
    """Whether it is a vertical coordinate that CF calls dimensionless, or a level's number."""
    return standard_name in _library("cf_xarray.criteria").coordinate_criteria["Z"]["standard_name"]


@cache
def _registry() -> Any:
    """Return a private unit registry: cf_xarray's would replace that of the user's program."""
    return _library("pint").UnitRegistry()


@cache
def quantity(units: str) -> Any:
    """Return the units as a pint quantity, or None if they are empty or not understood."""
    for pattern, spelling in _SPELLINGS.items():
        units = re.sub(pattern, spelling, units)
    for text in (units, units.lower()) if 0 < len(units) < 80 else ():
        registry = _registry()
        with suppress(Exception):  # pint's parser raises errors of many classes
            found = registry.Quantity(text)
            if all(_UNITS.fullmatch(name) for name, _ in found.unit_items()):
                return found
    return None


def is_kind(units: str, kind: str) -> bool:
    """Whether units measure a kind of quantity, such as "[length]" or "[velocity]"."""
    return (found := quantity(units)) is not None and bool(found.check(kind))


def is_angle(units: str) -> bool:
    return bool(units) and ratio(quantity(units), quantity("degree")) is not None


def ratio(first: Any, second: Any) -> float | None:
    """Return one quantity over another, or None if they are unknown or of different kinds."""
    if first is None or second is None or not second.magnitude:
        return None
    number = (first / second).to_root_units()
    return float(f"{number.magnitude:.15g}") if number.unitless else None


def per_time(units: str) -> str:
    """Return "day" for "m day-1". It is "second" for knots, and where no time is named."""
    powers = found.unit_items() if (found := quantity(units)) is not None else ()
    return next((n for n, power in powers if power == -1 and is_kind(n, "[time]")), "second")


def is_calendar_unit(units: str) -> bool:
    """Whether a unit of time is months or years, whose length varies."""
    return bool(re.fullmatch(r"(?!common)[a-z]*(month|year)", str(quantity(units).units)))


def duration(units: str, calendar: str = "") -> Any:
    """Return a unit of time, or None if it is none. Months and years have their mean length."""
    if not is_kind(units, "[time]"):
        return None
    if is_calendar_unit(units):
        date = _library("cftime").datetime
        with suppress(ValueError):
            first, last = (date(year, 1, 1, calendar=calendar or "julian") for year in (1, 5))
            return quantity(units) * (last - first).days / (4 * 365.25)
    return quantity(units)


def time_between(first: tuple[str, str], second: tuple[str, str], unit: str) -> float | None:
    """Return the time from one date to another, each with its calendar; None if it is unknown."""
    try:
        (kind, start), (other_kind, end) = _instant(*first), _instant(*second)
    except (OverflowError, TypeError, ValueError):
        return None
    elapsed = (end - start).total_seconds() * quantity("second")
    return ratio(elapsed, duration(unit, first[1])) if kind == other_kind else None


def _instant(date: str, calendar: str) -> tuple[str, datetime.timedelta]:
    """Return the kind of calendar, and the time since a start that all of that kind share."""
    if not (parts := _DATE.fullmatch(" ".join(date.replace("_", " ").split()))):
        raise ValueError(date)
    year, month, day, hour, minute, second, sign, zone_hours, zone_minutes = parts.groups("0")
    with warnings.catch_warnings(action="ignore"):  # about the year 0
        how = {"calendar": calendar or "standard", "has_year_zero": int(year) == 0 or None}
        found = _library("cftime").datetime(int(year), int(month), int(day), **how)
    zone = (60 * int(zone_hours) + int(zone_minutes)) * (-1 if sign == "-" else 1)
    kind = "real" if found.calendar in _REAL_CALENDARS else found.calendar
    minutes = 60 * int(hour) + int(minute) - zone
    return kind, datetime.timedelta(found.toordinal(), 60 * minutes + float(second))

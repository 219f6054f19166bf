"""The CF conventions: units through pint, dates through cftime, and axes through cf_xarray."""

import datetime
import re
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

from insitu_tune.core.extras import needs_extra

with needs_extra("files", "reading a file's units and dates"):
    import cftime
    import pint
    from cf_xarray.criteria import coordinate_criteria

_LETTERS = {"X": "x", "longitude": "x", "Y": "y", "latitude": "y", "Z": "z", "vertical": "z"}
_KINDS = ("", "[length]", "[pressure]", "[time]", "[temperature]")
_REAL_CALENDARS = ("standard", "proleptic_gregorian", "julian")
# What CF and people write, and how pint spells it.
_SPELLINGS = {
    r"(?i)^[\[(](.*)[\])]$|^(.*?)[\s_]+since\b.*": r"\1\2",
    r"(?i)\bdeg(ree)?s?[ _]?(e(ast)?|n(orth)?)\b": "degree",
    r"(?i)_per_": " per ",
    r"(?i)\b([kcm]?m)s(?=[ ^*]*-1|⁻¹)": r"\1 s",
    r"(?i)\bmb\b": "mbar",
    r"(?<=[a-zA-Z])\.(?=[a-zA-Z])": " ",
    r"(?<=[a-zA-Z])(?<!\d[eE]) ?(?=-\d)": "**",
}

# The vertical coordinates that CF calls dimensionless, and the numbers of a model's levels.
MODEL_LEVELS = frozenset(coordinate_criteria["Z"]["standard_name"])


def axis_letter(key: str, value: str) -> str:
    """Return x, y, z or t if an attribute marks a coordinate as that, or else ""."""
    for name, letter in (_LETTERS | {"T": "t"}).items():
        if value.lower() in map(str.lower, coordinate_criteria[name].get(key, ())):
            return letter
    return ""


@cache
def _registry() -> Any:
    """A private one: cf_xarray's would replace that of the user's own program."""
    return pint.UnitRegistry()


@cache
def quantity(units: str) -> Any:
    """Return what one of these units is, or None unless they suit a coordinate or a velocity."""
    for pattern, spelling in _SPELLINGS.items():
        units = re.sub(pattern, spelling, units)
    for text in (units, units.lower()) if units and len(units) < 80 else ():  # M/S is not molar
        with suppress(Exception):  # pint's parser raises errors of many classes
            found = _registry().Quantity(text)
            if any(found.check(k) or (found * _registry().second).check(k) for k in _KINDS):
                return found
    return None


def is_kind(units: str, kind: str) -> bool:
    """Whether units measure a kind of quantity, such as "[length]" or "[velocity]"."""
    return (found := quantity(units)) is not None and bool(found.check(kind))


def ratio(first: Any, second: Any) -> float | None:
    """Return how many of one quantity make another, or None if they are of different kinds."""
    if first is None or second is None or not second.magnitude:
        return None
    number = (first / second).to_root_units()
    return float(f"{number.magnitude:.15g}") if number.unitless else None


def per_time(units: str) -> str:
    """Return "day" for "m day-1". It is "second" for knots, and where no time is named."""
    powers = found.unit_items() if (found := quantity(units)) is not None else ()
    return next((n for n, power in powers if power == -1 and is_kind(n, "[time]")), "second")


def is_calendar_unit(units: str) -> bool:
    """Whether they are months or years, whose length varies."""
    return bool(re.fullmatch(r"(?!common)[a-z]*(month|year)", str(quantity(units).units)))


def duration(units: str, calendar: str = "") -> Any:
    """Return a unit of time, or None if it is none. Months and years have their mean length."""
    if not is_kind(units, "[time]"):
        return None
    if is_calendar_unit(units):
        with suppress(ValueError):
            first, last = (cftime.datetime(n, 1, 1, calendar=calendar or "julian") for n in (1, 5))
            return quantity(units) * (last - first).days / (4 * 365.25)
    return quantity(units)


def time_between(first: tuple[str, str], second: tuple[str, str], unit: str) -> float | None:
    """Return the time from one date to another, each with its calendar; None if it is unknown."""
    try:
        (kind, start), (other_kind, end) = _instant(*first), _instant(*second)
    except (OverflowError, TypeError, ValueError):
        return None
    elapsed = (end - start).total_seconds() * _registry().second
    return ratio(elapsed, duration(unit, first[1])) if kind == other_kind else None


def _instant(date: str, calendar: str) -> tuple[str, datetime.timedelta]:
    """Return the kind of calendar, and the time since a start that all of that kind share."""
    with warnings.catch_warnings(action="ignore"):  # about the year 0
        has_zero = bool(re.match(r"0+-", date)) or None
        found = cftime.num2date(
            0, f"days since {date}", calendar or "standard", has_year_zero=has_zero
        )
        since_midnight = found - found.replace(hour=0, minute=0, second=0, microsecond=0)
    kind = "real" if found.calendar in _REAL_CALENDARS else found.calendar
    return kind, datetime.timedelta(found.toordinal()) + since_midnight

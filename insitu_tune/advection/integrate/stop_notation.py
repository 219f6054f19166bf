"""Stop conditions as people type them: "T>400", "z=0.5", and "0,0,0:1,1,0" for any plane."""

import math
import re
from collections.abc import Iterable
from typing import Any

from insitu_tune.advection.integrate.stops import Plane, Stop, Threshold
from insitu_tune.core.checks import check_types
from insitu_tune.core.errors import InputError

_AXES = {"cylindrical": {"r": 0, "phi": 1, "φ": 1}}
_AXES["geographic"] = {"lon": 0, "longitude": 0, "lat": 1, "latitude": 1}
_FORMS = "T>400, speed<0.01, z=0.5, or a plane's point and normal as in 0,0,0:1,1,0"


def checked_stops(stops: Any, coordinates: str | None = None) -> tuple[Stop, ...]:
    """Return one stop condition or several, checked. With no `coordinates`, any axis will do."""
    if stops is None:
        return ()
    listed = list(stops) if isinstance(stops, Iterable) and not isinstance(stops, str) else [stops]
    parsed = [_parse(stop, coordinates) if isinstance(stop, str) else stop for stop in listed]
    for stop in parsed:
        check_types(Stop, "a list of Plane and Threshold", stop=stop)
    return tuple(stop.checked() for stop in parsed)


def checked_section(section: object, coordinates: str | None = None) -> Plane:
    if section is None:
        if coordinates not in (None, "cylindrical"):
            raise InputError("give the section, as in z=0; only cylindrical coordinates have φ=0")
        section = Plane((0, 0, 0), (0, 1, 0))
    plane = _parse(section, coordinates) if isinstance(section, str) else section
    if not isinstance(plane, Plane):
        raise InputError(f"the section must be a plane, as in z=0, not {section!r:.60}")
    return plane.checked()


def _parse(text: str, coordinates: str | None) -> Stop:
    found = re.fullmatch(r"\s*(.+?)\s*([<>]=?)([^<>=]+)", text)
    found = found or re.fullmatch(r"\s*(\w+)\s*(=)=?([^=]+)", text)
    try:
        if not found:
            point, normal = (
                [float(word) for word in re.split(r"\s*,\s*|\s+", half.strip("()[] "))]
                for half in text.split(":")
            )
            return Plane(point, normal)
        number, in_degrees = re.subn(r"(?i)\s*(deg\w*|°)\s*$", "", found[3])
        name, relation, value = found[1], found[2], float(number)
    except ValueError:
        raise InputError(f"{text!r:.60} is no plane or threshold; write {_FORMS}") from None
    if relation != "=":
        side, inward = ("above", -math.inf) if relation[0] == ">" else ("below", math.inf)
        return Threshold(name, **{side: math.nextafter(value, inward) if relation[1:] else value})
    axes = {"x": 0, "y": 1, "z": 2}
    for system, names in _AXES.items():
        axes |= names if coordinates in (None, system) else {}
    if (axis := axes.get(name.lower())) is None:
        raise InputError(
            f"in {text!r}, {name} is none of the axes ({', '.join(axes)}); "
            "for a scalar, write > or <"
        )
    if in_degrees and axis == 1 and coordinates == "cylindrical":
        value = math.radians(value)
    normal = [float(each == axis) for each in range(3)]
    return Plane([value * each + 0.0 for each in normal], normal)

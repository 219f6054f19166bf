"""`Cycle`, the schema of a line of the log, and its conversion to and from JSON.

To add a key, add a field to `Cycle`, and set it in `Controller.finish_cycle` or `CallTimer`.
"""

import json
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import compress, count
from operator import is_not
from time import gmtime, strftime, time_ns
from typing import Annotated, Any, NamedTuple

import numpy as np

from insitu_tune.core.checks import as_amount, as_count, as_time, is_credible
from insitu_tune.core.settings import SETTINGS, Settings
from insitu_tune.core.workload import Workload

FORMAT = 1
NO_WORKLOAD = Workload(0, 0)  # stands in where rank 0 gave none, and is logged as nulls
_ALWAYS_LOGGED = ("batch_size", "delay_send", "launch_size")  # older logs lack later settings


def as_logged(value: object) -> Any:
    """Return a value as the log gives it back: what JSON cannot hold becomes its repr."""
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, tuple):
        return tuple(map(as_logged, plain))
    if isinstance(plain, int | str | None) or (isinstance(plain, float) and math.isfinite(plain)):
        return plain
    return repr(plain)


_json = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def _write_amount(value: float | None) -> str:
    return repr(float(value)) if value is not None and math.isfinite(value) else "null"


@lru_cache
def _members(**values: object) -> str:
    """Encode a JSON object without its braces."""
    return _json(values)[1:-1]


def _write_workload(workload: Workload) -> str:
    if workload is NO_WORKLOAD:
        return _members(**dict.fromkeys(vars(workload)))
    labels = _members(seeding=workload.seeding, flow_field=workload.flow_field, name=workload.name)
    return (
        f'"particles": {workload.particles}, "steps": {workload.steps}, {labels}, '
        f'"imbalance": {_write_amount(workload.imbalance)}'
    )


def _read_workload(record: Mapping[str, Any]) -> Workload:
    if record["particles"] is None:
        return NO_WORKLOAD
    required = (record[key] for key in ("particles", "steps", "seeding", "flow_field"))
    return Workload(*required, name=record.get("name"), imbalance=record.get("imbalance"))


def _write_settings(settings: Settings) -> str:
    extra = {name: as_logged(value) for name, value in settings.extra.items()}
    return f'{_members(**settings.by_name())}, "extra": {_json(extra) if extra else "{}"}'


def _read_settings(record: Mapping[str, Any]) -> Settings:
    values = {name: record[name] for name in SETTINGS if name in record or name in _ALWAYS_LOGGED}
    extra = {name: _hashable(value) for name, value in dict(record.get("extra") or {}).items()}
    return Settings(**values, extra=extra)


def _hashable(value: Any) -> Any:
    """JSON gives a tuple back as a list."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


class _Codec(NamedTuple):
    """How a field is written as JSON and read back.

    Attributes:
        read: Takes a key's value and the key; or, for a field that is `spread`, the whole record.
        spread: The field is written as several keys, none with its own name.
    """

    write: Callable[[Any], str]
    read: Callable[..., Any]
    spread: bool = False


_TEXT = _Codec(_json, lambda value, _: str(value))
_FLAG = _Codec(lambda value: "true" if value else "false", lambda value, _: bool(value))
_COUNT = _Codec(_json, lambda value, key: as_count(int(value), key))
_AMOUNT = _Codec(_write_amount, as_amount)


class Cycle(NamedTuple):
    """One line of the log, in the order of its keys. docs/formats.md describes each.

    A key that is absent or null is read as its field's default.
    """

    run_id: Annotated[str, _TEXT] = ""
    machine: Annotated[str | None, _TEXT] = None
    ranks: Annotated[int | None, _COUNT] = None
    kernel: Annotated[str | None, _TEXT] = None
    model: Annotated[str | None, _TEXT] = None
    cycle: Annotated[int, _Codec(str, lambda value, _: value)] = 0
    timestamp: Annotated[str, _TEXT._replace(write='"{}"'.format)] = ""
    workload: Annotated[Workload, _Codec(_write_workload, _read_workload, True)] = NO_WORKLOAD
    settings: Annotated[Settings, _Codec(_write_settings, _read_settings, True)] = Settings()
    baseline: Annotated[bool, _FLAG] = False
    reason: Annotated[str, _TEXT] = ""
    caveat: Annotated[str | None, _TEXT] = None
    predicted_speedup: Annotated[float | None, _AMOUNT] = None
    seconds: Annotated[float | None, _AMOUNT] = None  # None if the cycle failed
    work: Annotated[float | None, _AMOUNT] = None
    failed: Annotated[bool, _FLAG] = False
    decision_seconds: Annotated[float, _Codec("{:.7f}".format, as_amount)] = 0.0
    idle_share: Annotated[float | None, _AMOUNT] = None  # of `seconds`; the mean over the ranks
    busiest_rank: Annotated[int | None, _COUNT] = None  # the most time, less its waiting
    simulation_cycle: Annotated[int | None, _COUNT] = None
    simulation_time: Annotated[float | None, _AMOUNT._replace(read=as_time)] = None
    setup_seconds: Annotated[float | None, _AMOUNT] = None
    output_seconds: Annotated[float | None, _AMOUNT] = None
    cut_off: Annotated[bool, _FLAG] = False  # by a time limit; it has `seconds`, and 0 `work`
    skipped: Annotated[bool, _FLAG] = False

    @property
    def amount(self) -> float:
        """The work if it was given, or else the most particle steps that there could have been."""
        return self.workload.particles * self.workload.steps if self.work is None else self.work

    @property
    def cost(self) -> float | None:
        return log_cost(self.workload, self.seconds, self.work)


def log_cost(workload: Workload, seconds: float | None, work: float | None) -> float | None:
    """Return the logarithm of the seconds for a unit of work, if the cycle shows it."""
    most = workload.particles * workload.steps
    amount = most if work is None else work
    if seconds and most and is_credible(seconds) and is_credible(amount):
        return math.log(seconds) - math.log(amount)
    return None


_CODECS: dict[str, _Codec] = {
    key: hint.__metadata__[0] for key, hint in Cycle.__annotations__.items()
}


def decode(record: Mapping[str, Any]) -> Cycle:
    """Convert a parsed line. Damage raises whatever error the conversion meets."""
    if record.get("failed"):
        record = {**record, "seconds": None}
    values = {
        key: read(record) if spread else read(record[key], key)
        for key, (_, read, spread) in _CODECS.items()
        if spread or record.get(key) is not None
    }
    if "baseline" not in record:
        values["baseline"] = values["settings"].by_name() == Settings().by_name()
    return Cycle(**values)


class LineEncoder:
    """Encodes cycles. `json` is slow beside a cycle, so only the fields that changed are redone."""

    def __init__(self) -> None:
        self._writers = [("" if c.spread else f'"{key}": ', c.write) for key, c in _CODECS.items()]
        self._values, self._texts = [object()] * len(_CODECS), [""] * len(_CODECS)

    def encode(self, cycle: Cycle) -> bytes:
        values, texts = self._values, self._texts
        for n in compress(count(), map(is_not, cycle, values)):
            key, write = self._writers[n]
            texts[n], values[n] = key + write(cycle[n]), cycle[n]
        return f'{{"format": {FORMAT}, {", ".join(texts)}}}\n'.encode()


def timestamp() -> str:
    """Return the time in ISO 8601, in UTC and to the millisecond. `datetime` is slower."""
    second, nanoseconds = divmod(time_ns(), 10**9)
    return f"{_to_the_second(second)}.{nanoseconds // 10**6:03d}+00:00"


@lru_cache(maxsize=1)
def _to_the_second(second: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(second))

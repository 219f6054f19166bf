"""The values that the tuner may return, and the encoding of settings as a few integers."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import SETTINGS, Settings, Size
from insitu_tune.runtime.cycle_log.schema import as_logged

_MOST_DECODED = 4096


class Knobs:
    """The caller's `knobs` argument, checked. Lists of values have the baseline first.

    Attributes:
        built_in: The names that mean one of `SETTINGS`. C knows only those in its struct.
        free: The sizes that may take any value.
        declared: The caller's own knobs, and their values.
        baseline: The settings when nothing better is known.
    """

    def __init__(
        self,
        knobs: Mapping[str, Iterable[Hashable]] | None,
        built_in: Collection[str] = tuple(SETTINGS),
    ) -> None:
        if not isinstance(knobs, Mapping | None):
            raise InputError(f"knobs must map names to lists of values, not {knobs!r}")
        if knobs is None:
            knobs = {name: "auto" for name, setting in SETTINGS.items() if setting.in_paper}
        self.free: set[str] = set()
        self.declared: dict[str, list[Any]] = {}
        self._listed = {name: [setting.default] for name, setting in SETTINGS.items()}
        for name, values in knobs.items():
            automatic = name in built_in and isinstance(values, str) and values == "auto"
            given = [True, False] if automatic else _as_list(name, values)
            if name not in built_in or _is_own_balance(name, given):
                for value in given:
                    Settings(extra={name: value})  # refuses what cannot be a setting
                self.declared[name] = list(dict.fromkeys(given))
                continue
            setting = SETTINGS[name]
            if automatic and isinstance(setting, Size):
                self.free.add(name)
                continue
            distinct = dict.fromkeys(map(setting.checked, given))
            self._listed[name] = sorted(distinct, key=lambda value: value != setting.default)
        self.built_in = [name for name in built_in if name not in self.declared]
        self._decoded: dict[tuple[int, ...], Settings] = {}
        self._last_encoded: tuple[Settings | None, tuple[int, ...]] = None, ()
        self.baseline = Settings(
            **{name: values[0] for name, values in self._listed.items()},
            extra={name: values[0] for name, values in self.declared.items()},
        )

    def values(self, name: str) -> list[Any]:
        """Return what is listed for one of `SETTINGS`, or else its default alone."""
        return self._listed[name]

    @property
    def leave_a_choice(self) -> bool:
        """Whether any knob has more than one value."""
        lists = *self._listed.values(), *self.declared.values()
        return bool(self.free) or any(len(values) > 1 for values in lists)

    def recognise(self, logged: Settings) -> Settings | None:
        """Return the settings that a log's line means, or None if these knobs rule them out."""
        if logged.extra.keys() != self.declared.keys() or not all(
            name in self.free or getattr(logged, name) in self._listed[name] for name in SETTINGS
        ):
            return None
        extra = {}
        for name, values in self.declared.items():
            if not (found := [v for v in values if logged.extra[name] in (v, as_logged(v))]):
                return None
            extra[name] = found[0]
        return replace(logged, extra=extra) if extra else logged

    def encode(self, settings: Settings) -> tuple[int, ...]:
        """Return each of `SETTINGS` with 0 for all, and then each declared value's index."""
        if settings is not self._last_encoded[0]:
            numbers = [getattr(settings, name) or 0 for name in SETTINGS]
            numbers += [v.index(settings.extra[name]) for name, v in self.declared.items()]
            self._last_encoded = settings, tuple(numbers)
        return self._last_encoded[1]

    def decode(self, numbers: Sequence[int]) -> Settings:
        """Undo `encode`. The same few settings recur, so they are cached."""
        if (settings := self._decoded.get(key := tuple(numbers))) is None:
            if len(self._decoded) >= _MOST_DECODED:
                self._decoded.clear()
            rest = iter(key)
            own: dict[str, Any] = {n: s.from_integer(next(rest)) for n, s in SETTINGS.items()}
            extra = {name: values[next(rest)] for name, values in self.declared.items()}
            settings = self._decoded[key] = Settings(**own, extra=extra)
        return settings


def _is_own_balance(name: str, values: Iterable[Any]) -> bool:
    """Whether this is a knob of the caller's called `balance`, as release 0.1 allowed."""
    return name == "balance" and not all(isinstance(value, bool | np.bool_) for value in values)


def _as_list(name: str, values: Any) -> list[Any]:
    if not isinstance(name, str):
        raise InputError(f"a knob's name must be text, not {name!r}")
    if isinstance(values, str) or not isinstance(values, Iterable) or not (given := list(values)):
        raise InputError(f"the knob {name!r} needs a list of one value or more, not {values!r}")
    return given

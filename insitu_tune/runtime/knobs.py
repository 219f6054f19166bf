"""The values that the tuner may return, and how a choice travels as a few integers."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import Settings
from insitu_tune.runtime.cycle_log import as_logged

_BUILT_IN = ("batch_size", "delay_send", "launch_size")
_DEFAULTS = Settings()
_MOST_DECODED = 4096
_PAPER: Mapping[str, Iterable[Hashable]] = {"batch_size": "auto", "delay_send": "auto"}


class Knobs:
    """The caller's `knobs` argument, checked.

    Attributes:
        listed: Each knob's values, baseline first.
        free: The sizes that may take any value.
        declared: Those of `listed` that are the caller's own.
        baseline: The settings when nothing better is known.
    """

    def __init__(self, knobs: Mapping[str, Iterable[Hashable]] | None) -> None:
        if not isinstance(knobs, Mapping | None):
            raise InputError(f"knobs must map names to lists of values, not {knobs!r}")
        given = dict(_PAPER if knobs is None else knobs)
        automatic = {n for n in _BUILT_IN if isinstance(given.get(n), str) and given[n] == "auto"}
        if "delay_send" in automatic:
            given["delay_send"] = (True, False)
        self.free = frozenset(automatic - {"delay_send"})
        self.listed = {n: _checked(n, v) for n, v in given.items() if n not in self.free}
        self.declared = {n: v for n, v in self.listed.items() if n not in _BUILT_IN}
        self._decoded: dict[tuple[int, ...], Settings] = {}
        self.baseline = Settings(
            **{name: self.values(name)[0] for name in _BUILT_IN},
            extra={name: values[0] for name, values in self.declared.items()},
        )

    def values(self, name: str) -> list[Any]:
        """Return what is listed for a built-in knob, or else its default alone."""
        return self.listed.get(name) or [getattr(_DEFAULTS, name)]

    @property
    def leave_a_choice(self) -> bool:
        """Whether any knob has more than one value."""
        return bool(self.free) or any(len(values) > 1 for values in self.listed.values())

    @property
    def untuned(self) -> list[str]:
        """The declared knobs that have several values. No model scores those."""
        return [name for name, values in self.declared.items() if len(values) > 1]

    def recognise(self, logged: Settings) -> Settings | None:
        """Return the settings that a log means, if the tuner may return them today."""
        if logged.extra.keys() != self.declared.keys() or not all(
            name in self.free or getattr(logged, name) in self.values(name) for name in _BUILT_IN
        ):
            return None
        extra = {}
        for name, values in self.declared.items():
            if not (found := [v for v in values if logged.extra[name] in (v, as_logged(v))]):
                return None
            extra[name] = found[0]
        return replace(logged, extra=extra) if extra else logged

    def encode(self, settings: Settings) -> list[int]:
        numbers = [settings.batch_size or 0, settings.delay_send, settings.launch_size or 0]
        return numbers + [v.index(settings.extra[name]) for name, v in self.declared.items()]

    def decode(self, numbers: Sequence[int]) -> Settings:
        """Undo `encode`. The same few come again and again, so they are kept once built."""
        if (settings := self._decoded.get(key := tuple(numbers))) is None:
            if len(self._decoded) >= _MOST_DECODED:
                self._decoded.clear()
            settings = self._decoded[key] = self._build(key)
        return settings

    def _build(self, numbers: Sequence[int]) -> Settings:
        batch_size, delay_send, launch_size, *places = numbers
        extra = {n: v[place] for (n, v), place in zip(self.declared.items(), places, strict=True)}
        return Settings(batch_size or None, bool(delay_send), launch_size or None, extra)


def _checked(name: str, values: Any) -> list[Any]:
    if not isinstance(name, str):
        raise InputError(f"a knob's name must be text, not {name!r}")
    if isinstance(values, str) or not isinstance(values, Iterable) or not (given := list(values)):
        raise InputError(f"the knob {name!r} needs a list of one value or more, not {values!r}")
    if name not in _BUILT_IN:
        for value in given:
            Settings(extra={name: value})  # refuses what cannot be a setting
        return list(dict.fromkeys(given))
    distinct = dict.fromkeys(getattr(Settings(**{name: value}), name) for value in given)
    return sorted(distinct, key=lambda value: value != getattr(_DEFAULTS, name))

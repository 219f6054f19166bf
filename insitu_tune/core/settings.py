"""`Settings`, and `SETTINGS`: the one table that describes each of them.

To add a setting, give `Settings` a field with a description. The tuner, the cycle log, the corpus,
the flags, the hook's options and the reports read the table.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import InputError


@dataclass(frozen=True)
class _Description:
    """What is known of any setting.

    Attributes:
        name: In Python, the hook's options, the cycle log and the corpus.
        help: One sentence for the flag.
        in_paper: The paper tunes this setting, so a tuner does by default, and `str` always has it.
    """

    name: str
    default: Any
    help: str
    in_paper: bool = False

    @property
    def label(self) -> str:
        return self.name.replace("_", " ")


@dataclass(frozen=True, kw_only=True)
class Size(_Description):
    """A count of 1 or more, or None for "all", which means the `Workload`'s attribute `counts`."""

    counts: str

    def checked(self, value: object) -> int | None:
        return None if value is None else as_count(value, self.name, minimum=1)

    def from_option(self, value: object) -> int | None:
        """As `checked`, for a flag or a hook's option, which spells None as "all"."""
        if isinstance(value, str) and value.lower() != "all":
            raise InputError(f'{self.name} must be a whole number or "all", not {value!r}')
        return None if isinstance(value, str) else self.checked(value)

    def from_integer(self, number: int) -> int | None:
        """Undo `int(value or 0)`, the form in which MPI and C carry any setting."""
        return number or None

    def spell(self, value: object) -> str:
        return str(value or "all")


class Switch(_Description):
    """A setting that is on or off. Its methods are those of `Size`."""

    def checked(self, value: object) -> bool:
        if not isinstance(value, int | np.bool_) or value not in (0, 1):
            raise InputError(f"{self.name} must be True or False, not {value!r}")
        return bool(value)

    from_option = from_integer = checked

    def spell(self, value: object) -> str:
        return "on" if value else "off"


Setting = Size | Switch


class _FrozenMapping(dict[str, Hashable]):
    """A read-only dict. Unlike a mapping proxy, it can be hashed, pickled and written as JSON."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[type, tuple[dict[str, Hashable]]]:
        return type(self), (dict(self),)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("settings cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


_NO_EXTRA = _FrozenMapping({})


@dataclass(frozen=True)
class Settings:
    """How one advection call runs. They change its time, never its answer.

    Attributes:
        batch_size: The most steps a particle takes in one kernel launch; None is all.
        delay_send: Hold departed particles until the active queue is empty. If false, send
            them and take in arrivals after every launch.
        launch_size: The most particles in one launch; None is all.
        extra: The values of knobs that the user declared.
        balance: Ranks that would wait copy the busy parts of other ranks' blocks, and take a share
            of the particles there.
    """

    # The type gives the range, by `_KINDS`. The metadata are that class's attributes.
    batch_size: int | None = field(
        default=None,
        metadata={"help": "The most steps in a launch.", "counts": "steps", "in_paper": True},
    )
    delay_send: bool = field(
        default=True, metadata={"help": "Send only when out of work.", "in_paper": True}
    )
    launch_size: int | None = field(
        default=None, metadata={"help": "The most particles in a launch.", "counts": "particles"}
    )
    extra: Mapping[str, Hashable] = field(default=_NO_EXTRA)
    balance: bool = field(
        default=False, kw_only=True, metadata={"help": "Move work to the ranks that would wait."}
    )

    def __post_init__(self) -> None:
        for name, setting in SETTINGS.items():
            if (value := getattr(self, name)) is not setting.default:
                object.__setattr__(self, name, setting.checked(value))
        if self.extra is not _NO_EXTRA:
            try:
                object.__setattr__(self, "extra", _FrozenMapping(self.extra))
                hash(self.extra)
            except (TypeError, ValueError) as error:
                raise InputError(f"extra must map names to hashable values: {error}") from error

    def by_name(self) -> dict[str, Any]:
        """Return the value of each of `SETTINGS`, in its order."""
        return {name: getattr(self, name) for name in SETTINGS}

    def __str__(self) -> str:
        words = [
            f"{setting.label} {setting.spell(value)}"
            for setting, value in zip(SETTINGS.values(), self.by_name().values(), strict=True)
            if setting.in_paper or value != setting.default
        ]
        return ", ".join(words + [f"{name} {value}" for name, value in self.extra.items()])


_KINDS: dict[object, type[Setting]] = {bool: Switch, int | None: Size}
SETTINGS: Mapping[str, Setting] = {
    each.name: _KINDS[each.type](each.name, each.default, **each.metadata)
    for each in fields(Settings)
    if each.metadata
}
# The `knobs` of a tuner round our own engine, which honours every setting.
ENGINE_KNOBS: Mapping[str, str] = MappingProxyType(dict.fromkeys(SETTINGS, "auto"))


def settings_given(options: Mapping[str, object]) -> dict[str, Any]:
    """Return the checked value of each setting that `options` names, and does not leave as None."""
    given = (name for name in SETTINGS if options.get(name) is not None)
    return {name: SETTINGS[name].from_option(options[name]) for name in given}

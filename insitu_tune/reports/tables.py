"""Tables of text, for the terminal and the report alike."""

from collections.abc import Sequence
from typing import NamedTuple

from insitu_tune.core.settings import SETTINGS, Settings


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def __str__(self) -> str:
        """Return the table as Markdown, aligned for a terminal."""
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        lines = [self.header, ["-" * width for width in widths], *self.rows]
        body = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
        return "\n\n".join(filter(None, [self.title, body if self.rows else "", self.note]))


def changes(settings: Settings) -> str:
    """Name only the settings that are not at their defaults."""
    words = [
        f"{setting.label} {setting.spell(value)}"
        for setting, value in zip(SETTINGS.values(), settings.by_name().values(), strict=True)
        if value != setting.default
    ]
    words += [f"{name} {value}" for name, value in settings.extra.items()]
    return ", ".join(words) or "the default"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    """Give a time to three figures, in a unit that suits it."""
    for unit, length, least in (("h", 3600, 2), ("min", 60, 10), ("s", 1, 0.9995)):
        if seconds >= least * length:
            return f"{float(f'{seconds / length:.3g}'):,g} {unit}"
    return f"{round(1e3 * seconds, 3):.3g} ms"

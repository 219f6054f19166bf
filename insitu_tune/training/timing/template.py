"""A user's command line, with placeholders for a workload and its settings."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload

_PLACEHOLDER = re.compile(r"\{(\{\w+(?::[^{}]*)?\})\}|\{([A-Za-z][\w-]*)(?::([^{}]*))?\}")
_NAMES = (
    *("flow_field", "seeding", "particles", "steps"),
    *("batch_size", "delay_send", "launch_size", "ranks", "step_size"),
)
_ALL_OF = {"batch_size": "steps", "launch_size": "particles"}
_SHELL_WORDS = re.compile(r"\|\|?|&&?|;|[012]?>>?(&[12])?|<")


class Template:
    """It is split into words first and filled in afterwards, so a value is never split.

    Attributes:
        names: The placeholders that it has.
    """

    def __init__(self, text: str) -> None:
        try:
            self._words = shlex.split(text)
        except ValueError as error:
            raise InputError(f"cannot split the command into words: {error}") from error
        if not self._words:
            raise InputError("the command is empty")
        if word := next(filter(_SHELL_WORDS.fullmatch, self._words), None):
            raise InputError(f"the command runs without a shell; for {word!r}, use a script")
        found = [m for word in self._words for m in _PLACEHOLDER.finditer(word) if m[2]]
        self.names = frozenset(map(_checked_name, found))

    def fill(self, workload: Workload, settings: Settings, more: Mapping[str, Any]) -> list[str]:
        """Return the program and its arguments. `more` has the ranks and the step size."""
        values = {**vars(workload), **vars(settings), **more}

        def text(match: re.Match[str]) -> str:
            if match[1]:
                return match[1]
            name, words = _checked_name(match), match[3]
            if name == "delay_send":
                return (words or "1/0").split("/")[not values[name]]
            if values[name] is None:
                return str(values[_ALL_OF[name]]) if words is None else words
            return str(values[name])

        return [_PLACEHOLDER.sub(text, word) for word in self._words]


def _checked_name(match: re.Match[str]) -> str:
    name = "flow_field" if match[2] == "field" else match[2].replace("-", "_")
    if name not in _NAMES:
        known = ", ".join(f"{{{name}}}" for name in ("field", *_NAMES[1:]))
        raise InputError(
            f"the command has the unknown placeholder {match[0]} (write {{{match[0]}}} to pass "
            f"it on as it is); the placeholders are {known}"
        )
    spelt = match[3] is not None
    if spelt and name not in _ALL_OF and not (name == "delay_send" and match[3].count("/") == 1):
        raise InputError(
            f"cannot read {match[0]}; words may be given as in {{batch_size:all}}, "
            "{launch_size:all} and {delay_send:yes/no}"
        )
    return name

"""One row of a corpus, from text to a `Run`."""

import math
import re
from collections.abc import Callable
from typing import Any

from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import CorpusError
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import SEEDING_WORDS, Workload, as_seeding
from insitu_tune.files.text_table import Numbers, from_cell, is_number
from insitu_tune.training.corpus.runs import MEASURES, Run, Setup, is_credible

FORMAT = 1
NUMERIC = (
    *("particles", "steps", "batch_size", "launch_size", "seconds", "speedup", "step_size"),
    *MEASURES,
)
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average|avg|median|min|max|count):?", re.I)
_ABSENT = ("", "-", "na", "n/a", "nan", "null", "none")
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0", "1,0"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", "0,0"), False)


class CorpusRow:
    def __init__(self, cells: dict[str | None, str], numbers: Numbers, place: str) -> None:
        self.place = place
        self._cells, self._numbers = cells, numbers

    def text(self, column: str) -> str:
        return from_cell(self._cells.get(column, ""))

    def why_it_is_no_run(self) -> str | None:
        """Recognise the rows that people put round a table, and runs that have no time."""
        if self.text("seeding").lower() not in SEEDING_WORDS:
            first = next(filter(None, self._cells.values()), "")
            if _SUMMARY.fullmatch(first):
                return "it sums up other rows"
            if not any(is_number(self.text(name)) for name in NUMERIC):
                return "it holds no numbers"
        if self._is_cut_off() and all(self._is_absent(name) for name in ("seconds", "speedup")):
            return "it was cut off and has no time"
        return None

    def run(self) -> Run:
        seconds, speedup = (self._optional(name, self._positive) for name in ("seconds", "speedup"))
        if seconds is None and speedup is None:
            column = "seconds" if "seconds" in self._cells else "speedup"
            raise CorpusError(
                f"{self.place}, column {column}: it has neither seconds nor a speedup"
            )
        workload = Workload(
            self._value("particles", self._count),
            self._value("steps", self._count),
            self._value("seeding", as_seeding),
            self.text("flow_field"),
        )
        settings = Settings(
            self._value("batch_size", self._size),
            self._value("delay_send", _truth),
            self._value("launch_size", self._size),
        )
        setup = Setup(
            self.text("machine"),
            self._optional("ranks", self._count),
            self.text("kernel"),
            self.text("grid"),
            self._optional("step_size", self._numbers.read),
        )
        if (version := self._optional("format", self._count)) not in (None, FORMAT):
            raise CorpusError(f"{self.place}: it has format {version}; this release reads {FORMAT}")
        given = (name for name in MEASURES if not self._is_absent(name))
        measures = {name: self._value(name, self._amount) for name in given}
        run_id = self.text("run_id")
        return Run(
            workload, settings, setup, run_id, seconds, speedup, self._is_cut_off(), measures
        )

    def _is_cut_off(self) -> bool:
        return bool(self._optional("cut_off", _truth))

    def _is_absent(self, column: str) -> bool:
        return self.text(column).lower() in _ABSENT

    def _value(self, column: str, parse: Callable[[str], Any]) -> Any:
        try:
            return parse(self.text(column))
        except ValueError as error:
            raise CorpusError(f"{self.place}, column {column}: {error}") from error

    def _optional(self, column: str, parse: Callable[[str], Any]) -> Any:
        return None if self._is_absent(column) else self._value(column, parse)

    def _count(self, cell: str) -> int:
        return as_count(self._numbers.read(cell), "it", minimum=1)

    def _size(self, cell: str) -> int | None:
        is_all = cell.lower() in ("all", *_ABSENT) or self._numbers.read(cell) in (-1, math.inf)
        return None if is_all else self._count(cell)

    def _amount(self, cell: str) -> float:
        if not 0 <= (value := self._numbers.read(cell)) < math.inf:
            raise ValueError(f"it must be zero or more, not {cell}")
        return value

    def _positive(self, cell: str) -> float:
        if not 0 < (value := self._numbers.read(cell)) < math.inf:
            raise ValueError(f"it must be a positive number, not {cell}")
        if not is_credible(value):
            raise ValueError(f"{cell} cannot have been measured")
        return value


def _truth(cell: str) -> bool:
    if cell.lower() not in _TRUTH:
        raise ValueError(f"it must be true or false, not {cell!r}")
    return _TRUTH[cell.lower()]

"""Make a model's lookup table (section 4.2.1), and write it as JSON or as a C header."""

from collections.abc import Callable, Sequence
from pathlib import Path

from insitu_tune.core.atomic import check_writable, write_text
from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import InputError
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.surrogate.lookup_table import Entry, Key, LookupTable, table_keys
from insitu_tune.runtime.surrogate.model import Model
from insitu_tune.runtime.surrogate.oracle import Oracle
from insitu_tune.training.models.c_header import c_header

_BATCH_SIZES = 12_500  # each with and without delay send
_WRITERS: dict[str, Callable[[LookupTable], str]] = {".json": LookupTable.to_json, ".h": c_header}


def plan_table(model: Model, particles: Sequence[int] = (), steps: Sequence[int] = ()) -> list[Key]:
    """Return the workloads. Default counts: 1, 2, 5, 10, ... over the range that the model saw."""
    seen = model.card.ranges
    counts = _counts(particles, seen.particles, "particles"), _counts(steps, seen.steps, "steps")
    return table_keys(model.card, *counts)


def make_table(
    model: Model, keys: Sequence[Key] = (), report: Callable[[int], None] = lambda _: None
) -> LookupTable:
    """Find the best batch size and delay send for each workload. `report` gets the count done."""
    oracle = Oracle(model, "I", batch_sizes=_BATCH_SIZES)
    entries = {}
    for key in keys or plan_table(model):
        decision = oracle.decide(Workload(key.particles, key.steps, key.seeding, key.flow_field))
        entries[key] = Entry(decision.settings, round(decision.predicted_speedup or 1.0, 6))
        report(len(entries))
    return LookupTable(model.card, entries)


def check_table_path(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"the table's name must end in .json or .h, not {path.name!r}")
    check_writable(path)


def write_table(table: LookupTable, path: Path) -> None:
    check_table_path(path)
    write_text(path, _WRITERS[path.suffix.lower()](table))


def _counts(given: Sequence[int], seen: tuple[int, int], name: str) -> list[int]:
    if given:
        counts = sorted({as_count(count, name, minimum=1) for count in given})
        if counts[0] < seen[0] or counts[-1] > seen[1]:
            raise InputError(f"the model saw only {seen[0]:,} to {seen[1]:,} {name}")
        return counts
    round_numbers = (digit * 10**power for power in range(19) for digit in (1, 2, 5))
    return sorted({*seen, *(count for count in round_numbers if seen[0] < count < seen[1])})

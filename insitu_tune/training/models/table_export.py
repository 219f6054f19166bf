"""Make a model's lookup table (section 4.2.1), and write it as JSON or as a C header."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from string import Template

from insitu_tune.core.atomic import check_writable, write_text
from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import InputError
from insitu_tune.core.features import checked_device
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.lookup_table import (
    ANY_JOB,
    FORMAT,
    Entry,
    Job,
    Key,
    LookupTable,
    borders,
    table_keys,
)
from insitu_tune.runtime.surrogate.model import Model, load_model
from insitu_tune.runtime.surrogate.oracle import Decision, Oracle

_BATCH_SIZES = 12_500  # each with and without delay send
_HEADER = Template("""\
/* A lookup table written by `insitu-tune table`, format $format. C99 or C++; it needs no library.
 *$origin
 *   insitu_tune_choice choice =
 *       insitu_tune_lookup(particles, steps, INSITU_TUNE_REGION, "flow field", 2);
 */
#ifndef INSITU_TUNE_TABLE_H
#define INSITU_TUNE_TABLE_H

#define INSITU_TUNE_WHOLE 0
#define INSITU_TUNE_REGION 1

typedef struct {
    long long batch_size;     /* the most steps a particle takes in one launch; 0 is all */
    int delay_send;           /* 1 or 0 */
    double predicted_speedup; /* over the default, which is {0, 1} */
} insitu_tune_choice;

/* Whether `name` is `known`, apart from the case of ASCII letters and spaces round it. */
static inline int insitu_tune_is_named(const char *name, const char *known)
{
    while (*name == ' ')
        ++name;
    for (; *known; ++name, ++known)
        if ((*name >= 'A' && *name <= 'Z' ? *name - 'A' + 'a' : *name) != *known)
            return 0;
    while (*name == ' ')
        ++name;
    return !*name;
}

/* Returns the settings for the table's nearest workload in log space.
 *
 * particles: the job's total. flow_field: a name or null; an agnostic model ignores it.
 * oracle: 1, or 2 to reject a batch size that is not under the step count.
 * A field or seeding that the model did not see gives the default.
 */
static inline insitu_tune_choice insitu_tune_lookup(
    long long particles, long long steps, int seeding, const char *flow_field, int oracle)
{
    static const char *const fields[] = {$fields};
    static const int seeding_places[] = {$seeding_places};
    /* The greatest count that is nearest to each of the table's own. */
    static const long long particle_borders[] = {
$particle_borders};
    static const long long step_borders[] = {
$step_borders};
    static const insitu_tune_choice choices[$shape] = {
$choices};
    const insitu_tune_choice baseline = {0, 1, 1.0};
    const int sensitive = $sensitive, field_count = $field_count;
    insitu_tune_choice choice;
    int field = 0, row = 0, column = 0;

    while (sensitive && field < field_count
           && !insitu_tune_is_named(flow_field ? flow_field : "", fields[field]))
        ++field;
    if (field == field_count || particles < 1 || steps < 1 || seeding < 0 || seeding > 1
        || seeding_places[seeding] < 0)
        return baseline;
    while (particles > particle_borders[row])
        ++row;
    while (steps > step_borders[column])
        ++column;
    row += (field * $seeding_count + seeding_places[seeding]) * $rows;
    choice = choices[row * $columns + column];
    if (choice.predicted_speedup <= 1.0 || (oracle == 2 && choice.batch_size >= steps))
        return baseline;
    return choice;
}

#endif
""")


class TableExport:
    """A table that is ready to be made and written. `source` is a model, or a table to convert.

    It has entries for each of `ranks` with each of `kernels`. A header has those of one job.

    Attributes:
        keys: The workloads that `run` will score; none if `source` is a table.
    """

    def __init__(
        self,
        source: str,
        out: Path,
        particles: Sequence[int] = (),
        steps: Sequence[int] = (),
        *,
        ranks: Sequence[int] = (),
        kernels: Sequence[str] = (),
    ) -> None:
        if out.suffix.lower() not in (".json", ".h"):
            raise InputError(f"the table's name must end in .json or .h, not {out.name!r}")
        check_writable(out)
        self._out, self._source = out, load_model(source)
        self._as_c, self._jobs = out.suffix.lower() == ".h", _jobs(ranks, kernels)
        if self._as_c and len(self._jobs) > 1:
            raise InputError("a header is for one job: give --ranks and --kernel once at most")
        self.keys = []
        if isinstance(self._source, Model):
            self.keys = plan_table(self._source, particles, steps, self._jobs)
        elif particles or steps or ((ranks or kernels) and not self._as_c):
            raise InputError("a table's workloads are fixed; give the model that it came from")

    def run(self, report: Callable[[int], None] = lambda _: None) -> LookupTable:
        table = self._source
        if isinstance(table, Model):
            table = make_table(table, self.keys, report)
        if self._as_c:
            job = table.nearest_job(self._jobs[0])
            table = LookupTable(
                table.card, {k: e for k, e in table.entries.items() if k.job == job}
            )
        write_text(self._out, _c_header(table) if self._as_c else table.to_json())
        return table


def plan_table(
    model: Model,
    particles: Sequence[int] = (),
    steps: Sequence[int] = (),
    jobs: Sequence[Job] = (ANY_JOB,),
) -> list[Key]:
    """Return the workloads. Default counts: 1, 2, 5, 10, ... over the range that the model saw."""
    seen = model.card.ranges
    counts = _counts(particles, seen.particles, "particles"), _counts(steps, seen.steps, "steps")
    return table_keys(model.card, *counts, jobs)


def make_table(
    model: Model, keys: Sequence[Key] = (), report: Callable[[int], None] = lambda _: None
) -> LookupTable:
    """Find each workload's best batch size and delay send, and what `balance` alone gains.

    `report` gets the count done.
    """

    @cache
    def oracles(job: Job) -> tuple[Oracle, Oracle | None]:
        oracle = partial(Oracle, model, "I", ranks=job.ranks, kernel=job.device)
        balancing = oracle(Knobs({"balance": "auto"})) if model.card.knows_balance else None
        return oracle(batch_sizes=_BATCH_SIZES), balancing

    entries = {}
    for key in keys or plan_table(model):
        oracle, balancing = oracles(key.job)
        workload = Workload(key.particles, key.steps, key.seeding, key.flow_field)
        decision = oracle.decide(workload)
        balanced = _speedup(balancing.decide(workload)) if balancing else None
        entries[key] = Entry(decision.settings, _speedup(decision), balanced)
        report(len(entries))
    return LookupTable(model.card, entries)


def _jobs(ranks: Sequence[int], kernels: Sequence[str]) -> list[Job]:
    devices: list[str | None] = [*map(checked_device, kernels)] or [None]
    counts: list[int | None] = [as_count(count, "ranks", minimum=1) for count in ranks]
    return list(dict.fromkeys(Job(n, device) for device in devices for n in counts or [None]))


def _speedup(decision: Decision) -> float:
    return round(decision.predicted_speedup or 1.0, 6)


def _counts(given: Sequence[int], seen: tuple[int, int], name: str) -> list[int]:
    if given:
        counts = sorted({as_count(count, name, minimum=1) for count in given})
        if counts[0] < seen[0] or counts[-1] > seen[1]:
            raise InputError(f"the model saw only {seen[0]:,} to {seen[1]:,} {name}")
        return counts
    round_numbers = (digit * 10**power for power in range(19) for digit in (1, 2, 5))
    return sorted({*seen, *(count for count in round_numbers if seen[0] < count < seen[1])})


def _c_header(table: LookupTable) -> str:
    """Return the table as one C header that includes nothing."""
    fields, seedings = table.card.features.flow_fields, table.card.ranges.seeding
    keys = table_keys(table.card, table.particles, table.steps, table.jobs)
    entries, (job,) = [table.entries[key] for key in keys], table.jobs
    origin = f" It is for {ranks:,} rank(s)." if (ranks := table.ranks_of(job)) else ""
    origin += f" The device is a {job.device.upper()}." if job.device else ""
    origin += " Its model was trained on simulated runs." * bool(table.card.simulated)
    places = (seedings.index(word) if word in seedings else -1 for word in ("whole", "region"))
    return _HEADER.substitute(
        format=FORMAT,
        origin=origin,
        fields=", ".join(map(_string, fields or [""])),
        sensitive=int(bool(fields)),
        field_count=len(fields) or 1,
        seeding_places=", ".join(map(str, places)),
        seeding_count=len(seedings),
        rows=len(table.particles),
        columns=len(table.steps),
        shape=len(entries),
        particle_borders=_lines(f"{n}LL" for n in [*borders(table.particles), 2**63 - 1]),
        step_borders=_lines(f"{n}LL" for n in [*borders(table.steps), 2**63 - 1]),
        choices=_lines(f"{{{s.batch_size or 0},{s.delay_send:d},{up!r}}}" for s, up, _ in entries),
    )


def _lines(items: Iterable[str]) -> str:
    return textwrap.indent(textwrap.fill(", ".join(items), 88), " " * 8)


def _string(text: str) -> str:
    """A C literal in which nothing of the user's text can be code."""
    content = text.encode(errors="replace")
    spelt = "".join(chr(b) if b < 128 and chr(b).isalnum() else f"\\{b:03o}" for b in content)
    return f'"{spelt}"'

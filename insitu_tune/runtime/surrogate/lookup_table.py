"""A lookup table (the paper's 3.3.1): a model's best settings for a grid of workloads."""

import itertools
import json
import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import ModelError, describe
from insitu_tune.core.model_card import MALFORMED, ModelCard
from insitu_tune.core.settings import Settings

FORMAT = 1
_KIND = "insitu-tune lookup table"


class Job(NamedTuple):
    """What some entries are for. None is the model's usual ranks, or no device in particular."""

    ranks: int | None = None
    device: str | None = None


ANY_JOB = Job()


class Key(NamedTuple):
    """A workload of the table. `flow_field` is empty if the model is agnostic."""

    flow_field: str
    seeding: str
    particles: int
    steps: int
    job: Job = ANY_JOB


class Entry(NamedTuple):
    """Oracle I's answer for the paper's settings: the default, at 1, where nothing beats it.

    Attributes:
        balance_speedup: Its answer for `balance` alone; None if the model does not know that.
    """

    settings: Settings
    speedup: float
    balance_speedup: float | None = None


class LookupTable:
    """Holds an entry for every combination of its jobs, flow fields, seedings and counts."""

    def __init__(self, card: ModelCard, entries: Mapping[Key, Entry]) -> None:
        self.card, self.entries = card, entries
        self.particles = sorted({key.particles for key in entries})
        self.steps = sorted({key.steps for key in entries})
        self.jobs = list(dict.fromkeys(key.job for key in entries))
        self._borders = borders(self.particles), borders(self.steps)
        # Counted first, since scattered counts span a grid that may not fit in memory.
        spanned = len(self.jobs) * len(self.particles) * len(self.steps)
        if not 0 < spanned <= len(entries) or entries.keys() != set(
            table_keys(card, self.particles, self.steps, self.jobs)
        ):
            raise ModelError("its entries do not cover a whole grid of workloads")

    def ranks_of(self, job: Job) -> int | None:
        return job.ranks or self.card.usual_ranks

    def nearest_job(self, wanted: Job) -> Job:
        """Prefer the same device, then none, then CPUs; and then the nearest ranks in log space."""
        order = [wanted.device, None, "cpu", "gpu"]
        ranks = self.ranks_of(wanted) or 1
        return min(
            self.jobs,
            key=lambda j: (order.index(j.device), abs(math.log((self.ranks_of(j) or 1) / ranks))),
        )

    def nearest(self, key: Key) -> Entry:
        """Return the entry of the nearest workload in log space."""
        particles = self.particles[bisect_left(self._borders[0], key.particles)]
        steps = self.steps[bisect_left(self._borders[1], key.steps)]
        return self.entries[Key(key.flow_field, key.seeding, particles, steps, key.job)]

    def to_json(self) -> str:
        head = {"kind": _KIND, "format": FORMAT, "model": self.card.to_json()}
        lines = (
            json.dumps(
                {name: value for name, value in key._asdict().items() if name != "job"}
                | {name: value for name, value in key.job._asdict().items() if value}
                | {"batch_size": settings.batch_size, "delay_send": settings.delay_send}
                | {"predicted_speedup": speedup}
                | ({} if balanced is None else {"balance_speedup": balanced})
            )
            for key, (settings, speedup, balanced) in self.entries.items()
        )
        return json.dumps(head)[:-1] + ', "entries": [\n' + ",\n".join(lines) + "\n]}\n"

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        try:
            values = json.loads(content)
            if values.get("kind") != _KIND:
                raise ModelError("it was not written by `insitu-tune table`")
            if values["format"] != FORMAT:
                raise ModelError(f"it has format {values['format']!r}; this release reads {FORMAT}")
            return cls(ModelCard.from_json(values["model"]), dict(map(_entry, values["entries"])))
        except MALFORMED as error:
            raise ModelError(f"it is not a whole lookup table ({describe(error)})") from error


def table_keys(
    card: ModelCard,
    particles: Sequence[int],
    steps: Sequence[int],
    jobs: Sequence[Job] = (ANY_JOB,),
) -> list[Key]:
    fields = card.features.flow_fields or ("",)
    workloads = list(itertools.product(fields, card.ranges.seeding, particles, steps))
    return [Key(*workload, job) for job in jobs for workload in workloads]


def borders(counts: Sequence[int]) -> list[int]:
    """Return the geometric means of neighbouring counts, rounded down so that C agrees."""
    return [math.isqrt(low * high) for low, high in itertools.pairwise(counts)]


def _entry(values: Mapping[str, Any]) -> tuple[Key, Entry]:
    particles, steps = (as_count(values[name], name, minimum=1) for name in ("particles", "steps"))
    ranks = as_count(values["ranks"], "ranks", minimum=1) if "ranks" in values else None
    if (device := values.get("device")) not in (None, "cpu", "gpu"):
        raise ValueError(f"the device {device!r} is neither cpu nor gpu")
    settings = Settings(values["batch_size"], values["delay_send"])
    balanced = _speedup(values["balance_speedup"]) if "balance_speedup" in values else None
    entry = Entry(settings, _speedup(values["predicted_speedup"]), balanced)
    return Key(values["flow_field"], values["seeding"], particles, steps, Job(ranks, device)), entry


def _speedup(value: Any) -> float:
    if not 0 < (speedup := float(value)) < math.inf:
        raise ValueError(f"{speedup} is not a speedup")
    return speedup

"""What each part of an advection call costs on one machine, and the file that holds it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from insitu_tune.core.atomic import replacing
from insitu_tune.core.checks import as_count, as_positive, as_time, check_names, check_types
from insitu_tune.core.errors import InputError, describe
from insitu_tune.core.folders import shipped
from insitu_tune.core.workload import Workload

FORMAT = 1
DEVICES = ("cpu", "gpu")  # each names a shipped set of costs
_LARGEST_FILE = 1 << 20
_MOST_SECONDS = 1e3  # of any one cost


class Seconds(NamedTuple):
    """The seconds that one rank spends on each of these. docs/prediction.md describes them."""

    call: float
    seed: float
    launch: float
    compaction: float
    load: float
    round: float
    step: float
    cell: float
    line: float
    collectives: float
    message: float
    transfer: float
    latency: float
    balance: float
    plan: float
    hand_out: float
    byte: float


@dataclass(frozen=True)
class MachineCosts:
    """The costs of one kernel on one machine.

    Attributes:
        device: "cpu" or "gpu".
        threads: Of the cpu kernel, on each rank.
        lanes: How many particles a rank advances at once.
        ranks: How many ranks were measured; 0 if none.
        assumed: For each number that was not measured, where it comes from.
        fit_error: The replay's median relative error on the runs that were measured.
    """

    machine: str
    kernel: str
    device: str
    threads: int
    lanes: float
    seconds: Seconds
    ranks: int = 0
    assumed: Mapping[str, str] = field(default_factory=dict)
    fit_error: float | None = None

    @property
    def description(self) -> str:
        """Say whose costs these are, and whether they were measured."""
        whose = f"the {self.kernel} kernel on {self.machine}"
        if not self.ranks:
            return f"assumed costs of {whose}"
        but = f", apart from {', '.join(self.assumed)}" if self.assumed else ""
        return f"costs of {whose}, measured on {self.ranks} rank{'s' * (self.ranks > 1)}{but}"

    def heading(self, field: str, workload: Workload) -> str:
        """Say what was predicted, and that it was simulated."""
        counts = f"{workload.particles:,} particles, {workload.steps:,} steps"
        return (
            f"{field}: {counts}, {workload.seeding} seeding\nSimulated, with the {self.description}"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        values = {"format": FORMAT, **vars(self), "seconds": self.seconds._asdict()}
        with replacing(Path(path)) as scratch:
            scratch.write_text(json.dumps(values, indent=2) + "\n")

    @classmethod
    def from_json(cls, values: Any) -> Self:
        if not isinstance(values, dict) or not {"format", "seconds"} <= values.keys():
            raise InputError("it was not written by `insitu-tune calibrate`")
        if values["format"] != FORMAT:
            raise InputError(f"it has format {values['format']!r}; this release reads {FORMAT}")
        names: Any = {name: values.get(name) for name in ("machine", "kernel", "device")}
        check_types(str, "text", **names)
        if values["device"] not in DEVICES:
            raise InputError(f"device must be cpu or gpu, not {values['device']!r}")
        assumed, error = values.get("assumed", {}), values.get("fit_error")
        check_types(dict, "an object", seconds=values["seconds"], assumed=assumed)
        lanes = as_positive(values.get("lanes") or 0, "lanes", "a number from 1 to 1e9", 1e9)
        return cls(
            **names,
            threads=as_count(values.get("threads"), "threads", 1),
            lanes=max(lanes or 0.0, 1.0),
            seconds=_checked_seconds(values["seconds"]),
            ranks=as_count(values.get("ranks", 0), "ranks"),
            assumed=assumed,
            fit_error=None if error is None else as_time(error, "fit_error"),
        )


def load_costs(source: "str | os.PathLike[str] | MachineCosts") -> MachineCosts:
    """Read a file from `calibrate`, or the shipped set "cpu" or "gpu"."""
    if isinstance(source, MachineCosts):
        return source
    path = Path(source)
    if source in DEVICES and not path.is_file():
        path = shipped("models") / f"costs-{source}.json"
    try:
        if not path.exists():
            raise InputError(f"no such file, and no shipped set ({', '.join(DEVICES)})")
        if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
            raise InputError("it is not a small regular file")
        return MachineCosts.from_json(json.loads(path.read_bytes()))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read the costs {path}: {describe(error)}") from error


def _checked_seconds(given: Mapping[str, Any]) -> Seconds:
    check_names(given, Seconds._fields, '"seconds"')
    for name in Seconds._fields:
        if name not in given:
            raise InputError(f'"seconds" lacks {name}')
        if isinstance(given[name], bool) or not 0 <= as_time(given[name], name) <= _MOST_SECONDS:
            raise InputError(f"{name} must be 0 to {_MOST_SECONDS:g} seconds, not {given[name]}")
    if not given["call"]:
        raise InputError("call must be more than 0 seconds")
    return Seconds(*(float(given[name]) for name in Seconds._fields))

"""What each part of an advection call costs on one machine, and the file that holds it."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

from insitu_tune.core.atomic import replacing
from insitu_tune.core.checks import as_count, check_names, check_types
from insitu_tune.core.errors import InputError, describe
from insitu_tune.core.folders import shipped
from insitu_tune.core.workload import Workload

FORMAT = 1
DEVICES = ("cpu", "gpu")  # each names a shipped set of costs
_LARGEST_FILE = 1 << 20
_MOST_SECONDS = 1e3  # of any one cost
_MOST_SPREAD, _MOST_FIT_ERROR = 0.25, 0.15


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
        spread: How far a run's upper quartile lay above its lower one, as a median share.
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
    spread: float | None = None

    def __post_init__(self) -> None:
        check_types(str, "text", machine=self.machine, kernel=self.kernel, device=self.device)
        if self.device not in DEVICES:
            raise InputError(f"device must be cpu or gpu, not {self.device!r}")
        as_count(self.threads, "threads", 1)
        as_count(self.ranks, "ranks")
        _check_range(self.lanes, "lanes", 1, 1e9)
        for name, seconds in self.seconds._asdict().items():
            _check_range(seconds, name, 1e-12 if name == "call" else 0, _MOST_SECONDS)
        _check_range(self.fit_error or 0, "fit_error", 0, math.inf)
        _check_range(self.spread or 0, "spread", 0, math.inf)

    @property
    def caveat(self) -> str | None:
        """A sentence for the user, if the calibration was poor."""
        if (self.spread or 0) > _MOST_SPREAD:
            return f"the calibration's times varied by {self.spread:.0%}; repeat it on an idle node"
        if (self.fit_error or 0) > _MOST_FIT_ERROR:
            return f"the costs fit the calibration's own runs only to {self.fit_error:.0%}"
        return None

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
        seconds, assumed = values["seconds"], values.get("assumed", {})
        check_types(dict, "an object", seconds=seconds, assumed=assumed)
        check_names(seconds, Seconds._fields, '"seconds"')
        if lacking := [name for name in Seconds._fields if name not in seconds]:
            raise InputError(f'"seconds" lacks {lacking[0]}')
        given: Any = {each.name: values.get(each.name) for each in fields(cls)}
        return cls(**given | {"seconds": Seconds(**seconds), "assumed": assumed})


CostsSource = str | os.PathLike[str] | MachineCosts


def load_costs(source: CostsSource) -> MachineCosts:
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


def _check_range(value: Any, name: str, least: float, most: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")

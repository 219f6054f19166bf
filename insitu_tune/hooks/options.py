"""What the hook is to do: checked once, from arguments or from a TOML file."""

import difflib
import os
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from insitu_tune.advection.domain import checked_periods
from insitu_tune.advection.engine import checked_step_size
from insitu_tune.core.errors import InputError, describe
from insitu_tune.core.values import as_count, as_seeding
from insitu_tune.files.seed_file import read_seeds
from insitu_tune.files.table import read_text
from insitu_tune.runtime.model import SHIPPED

_Path = str | os.PathLike[str]
_CYCLE = re.compile(r"\{cycle(?::(0?\d{0,2}d?))?\}")


@dataclass(kw_only=True)
class Options:
    """See docs/hook.md for each."""

    steps: int
    step_size: float
    field: str | None = None
    particles: int | None = None
    seeding: str | None = None
    region: ArrayLike | None = None
    seeds: ArrayLike | _Path | None = None
    every: int = 1
    output: _Path | None = None
    model: _Path | None = "default"
    log: _Path | None = None
    name: str | None = None
    kernel: str = "cpu"
    period: Sequence[float | None] | None = None
    ghost_field: str | None = None
    check_overlap: bool = True
    learn: bool = True
    strict: bool = False

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """Refuse what can be refused without a mesh, and read the seed file."""
        _refuse_unknown(given, [each.name for each in fields(cls)])
        if missing := [f.name for f in fields(cls) if f.default is MISSING and f.name not in given]:
            raise InputError(f"the hook needs {' and '.join(missing)}")
        self = cls(**given)
        self.steps, self.every = as_count(self.steps, "steps"), as_count(self.every, "every", 1)
        self.step_size = checked_step_size(self.step_size)
        if isinstance(self.field, list | tuple):
            self.field = ",".join(map(str, self.field))
        self._check_types(("field", "name", "kernel", "ghost_field"), str | None, "text")
        self._check_types(("output", "model", "log"), str | os.PathLike | None, "a path")
        self._check_types(("check_overlap", "learn", "strict"), bool, "true or false")
        if isinstance(self.period, list | tuple):  # TOML has no null
            self.period = [length or None for length in self.period]
        checked_periods(self.period)
        self._check_seeds()
        return self

    def output_path(self, cycle: int) -> Path | None:
        if self.output is None:
            return None
        text, found = _CYCLE.subn(lambda m: format(cycle, m[1] or "06d"), os.fspath(self.output))
        path = Path(text)
        return path if found or not path.name else path.with_stem(f"{path.stem}_{cycle:06d}")

    def _check_types(self, names: Sequence[str], kind: Any, words: str) -> None:
        for name in names:
            if not isinstance(value := getattr(self, name), kind):
                raise InputError(f"{name} must be {words}, not {value!r}")

    def _check_seeds(self) -> None:
        if isinstance(self.seeds, int | float) and self.particles is None:
            self.particles, self.seeds = self.seeds, None
        if (self.particles is None) == (self.seeds is None):
            raise InputError("give the hook either particles (a count) or seeds (points or a file)")
        self.seeding = None if self.seeding is None else as_seeding(self.seeding)
        if self.region is not None:
            self.region = _points(self.region, "region")
            if len(self.region) != 2 or self.seeds is not None or self.seeding == "whole":
                raise InputError("region must be two corners, between which to scatter particles")
        if isinstance(self.seeds, str | os.PathLike):
            self.seeds = read_seeds(Path(self.seeds))
        elif self.seeds is not None:
            self.seeds = _points(self.seeds, "seeds")
        else:
            self.particles = as_count(self.particles, "particles")
            self.seeding = self.seeding or ("whole" if self.region is None else "region")


def read_options(path: Path) -> dict[str, Any]:
    """Read a TOML file. Its paths start from its own folder."""
    try:
        given = tomllib.loads(re.sub(r"\r\n?", "\n", read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    given = {key.lower().replace("-", "_"): value for key, value in given.items()}
    for key in ("seeds", "output", "model", "log"):
        if given.get(key) in ("none", ""):  # TOML has no null
            given[key] = None
        shipped = key == "model" and given.get(key) in ("default", *SHIPPED)
        if isinstance(given.get(key), str) and not shipped:
            given[key] = path.parent.absolute() / os.path.expanduser(given[key])
    return given


def _refuse_unknown(given: Collection[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {near[0]}?" if near else f"the options are {', '.join(known)}"
            raise InputError(f"the hook has no option {name!r}; {hint}")


def _points(values: Any, name: str) -> Any:
    try:
        points = np.array(values, np.float64, ndmin=2)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a list of points ({describe(error)})") from error
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise InputError(
            f"{name} must be a list of points, each x, y, z; its shape is {points.shape}"
        )
    return points

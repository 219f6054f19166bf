"""The hook's options, from its arguments and a TOML file."""

import copy
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from insitu_tune.advection import Plane
from insitu_tune.advection.call import check_time_limit
from insitu_tune.advection.integrate.parameters import (
    IntegrationParameters,
    checked_courant,
    checked_step_size,
)
from insitu_tune.advection.integrate.stop_notation import checked_section, checked_stops
from insitu_tune.advection.mesh.coordinates import checked_coordinates
from insitu_tune.advection.mesh.domain import checked_periods, checked_spare_memory
from insitu_tune.advection.mesh.scalars import checked_names
from insitu_tune.advection.sections import CROSSINGS, STEPS
from insitu_tune.advection.seeds import lattice_counts
from insitu_tune.core.atomic import check_writable
from insitu_tune.core.checks import as_count, as_positive, check_names, check_types
from insitu_tune.core.errors import InputError, describe
from insitu_tune.core.settings import SETTINGS
from insitu_tune.core.workload import as_seeding
from insitu_tune.files import read_seeds
from insitu_tune.files.output.results import check_outputs, is_series
from insitu_tune.files.output.series import read_series
from insitu_tune.files.text_table import read_text
from insitu_tune.runtime.surrogate.model import SHIPPED
from insitu_tune.workflows.tuned_engine import EngineOptions, engine_knobs


class Compute(StrEnum):
    """The values of the option `compute`."""

    ENDS = auto()
    STREAMLINES = auto()
    PATHLINES = auto()
    POINCARE = auto()
    FTLE = auto()


_Path = str | os.PathLike[str]
_CYCLE = re.compile(r"\{cycle(?::(0?\d{0,2}d?))?\}")
_PATHS = "seeds", "output", "plot", "model", "log", "checkpoint"
_OF_PARTICLES = "particles", "seeds", "seeding", "sample"
# The options that only some computations have.
_OWN_OPTIONS: dict[str, tuple[str, ...]] = {
    Compute.ENDS: (*_OF_PARTICLES, "direction"),
    Compute.STREAMLINES: (*_OF_PARTICLES, "direction", "record_every"),
    Compute.PATHLINES: (*_OF_PARTICLES, "record_every", "window"),
    Compute.POINCARE: (*_OF_PARTICLES, "section", "crossings"),
    Compute.FTLE: ("lattice", "direction", "window"),
}


@dataclass(kw_only=True)
class HookOptions(EngineOptions):
    """The options of docs/hook.md. The constructor checks them, and reads any seed file."""

    compute: str | None = None
    steps: int | None = None
    step_size: float | None = None
    lattice: Sequence[int] | None = None
    window: int | None = None
    section: Plane | str | None = None
    crossings: int | None = None
    field: str | None = None
    coordinates: str = "cartesian"
    particles: int | None = None
    seeding: str | None = None
    region: ArrayLike | None = None
    seeds: ArrayLike | _Path | None = None
    set_seeds: bool = False
    columns: str | Sequence[str | int] | None = None
    every: int = 1
    budget: float | None = None
    output: _Path | None = None
    plot: _Path | None = None
    checkpoint: _Path | None = None
    checkpoint_every: int | None = None
    checkpoint_keep: int = 3
    model: _Path | None = "default"
    log: _Path | None = None
    name: str | None = None
    colour_by: str | None = None
    wrap: bool = False
    period: Sequence[float | None] | None = None
    ghost_field: str | None = None
    check_overlap: bool = True
    spare_memory: float | None = None
    learn: bool = True
    strict: bool = False
    settings: Mapping[str, object]  # those of `SETTINGS` that are given, each by its own name

    def __post_init__(self) -> None:
        self.every = as_count(self.every, "every", 1)
        self.coordinates = checked_coordinates(self.coordinates)
        self._check_compute()
        self.sample, self.stop = (
            checked_names(self.sample),
            checked_stops(self.stop, self.coordinates),
        )
        self._check_steps()
        if isinstance(self.field, list | tuple):
            self.field = ",".join(map(str, self.field))
        texts = {
            name: getattr(self, name)
            for name in ("field", "name", "kernel", "ghost_field", "colour_by")
        }
        check_types(str | None, "text", **texts)
        paths = {name: getattr(self, name) for name in ("output", "plot", "model", "log")}
        check_types(str | os.PathLike | None, "a path", **paths)
        flags = {
            n: getattr(self, n) for n in ("check_overlap", "learn", "strict", "set_seeds", "wrap")
        }
        check_types(bool, "true or false", **flags)
        self.period = _zeros_as_none(self.period)
        checked_periods(self.period)
        checked_spare_memory(self.spare_memory)
        if self.threads is not None:
            self.threads = as_count(self.threads, "threads", 1)
        self.budget = as_positive(self.budget, "budget", "over 0 and at most 1, as in 0.05", most=1)
        self.time_limit = check_time_limit(self.time_limit)
        self.courant = checked_courant(self.courant)
        engine_knobs(self.settings, self.model)
        self._check_seeds()
        self._check_checkpoints()

    @property
    def unsteady(self) -> bool:
        """Whether particles live on from cycle to cycle."""
        return self.compute == Compute.PATHLINES or self.window is not None

    def change_steps(self, steps: int, step_size: float) -> None:
        if self.unsteady:
            raise InputError("the steps of tracers follow the simulation's time, and cannot be set")
        checked = as_count(steps, "steps", int(self.compute == Compute.FTLE))
        IntegrationParameters.checked(checked, step_size, self.record_every, self.direction)
        self.steps, self.step_size = checked, checked_step_size(step_size)

    def without_seeds(self) -> "HookOptions":
        shared = copy.copy(self)
        shared.seeds = None
        return shared

    def _check_compute(self) -> None:
        if self.compute is None:
            draws_lines = self.record_every is not None or self.direction == "both"
            has_section = self.section is not None or self.crossings is not None
            lines_or_ends = Compute.STREAMLINES if draws_lines else Compute.ENDS
            self.compute = Compute.POINCARE if has_section else lines_or_ends
        if (own := _OWN_OPTIONS.get(compute := str(self.compute).lower())) is None:
            raise InputError(f"compute must be {' or '.join(_OWN_OPTIONS)}, not {self.compute!r}")
        self.compute = compute = Compute(compute)
        for name in sorted({name for names in _OWN_OPTIONS.values() for name in names} - {*own}):
            if getattr(self, name) is not None:
                users = " or ".join(kind for kind, names in _OWN_OPTIONS.items() if name in names)
                raise InputError(f"{name} is for compute = {users}, not {compute}")
        if compute == Compute.STREAMLINES:
            self.record_every = 1 if self.record_every is None else self.record_every
        elif self.direction == "both":
            raise InputError(f'direction = "both" is for streamlines, not {compute}')
        if compute == Compute.POINCARE:
            self.section = checked_section(self.section, self.coordinates)
            self.crossings = CROSSINGS if self.crossings is None else self.crossings
            self.crossings = as_count(self.crossings, "crossings", 1)
            self.steps = as_count(STEPS if self.steps is None else self.steps, "steps", 1)
        if self.window is not None:
            self.window = as_count(self.window, "window", 1)
        if self.lattice is not None:
            self.lattice = lattice_counts(self.lattice)

    def _check_steps(self) -> None:
        if self.steps is None and not (self.unsteady and self.step_size is not None):
            raise InputError(f"the hook needs steps{' or step_size' * self.unsteady}")
        if self.steps is not None:
            self.steps = as_count(
                self.steps, "steps", int(self.unsteady or self.compute == Compute.FTLE)
            )
        if self.step_size is not None:
            self.step_size = checked_step_size(self.step_size)
        parameters = IntegrationParameters.checked(
            1, self.step_size or 1.0, self.record_every, self.direction
        )
        if self.unsteady and parameters.step_size < 0:
            raise InputError("from cycle to cycle, particles can only go forward in time")

    def _check_checkpoints(self) -> None:
        check_types(str | os.PathLike | None, "a folder's path", checkpoint=self.checkpoint)
        self.checkpoint_keep = as_count(self.checkpoint_keep, "checkpoint_keep", 1)
        if self.checkpoint_every is not None:
            self.checkpoint_every = as_count(self.checkpoint_every, "checkpoint_every", 1)
            if self.checkpoint is None:
                raise InputError("checkpoint_every needs checkpoint, a folder")
        if self.checkpoint is not None:
            if not self.unsteady:
                raise InputError("checkpoint is for pathlines and windows, which have tracers")
            self.checkpoint = Path(self.checkpoint).absolute()
            check_writable(self.checkpoint / "tracers")

    def _check_seeds(self) -> None:
        if isinstance(self.seeds, int | float) and self.particles is None:
            self.particles, self.seeds = self.seeds, None
        count = (self.particles is not None) + (self.seeds is not None)
        self.awaits_seeds = self.compute != Compute.FTLE and not count
        if count > 1 or (self.awaits_seeds and not self.set_seeds):
            raise InputError("give the hook either particles (a count) or seeds (points or a file)")
        self.seeding = None if self.seeding is None else as_seeding(self.seeding)
        if self.region is not None:
            self.region = as_points(self.region, "region")
            if len(self.region) != 2 or self.seeds is not None or self.seeding == "whole":
                raise InputError("region must be two corners, between which to scatter particles")
        if isinstance(self.seeds, str | os.PathLike):
            check_types(str | list | tuple | None, "names or positions", columns=self.columns)
            self.seeds = read_seeds(
                Path(self.seeds), columns=self.columns, coordinates=self.coordinates
            )
        elif self.columns is not None:
            raise InputError("columns is for seeds that are in a file")
        elif self.seeds is not None:
            self.seeds = as_points(self.seeds, "seeds")
        else:
            if self.particles is not None:
                self.particles = as_count(self.particles, "particles")
            self.seeding = self.seeding or ("whole" if self.region is None else "region")


def _zeros_as_none(period: Any) -> Any:
    """TOML has no null, so there an axis that is not periodic has the period 0."""
    return [length or None for length in period] if isinstance(period, list | tuple) else period


def read_options(config: _Path | None, given: Mapping[str, Any]) -> HookOptions:
    """Return the options of the file, overridden by `given`, or refuse them."""
    if not isinstance(config, str | os.PathLike | None):
        raise InputError(
            f"give a TOML file's path, or options by keyword, not {type(config).__name__}"
        )
    values = {} if config is None else _read_toml(Path(config))
    if given.keys() & {"particles", "seeds"}:  # these replace the file's seeds, of either kind
        replaced = {"particles", "seeds", "columns", *(["region"] if "seeds" in given else [])}
        values = {key: value for key, value in values.items() if key not in replaced}
    values |= given
    if stated := values.pop("mesh_period", None):  # from a host whose mesh knows some periods
        periods = zip(checked_periods(_zeros_as_none(values.get("period"))), stated, strict=True)
        values["period"] = [own or other for own, other in periods]
    known = [*(each.name for each in fields(HookOptions) if each.name != "settings"), *SETTINGS]
    try:
        check_names(values, known, "the hook")
        settings = {name: values.pop(name) for name in SETTINGS if name in values}
        options = HookOptions(settings=settings, **values)
    except InputError as error:
        raise InputError(f"{config}: {error}" if config else str(error)) from error
    path = numbered(options.output, 0)
    check_outputs(
        path,
        numbered(options.plot, 0),
        options.compute == Compute.FTLE,
        is_section=options.compute == Compute.POINCARE,
        has_paths=bool(options.record_every),
        samples=options.sample,
        coordinates=options.coordinates,
        colour_by=options.colour_by,
    )
    if path and is_series(path):
        read_series(path)
    return options


def numbered(pattern: _Path | None, cycle: int) -> Path | None:
    """Return a cycle's path: `{cycle}` filled in, or else the cycle added unless it is a series."""
    if pattern is None:
        return None
    text, found = _CYCLE.subn(lambda m: format(cycle, m[1] or "06d"), os.fspath(pattern))
    path = Path(text)
    if is_series(path):
        if found:
            raise InputError(f"{pattern} is one file for all cycles; leave {{cycle}} out of it")
        return path
    return path if found or not path.name else path.with_stem(f"{path.stem}_{cycle:06d}")


def parse_toml(text: str, source: object) -> dict[str, Any]:
    """Return the options in a TOML text, unchecked."""
    try:
        given = tomllib.loads(re.sub(r"\r\n?", "\n", text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{source} is not valid TOML: {error}") from error
    given = {key.lower().replace("-", "_"): value for key, value in given.items()}
    return given | {key: None for key in _PATHS if given.get(key) in ("none", "")}  # it has no null


def _read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file. Its paths start from its own folder."""
    given = parse_toml(read_text(path), path)
    for key in _PATHS:
        shipped = key == "model" and given.get(key) in ("default", *SHIPPED)
        if isinstance(given.get(key), str) and not shipped:
            given[key] = path.parent.absolute() / os.path.expanduser(given[key])
    return given


def as_points(values: Any, name: str) -> Any:
    try:
        points = np.array(values, np.float64, ndmin=2)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a list of points ({describe(error)})") from error
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise InputError(
            f"{name} must be a list of points, each x, y, z; its shape is {points.shape}"
        )
    return points

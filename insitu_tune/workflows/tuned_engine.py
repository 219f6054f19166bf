"""One advection of a domain in memory, as one cycle of a tuner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import length_hint
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from insitu_tune.advection import (
    Domain,
    FtleLattice,
    Particles,
    PoincareSection,
    Result,
    Seeds,
    Tracers,
    advect,
)
from insitu_tune.advection.analysis.ftle import check_ftle
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.integrate.stop_notation import checked_stops
from insitu_tune.advection.integrate.stops import NEVER_MET, watched_names
from insitu_tune.advection.mesh.scalars import checked_names
from insitu_tune.advection.sections import ROUND_STEPS, poincare
from insitu_tune.advection.seeds import AnySeeds, imbalance_of
from insitu_tune.core.checks import check_types
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError, TimeLimitError
from insitu_tune.core.settings import ENGINE_KNOBS, Settings, settings_given
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.tuner import Tuner

_Outcome = TypeVar("_Outcome", Result, PoincareSection)
_Seeds = AnySeeds | FtleLattice
_LASTING = "record_every", "sample", "stop"  # the options that `Tracers` take once, when made


@dataclass(kw_only=True)
class EngineOptions:
    """The arguments of `advect` that pass through a tuned run unchanged.

    A field added here is an argument of `TunedEngine`, `run_advection` and `run_ftle`, and an
    option of the hook. It is passed to `advect`, and to `Tracers.advance`.
    """

    kernel: str = "cpu"
    direction: str | None = None
    record_every: int | None = None
    threads: int | None = None
    time_limit: float | None = None
    courant: float | None = None
    sample: Any = None
    stop: Any = None

    def scalars(self, coordinates: str | None = None) -> list[str]:
        """Check `sample` and `stop`, and return the names that they need, "speed" included."""
        watched = watched_names(checked_stops(self.stop, coordinates))
        return list(dict.fromkeys([*checked_names(self.sample), *watched]))


class TunedCycle(NamedTuple):
    """A finished cycle, counted from 0: this rank's time in the engine, and the job's steps."""

    number: int
    workload: Workload
    settings: Settings
    seconds: float
    steps: int


class TunedEngine:
    """The engine under a tuner: each advection is a cycle. Its methods are collective.

    It describes the `Workload`, keeps compiling out of the cycle's time, and records the work and
    the waiting. A cycle that passes its time limit is logged as cut off, and then raises.

    Args:
        tuner: Make it with `knobs=ENGINE_KNOBS`, on the communicator of the domains.
        flow_field: As for `Workload`.
        on_cycle: Called after each cycle. If it raises on any rank, all raise.
        options: `kernel`, `direction`, `record_every`, `threads`, `time_limit`, `courant`,
            `sample` and `stop`, as for `advect`.

    Attributes:
        cycles: How many cycles have finished.
        options: The `EngineOptions` of every advection.
    """

    def __init__(
        self,
        tuner: Tuner,
        *,
        flow_field: str | None = None,
        on_cycle: Callable[[TunedCycle], object] | None = None,
        **options: Any,
    ) -> None:
        self._tuner, self._flow_field, self._on_cycle = tuner, flow_field, on_cycle
        self.options = EngineOptions(**options)
        self._warm: set[tuple[str, object]] = set()  # by the kind of mesh, and of call
        self.cycles = 0

    def advect(
        self,
        domain: Domain,
        seeds: _Seeds,
        steps: int,
        step_size: float,
        *,
        seeding: str = "whole",
        name: str | None = None,
    ) -> Any:
        """Advect through a frozen field. Return a `Result`, or an `Ftle` for an `FtleLattice`.

        `seeding` and `name` are as for `Workload`. The default name is "ftle", "streamlines"
        or "pathlines", and None for end points.
        """
        kind = "streamlines" if self.options.record_every else None
        seeds, lattice, workload = self.describe(domain, seeds, steps, seeding, name, kind)
        self.warm_up(domain, step_size if steps else None)
        call = partial(advect, domain, seeds, steps, step_size, **vars(self.options))
        result = self.run_cycle(workload, call)
        return lattice.ftle(result) if lattice else result

    def poincare(
        self,
        domain: Domain,
        seeds: AnySeeds,
        *,
        seeding: str = "whole",
        name: str | None = None,
        **arguments: Any,
    ) -> PoincareSection:
        """Call `poincare` with these `arguments`, as one cycle. Its steps are those of a round."""
        seeds, _, workload = self.describe(domain, seeds, ROUND_STEPS, seeding, name, "poincare")
        options = vars(self.options).copy()
        if options.pop("record_every") or options.pop("direction"):
            raise InputError("a Poincaré section takes neither record_every nor direction")
        if (kind := (domain.kind, "poincare")) not in self._warm:
            alike = replace(self.options, record_every=1, stop=NEVER_MET)
            warm_up_kernel(domain, alike, None, False, self._tuner.may_balance)
            self._warm.add(kind)
        return self.run_cycle(workload, partial(poincare, domain, seeds, **options, **arguments))

    def warm_up(self, domain: Domain, step_size: float | None, *, unsteady: bool = False) -> None:
        """Run the kernel untimed, if it has not run yet. The first advection does this itself."""
        if (domain.kind, unsteady) not in self._warm:
            warm_up_kernel(domain, self.options, step_size, unsteady, self._tuner.may_balance)
            self._warm.add((domain.kind, unsteady))

    def describe(
        self,
        domain: Domain,
        seeds: Any,
        steps: int,
        seeding: str,
        name: str | None,
        kind: str | None,
    ) -> tuple[Any, FtleLattice | None, Workload]:
        """Return the seeds as the engine takes them, their lattice if any, and their workload."""
        check_types(Domain, "a Domain", domain=domain)
        lattice = seeds if isinstance(seeds, FtleLattice) else None
        seeds, kind = (lattice.seeds, "ftle") if lattice else (seeds, kind)
        is_own = isinstance(seeds, Seeds | Particles)
        counts = domain.channel.allgather(length_hint(seeds.positions) if is_own else None)
        with together(domain.channel):
            if lattice:
                check_ftle(None, self.options.direction)
            if None in counts:  # an array, of which rank 0 has every row
                particles, imbalance = length_hint(seeds), None
            else:
                particles, imbalance = sum(counts), imbalance_of(counts)
            workload = Workload(
                particles, steps, seeding, self._flow_field, name=name or kind, imbalance=imbalance
            )
        return seeds, lattice, workload

    def run_cycle(self, workload: Workload, call: Callable[..., _Outcome]) -> _Outcome:
        """Run `call(settings=...)` as one cycle of the tuner, and return its result."""
        tuner = self._tuner
        with tuner.cycle(workload) as settings:
            started = perf_counter()
            try:
                result = call(settings=settings)
            except TimeLimitError:  # on every rank, so the ranks can still gather their times
                tuner.cut_off()
                tuner.record(perf_counter() - started)
                raise
            seconds = perf_counter() - started
            tuner.add_work(result.local_counters.steps)
            tuner.add_idle(result.local_counters.idle_seconds)
        cycle = TunedCycle(self.cycles, workload, settings, seconds, result.counters.steps)
        self.cycles += 1
        with together(result.channel):
            if self._on_cycle:
                self._on_cycle(cycle)
        return result


class TunedTracers:
    """`Tracers` whose every advance is a cycle of `engine`. The constructor is collective.

    `level` must be a `Domain`. The other arguments are as for `Tracers` and `TunedEngine.advect`.
    To go on after a restart, give the same `seeds` and, as `tracers`, what `Tracers.load` returns.

    Attributes:
        tracers: For their `time`, and how many are `moving`.
    """

    def __init__(
        self,
        engine: TunedEngine,
        level: Domain,
        seeds: _Seeds,
        time: float = 0.0,
        *,
        seeding: str = "whole",
        name: str | None = None,
        tracers: Tracers | None = None,
    ) -> None:
        self._engine, self._options = engine, engine.options
        seeds, self._lattice, self._workload = engine.describe(
            level, seeds, 0, seeding, name, "pathlines"
        )
        engine.warm_up(level, None, unsteady=True)  # their step size is not known yet
        lasting = {name: getattr(self._options, name) for name in _LASTING}
        self.tracers = tracers or Tracers(level, seeds, time, **lasting)

    def advance(
        self, level: Domain, steps: int, step_size: float, *, interval: float | None = None
    ) -> Result:
        """As `Tracers.advance`: go on to the next time level, and return where they are."""
        options = {n: value for n, value in vars(self._options).items() if n not in _LASTING}
        tracers, direction = self.tracers, options.pop("direction")
        check_types(Domain, "a Domain", level=level)
        with together(level.channel):
            size = IntegrationParameters.checked(steps, step_size, None, direction, True).step_size
        workload = replace(
            self._workload, particles=tracers.moving, steps=steps, imbalance=tracers.imbalance
        )
        call = partial(tracers.advance, level, steps, size, interval=interval, **options)
        return self._engine.run_cycle(workload, call)

    def result(self, *, forget: bool = False) -> Any:
        """Return the `Ftle` so far, or the `Result` with any paths, which `forget` lets go."""
        if self._lattice:
            return self._lattice.ftle(self.tracers.result())
        if self._options.record_every:
            return self.tracers.result_with_paths(forget)
        return self.tracers.result()


def warm_up_kernel(
    domain: Domain,
    options: EngineOptions,
    step_size: float | None,
    unsteady: bool,
    balance: bool = True,
) -> None:
    """Run the kernel on a few seeds, untimed, or raise if it cannot run. Collective.

    With a `step_size` they take a step, which brings the field's first scan for walls.
    With `balance`, a job of several ranks compiles what balancing needs too.
    """
    seeds = Seeds.whole(domain, 64 * domain.channel.size)
    steps, size = (0, 1.0) if step_size is None else (1, step_size)
    given: Any = vars(options) | {"time_limit": None, "settings": Settings(balance=balance)}
    advect(domain, seeds, steps, size, until=domain if unsteady else None, **given)


def engine_knobs(given: Mapping[str, object], model: object) -> Mapping[str, Any]:
    """Return a tuner's `knobs`. If `given` fixes any setting, the others keep their defaults."""
    fixed = {name: [value] for name, value in settings_given(given).items()}
    if fixed and model not in (None, "default"):
        raise InputError(f"give either a model or a fixed {' and '.join(fixed)}, not both")
    return fixed or ENGINE_KNOBS

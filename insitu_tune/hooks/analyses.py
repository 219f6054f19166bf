"""What the hook computes in a due cycle: in a frozen field, or with tracers that live on."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from insitu_tune.advection import Domain, Ftle, FtleLattice, Seeds, Tracers
from insitu_tune.advection.analysis.checkpoint.folder import Checkpoint, Facts, Tables
from insitu_tune.advection.analysis.step_size import choose_step_size
from insitu_tune.advection.integrate.parameters import steps_across
from insitu_tune.core.errors import InputError
from insitu_tune.core.notices import note_once
from insitu_tune.files.output.parts import AnyResult
from insitu_tune.hooks.clock import DueCycle, JumpDetector, Warn
from insitu_tune.hooks.communicators import HookComm
from insitu_tune.hooks.host_seeds import HostSeeds, restored_seeds, seed_tables
from insitu_tune.hooks.options import Compute, HookOptions
from insitu_tune.workflows import TunedEngine, TunedTracers

# A result, and the cycle and time under which it is filed.
DatedResult = tuple[AnyResult, DueCycle]
_MOST_DRIFT = 2  # the factor by which a chosen step size may be off
_LONGEST_GAP = 32  # in due cycles, between two checks of a chosen step size


class _StepChoice:
    """The step size of a hook that was given none. It is kept while it roughly fits the flow.

    Checking the fit reads every cell, so the gap between checks doubles while the step fits.
    """

    def __init__(self, courant: float | None) -> None:
        self._courant = courant
        self._step_size: float | None = None
        self._gap = self._until_check = 1

    def in_cycle(self, domain: Domain, cycle: int) -> float:
        """Return the step size for this cycle's field. Collective."""
        self._until_check -= 1
        if self._until_check <= 0 and (fitting := choose_step_size(domain, self._courant)):
            self._consider(fitting, cycle, speaks=domain.channel.rank == 0)
        return self._step_size or 1.0  # in a field at rest, any step will do

    def _consider(self, fitting: float, cycle: int, speaks: bool) -> None:
        if (last := self._step_size) and 1 / _MOST_DRIFT <= fitting / last <= _MOST_DRIFT:
            self._gap = min(2 * self._gap, _LONGEST_GAP)
        else:
            self._step_size, self._gap = fitting, 1
            if speaks:
                cause = f"{last:g} no longer fits the flow" if last else "none was given"
                note_once(f"the step size is {fitting:g} from cycle {cycle} on, since {cause}")
        self._until_check = self._gap


class FrozenAnalysis:
    """End points, streamlines, FTLE or a Poincaré section, in the field of one cycle."""

    def __init__(self, options: HookOptions, engine: TunedEngine, warn: Warn) -> None:
        self._options, self._engine, self._warn = options, engine, warn
        self._host_seeds: HostSeeds | None = None
        self._step_choice = _StepChoice(options.courant)

    def set_seeds(self, seeds: HostSeeds) -> None:
        if self._options.compute == Compute.FTLE:
            raise InputError("FTLE takes its seeds from its lattice")
        self._host_seeds = seeds

    def run(self, domain: Domain, now: DueCycle, grid_changed: bool) -> DatedResult | None:
        """Return the result, if this cycle has one. Collective."""
        options, (seeds, labels) = self._options, self._seeds(domain)
        steps = options.steps or 0
        step_size = options.step_size or self._step_choice.in_cycle(domain, now.cycle)
        advect: Any = self._engine.advect
        if options.compute == Compute.POINCARE:
            advect = partial(
                self._engine.poincare, section=options.section, crossings=options.crossings
            )
        result = advect(domain, seeds, steps=steps, step_size=step_size, **labels)
        if steps and not (result.advection if isinstance(result, Ftle) else result).counters.steps:
            self._warn_of_no_move(domain, now)
        return result, now

    def close(self) -> None:
        """Warn if anything is left unfinished."""

    def _seeds(self, domain: Domain) -> tuple[Any, dict[str, Any]]:
        """Return the seeds that the options ask for, and their workload's labels. Collective."""
        options = self._options
        if self._host_seeds:
            own, box = self._host_seeds
            return own, {"seeding": _seeding_of(box, domain), "name": options.name}
        if options.awaits_seeds:
            raise InputError("the hook has no seeds: give it particles or seeds, or call set_seeds")
        seeds: Any = options.seeds  # on rank 0 alone, whose workload is the one that is used
        corners: Any = () if options.region is None else options.region
        seeding = options.seeding or ("whole" if seeds is None else _seeding_of(seeds, domain))
        if options.compute == Compute.FTLE:
            seeds = FtleLattice(domain, options.lattice, *corners)
        elif options.particles is not None:
            scatter = Seeds.whole if seeding == "whole" else Seeds.region
            seeds = scatter(domain, options.particles, *corners)
        return seeds, {"seeding": seeding, "name": options.name}

    def _warn_of_no_move(self, domain: Domain, now: DueCycle) -> None:
        listed: Any = self._options.seeds
        has_seeds = self._options.particles != 0 and (listed is None or len(listed))
        if self._host_seeds.corners.size if self._host_seeds else has_seeds:
            low, high = (corner.tolist() for corner in domain.bounds)
            self._warn(
                "still", f"no particle moved in cycle {now.cycle}; the mesh spans {low} to {high}"
            )


class TracerAnalysis(FrozenAnalysis):
    """Pathlines or accumulated FTLE, from each due cycle to the next."""

    def __init__(self, options: HookOptions, engine: TunedEngine, warn: Warn) -> None:
        super().__init__(options, engine, warn)
        self._tuned: TunedTracers | None = None
        self._loaded: Tracers | None = None  # from a checkpoint, until they are given a mesh
        self._injected = self._last = DueCycle(0, None, 0)
        self._standstills = 0
        self._has_result = False
        self._jumps = JumpDetector(options.steps, options.step_size, warn)

    def run(self, domain: Domain, now: DueCycle, grid_changed: bool) -> DatedResult | None:
        # `_tuned` is restored only on success, so after a failure the next cycle injects anew.
        tuned, self._tuned, last, self._last = self._tuned, None, self._last, now
        if tuned is None or grid_changed or self._must_restart(tuned, domain, last, now):
            del tuned  # its copy of the field is freed before the next is made
            self._inject(domain, now, 0.0)
            return None
        dated = self._advance(tuned, domain, last, now) if self._time_moves(last, now) else None
        if dated and self._options.window:
            time = tuned.tracers.time
            del tuned
            self._inject(domain, now, time)
        else:
            self._tuned = tuned
        self._has_result |= dated is not None
        return dated

    def set_seeds(self, seeds: HostSeeds) -> None:
        super().set_seeds(seeds)
        self._tuned = self._loaded = None

    def stored(self) -> tuple[Facts, Tables]:
        """Return what a checkpoint holds for all ranks, and for this one."""
        tracers = self._tuned.tracers if self._tuned else self._loaded
        facts = {
            "injected": self._injected._asdict(),
            "last": self._last._asdict(),
            "standstills": self._standstills,
            "has_result": self._has_result,
            "is_fresh": self._last == self._injected and not self._has_result,
            "has_seeds": self._host_seeds is not None,
            "jumps": self._jumps.stored(),
        }
        tables = chain(seed_tables(self._host_seeds), tracers.tables() if tracers else ())
        return {"analysis": facts, "tracers": tracers and tracers.facts()}, tables

    def restore(self, checkpoint: Checkpoint, comms: HookComm) -> None:
        """Load a checkpoint's state. Seeds set by the host serve later windows. Collective."""
        facts = checkpoint.facts["analysis"]
        if facts["has_seeds"] and self._host_seeds is None:
            self._host_seeds = restored_seeds(comms.channel, checkpoint.tables["seeds"])
        if checkpoint.facts["tracers"]:
            self._loaded = Tracers.from_checkpoint(checkpoint, comms.comm)
        self._injected, self._last = DueCycle(**facts["injected"]), DueCycle(**facts["last"])
        self._standstills, self._has_result = facts["standstills"], facts["has_result"]
        self._jumps.restore(facts["jumps"])

    def resume_on(self, domain: Domain) -> None:
        """Go on with any loaded tracers, or raise if they are of another mesh. Collective."""
        tracers, self._loaded = self._loaded, None
        if tracers:
            tracers.resume_on(domain)
            seeds, labels = self._seeds(domain)
            self._tuned = TunedTracers(self._engine, domain, seeds, tracers=tracers, **labels)

    def close(self) -> None:
        if self._tuned and not self._has_result:
            due = self._injected.cycle + (self._options.window or self._options.every)
            self._warn("nothing", f"the run ended before the first result, due in cycle {due}")
        self._tuned = None

    def _inject(self, domain: Domain, now: DueCycle, default_time: float) -> None:
        seeds, labels = self._seeds(domain)
        time = default_time if now.time is None else now.time
        self._tuned, self._injected = TunedTracers(self._engine, domain, seeds, time, **labels), now
        if not self._tuned.tracers.moving:
            self._warn_of_no_move(domain, now)

    def _advance(
        self, tuned: TunedTracers, domain: Domain, last: DueCycle, now: DueCycle
    ) -> DatedResult | None:
        options, were_moving = self._options, tuned.tracers.moving
        positions = tuned.advance(domain, *self._steps_between(last, now))
        if were_moving and not tuned.tracers.moving:
            self._warn("gone", f"by cycle {now.cycle} every tracer has left the mesh or met NaN")
        if options.window and now.cycle < self._injected.cycle + options.window:
            return None
        if options.compute == Compute.FTLE:  # the lattice is where the tracers were injected
            return tuned.result(), now._replace(time=self._injected.time)
        return tuned.result(forget=True) if options.record_every else positions, now

    def _must_restart(
        self, tuned: TunedTracers, domain: Domain, last: DueCycle, now: DueCycle
    ) -> bool:
        if (now.time is None) != (last.time is None):
            cause = f"the simulation's time {'went missing' if now.time is None else 'appeared'}"
        elif now.cycle < last.cycle or (now.time or 0.0) < (last.time or 0.0):
            cause = "time went back"
        elif self._standstills and not tuned.tracers.fits(domain):
            cause = "the grid changed"  # it drifted while time stood still
        else:
            return self._jumps.is_jump(last, now)
        self._warn(cause, f"{cause} in cycle {now.cycle}, so the tracers start again")
        return True

    def _time_moves(self, last: DueCycle, now: DueCycle) -> bool:
        """Whether time has advanced. One standstill, as after an initial dump, gets no warning."""
        moves = now.time is None or now.time != last.time
        self._standstills = 0 if moves else self._standstills + 1
        if self._standstills > 1:
            self._warn(
                "stuck", f"the simulation's time stays at {now.time:g}, and so do the tracers"
            )
        return moves

    def _steps_between(self, last: DueCycle, now: DueCycle) -> tuple[int, float]:
        """Return the count of steps and their size.

        Due cycles that failed add their steps. Those that the budget skipped act as a longer
        `every` would, since adding their steps would leave nothing saved.
        """
        each, step_size = self._options.steps or 0, self._options.step_size
        due, skipped = now.count_due - last.count_due, now.count_skipped - last.count_skipped
        if now.time is not None and last.time is not None:
            interval = now.time - last.time
            fewest = steps_across(interval, step_size) if step_size else 1
            steps = max(each * (due - skipped), fewest, 1)
            if skipped and not step_size:
                self._warn(
                    "longer steps",
                    f"the budget has skipped cycles before cycle {now.cycle}, so the tracers "
                    "take longer steps; give step_size to limit them",
                )
            return steps, interval / steps
        if each and step_size:
            return each * due, step_size
        raise InputError(
            "the hook does not know the time between cycles: pass it the simulation's "
            "time, or give both steps and step_size"
        )


def _seeding_of(seeds: Any, domain: Domain) -> str:
    """Return "region" if the seeds span under half of the domain along an axis, else "whole"."""
    low, high = domain.bounds
    finite = seeds[np.isfinite(seeds).all(axis=1)]
    spans = np.ptp(finite, axis=0) if finite.size else np.zeros(1)
    return "region" if (spans < (high - low)[: len(spans)] / 2).any() else "whole"

"""The step size of a hook that was given none."""

from insitu_tune.advection import Domain
from insitu_tune.advection.analysis.step_size import choose_step_size
from insitu_tune.core.notices import note_once

_MOST_DRIFT = 2  # the factor by which the step in use may be off
_LONGEST_GAP = 32  # in due cycles, between two looks at the field


class StepChoice:
    """Chooses a step in the first field that moves, and keeps it while it roughly fits.

    A look reads every cell, so the gap between looks doubles while the step fits.
    """

    def __init__(self, courant: float | None) -> None:
        self._courant = courant
        self._step_size: float | None = None
        self._gap = self._until_look = 1

    def in_cycle(self, domain: Domain, cycle: int) -> float:
        """Return the step size for this cycle's field. Collective."""
        self._until_look -= 1
        if self._until_look <= 0 and (fitting := choose_step_size(domain, self._courant)):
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
        self._until_look = self._gap

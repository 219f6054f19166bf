"""The step size of a hook that was given none."""

from insitu_tune.advection import Domain
from insitu_tune.advection.analysis.step_size import choose_step_size
from insitu_tune.core.notices import note_once

_MOST_DRIFT = 2  # the factor by which the step in use may be off


class StepChoice:
    """Chooses a step in the first field that moves, and keeps it while it roughly fits."""

    def __init__(self, courant: float | None) -> None:
        self._courant = courant
        self._step_size: float | None = None

    def in_cycle(self, domain: Domain, cycle: int) -> float:
        """Return the step size for this cycle's field. Collective."""
        last, fitting = self._step_size, choose_step_size(domain, self._courant)
        if fitting and not (last and 1 / _MOST_DRIFT <= fitting / last <= _MOST_DRIFT):
            self._step_size = fitting
            if domain.channel.rank == 0:
                cause = f"{last:g} no longer fits the flow" if last else "none was given"
                note_once(f"the step size is {fitting:g} from cycle {cycle} on, since {cause}")
        return self._step_size or 1.0  # in a field at rest, any step will do

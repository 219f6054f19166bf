"""Judge whether a call can repay a pilot, from its seeds or from an earlier call's waiting."""

from typing import NamedTuple

from insitu_tune.advection.parallel.balance.pilot import route_count
from insitu_tune.advection.parallel.balance.plan import Costs

PILOTS_A_PLAN = 20  # a pilot runs again once the ranks have waited for the time of so many pilots
_REPAID = 4  # a pilot must be able to save so many times its cost
_FEW_RANKS = 4  # even seeds seldom load so few ranks unevenly
_BUNCHED = 0.25  # of the domain's volume; seeds in less tend to travel together
_MORE_WAITING = 0.12  # of a call's time; such a rise is worth a new pilot
_PILOT_SHARE = 0.02  # a pilot under this share of a first call runs even with no sign of need


class CallSize(NamedTuple):
    """What is known of a call before it runs.

    Attributes:
        imbalance: The fullest rank's seeds over the mean.
        volume: The share of the domain over which the seeds are spread.
    """

    ranks: int
    particles: int
    steps: int
    imbalance: float
    volume: float

    def is_too_short(self, costs: Costs) -> bool:
        return self._work(costs) <= _REPAID * self._pilot(costs)

    def is_worth_a_first_pilot(self, costs: Costs) -> bool:
        if self.is_too_short(costs):
            return False
        ranks, work = self.ranks, self._work(costs)
        # The pilot's routes count in full, since they may all be on one rank at a time.
        pilot = self._pilot(costs) + work * route_count(self.particles, ranks) / self.particles
        is_cheap = pilot < _PILOT_SHARE * work / ranks
        is_uneven = (self.imbalance - 1) * work / ranks > _REPAID * pilot
        return is_uneven or self.volume < _BUNCHED or ranks > _FEW_RANKS or is_cheap

    def is_worth_another(self, costs: Costs, waiting: float, usual: float, has_plan: bool) -> bool:
        """Whether the last call's share of `waiting` is enough above the `usual` for a pilot."""
        if self.is_too_short(costs):
            return False
        repays = waiting * self._work(costs) / self.ranks > _REPAID * self._pilot(costs)
        return (has_plan or repays) and waiting > usual + _MORE_WAITING

    def _work(self, costs: Costs) -> float:
        return self.particles * self.steps * costs.step

    def _pilot(self, costs: Costs) -> float:
        return costs.pilot + costs.planning * self.ranks

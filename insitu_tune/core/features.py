"""A model's inputs, for training and scoring alike: the paper's (4.1.2), and `wide`'s."""

import math
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Features:
    """The columns that the paper's models read. A model itself normalises the logarithms.

    Attributes:
        flow_fields: The fields that the model tells apart; none if it is agnostic.
    """

    flow_fields: tuple[str, ...] = ()
    settings: ClassVar = ("batch_size", "delay_send")  # those that the model has an input for
    logarithms: ClassVar = ("ln_particles", "ln_steps", "ln_batch_size")

    @property
    def names(self) -> list[str]:
        fields = [f"flow_field={name}" for name in self.flow_fields]
        return [*fields, "seeding=region", "seeding=whole", "delay_send", *self.logarithms]

    def encode(
        self,
        flow_field: str | NDArray[np.str_] | None,
        seeding: str | NDArray[np.str_],
        delay_send: ArrayLike,
        particles: ArrayLike,
        steps: ArrayLike,
        batch_size: NDArray[np.float64],
    ) -> NDArray[np.float32]:
        """Return a row for each batch size. The other arguments have one value, or as many.

        A batch size of NaN is "all". It is given as the step count, which does the same.
        """
        rows = np.empty((len(batch_size), len(self.flow_fields) + 6), np.float32)
        for column, name in enumerate(self.flow_fields):
            rows[:, column] = flow_field == name
        rows[:, -6] = seeding == "region"
        rows[:, -5] = seeding == "whole"
        rows[:, -4] = delay_send
        rows[:, -3] = np.log(particles)
        rows[:, -2] = np.log(steps)
        rows[:, -1] = np.log(np.where(np.isnan(batch_size), steps, batch_size))
        return rows


class CandidateRows:
    """The rows of fixed candidate settings, cached so that a new workload costs little."""

    def __init__(
        self, features: Features, delay_send: NDArray[np.bool_], batch_size: NDArray[np.float64]
    ) -> None:
        self._template = cache(
            lambda field, seeding: features.encode(field, seeding, delay_send, 1, 1, batch_size)
        )
        self._with_batch_all = np.flatnonzero(np.isnan(batch_size)).tolist()

    def encode(
        self, flow_field: str, seeding: str, particles: int, steps: int
    ) -> NDArray[np.float32]:
        """As `Features.encode`. The next call may overwrite the result."""
        rows: NDArray[np.float32] = self._template(flow_field, seeding)
        rows[:, -3] = math.log(particles)
        rows[:, -2] = ln_steps = math.log(steps)
        for row in self._with_batch_all:
            rows[row, -1] = ln_steps
        return rows


@dataclass(frozen=True)
class WideFeatures:
    """The columns of `wide`: the settings, with each size also relative to the workload.

    Attributes:
        balance: Whether the first column is `balance`. It is only if the corpus had such runs.
    """

    balance: bool = False
    flow_fields: ClassVar[tuple[str, ...]] = ()
    settings: ClassVar = (*Features.settings, "launch_size", "balance")
    logarithms: ClassVar = (
        *("ln_ranks", "ln_particles_a_rank", "ln_steps", "ln_batch_size", "ln_launch_size"),
        *("ln_batch_over_steps", "ln_launch_over_fullest_rank"),
    )

    @property
    def names(self) -> list[str]:
        first = ["balance"] * self.balance
        return [*first, "seeding=region", "delay_send", "crowding", *self.logarithms]

    def encode(
        self,
        seeding: str | NDArray[np.str_],
        delay_send: ArrayLike,
        crowding: ArrayLike,
        ranks: ArrayLike,
        particles: ArrayLike,
        steps: ArrayLike,
        batch_size: NDArray[np.float64],
        launch_size: NDArray[np.float64],
        balance: ArrayLike,
    ) -> NDArray[np.float32]:
        """Return a row for each pair of sizes. A size of NaN is "all"."""
        whole = np.empty((len(batch_size), self.balance + 10), np.float32)
        if self.balance:
            whole[:, 0] = balance
        rows = whole[:, -10:]
        rows[:, 0] = seeding == "region"
        rows[:, 1] = delay_send
        rows[:, 2] = crowding
        rows[:, 3] = ln_ranks = np.log(ranks)
        rows[:, 4] = ln_share = np.log(particles) - ln_ranks
        rows[:, 5] = ln_steps = np.log(steps)
        ln_fullest = ln_share + np.multiply(crowding, ln_ranks)
        rows[:, 6] = ln_batch = np.fmin(np.log(batch_size), ln_steps)
        rows[:, 7] = ln_launch = np.fmin(np.log(launch_size), ln_fullest)
        rows[:, 8] = ln_batch - ln_steps
        rows[:, 9] = ln_launch - ln_fullest
        return whole


def crowding(seeding: str, imbalance: float | None, ranks: int) -> float:
    """How unevenly the seeds fall: 0 is evenly, and 1 is all on one rank."""
    if imbalance is None or ranks == 1:
        return float(seeding == "region")
    return min(max(math.log(imbalance, ranks), 0.0), 1.0)


def on_fullest_rank(particles: int, ranks: int, crowded: float) -> float:
    """Return how many particles start on the fullest rank, given their `crowding`."""
    return particles / math.pow(ranks, 1 - crowded)


def field_key(name: str) -> str:
    """Return the spelling under which a model knows a flow field."""
    return name.strip().casefold()

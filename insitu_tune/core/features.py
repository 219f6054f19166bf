"""A model's inputs, for training and scoring alike: the paper's (4.1.2), and `wide`'s."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload

_USUAL_REGION = 30  # the imbalance of region seeds on many ranks, where it is not known
_LEAST_BUSY = 1e-4  # share of the time
_DEVICE_WORDS = {
    "gpu": {"gpu", "cuda", "hip", "rocm", "sycl"},
    "cpu": {"cpu", "serial", "openmp", "tbb"},
}


class LastCycle(NamedTuple):
    """What an earlier cycle of a workload measured: the ranks' mean share of waiting."""

    settings: Settings
    idle_share: float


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

    The optional columns come first. A model has each group only if its corpus could teach it.

    Attributes:
        balance: Whether it has a column for that setting.
        imbalance: Whether it is told if the imbalance is known, or only guessed.
        device: Whether it is told if the kernel runs on a GPU. One that does not say is on a CPU.
        waiting: Whether it is told the settings and the waiting of an earlier cycle.
    """

    balance: bool = False
    imbalance: bool = False
    device: bool = False
    waiting: bool = False
    flow_fields: ClassVar[tuple[str, ...]] = ()
    settings: ClassVar = (*Features.settings, "launch_size", "balance")
    logarithms: ClassVar = (
        *("ln_ranks", "ln_particles_a_rank", "ln_steps", "ln_batch_size", "ln_launch_size"),
        *("ln_batch_over_steps", "ln_launch_over_fullest_rank"),
    )

    @classmethod
    def with_groups_of(cls, names: Sequence[str]) -> Self:
        """Return the features that have each optional group of which `names` has a column."""
        return cls(
            *(n in names for n in ("balance", "imbalance_known", "device=gpu", "idle_share"))
        )

    @property
    def names(self) -> list[str]:
        first = ["balance"] * self.balance + self.context_names
        return [*first, "seeding=region", "delay_send", "crowding", *self.logarithms]

    @property
    def context_names(self) -> list[str]:
        last = ["last_known", "idle_share", "busy_digits", "last_balance", "last_delay_send"]
        last += ["last_batch_digits", "last_launch_digits"]
        job = ["imbalance_known"] * self.imbalance + ["device=gpu"] * self.device
        return job + last * self.waiting

    def crowding(self, seeding: str, imbalance: float | None, ranks: int) -> float:
        """As the function `crowding`, but on many ranks a region is not all on one rank."""
        if self.imbalance and imbalance is None and seeding == "region":
            imbalance = _USUAL_REGION
        return crowding(seeding, imbalance, ranks)

    def context(
        self, workload: Workload, ranks: int, device: str | None, last: LastCycle | None
    ) -> list[float]:
        """Return the columns of `context_names`, which are 0 for what is not known.

        A column of digits is how many powers of ten a share lies under 1.
        """
        columns: list[float] = [workload.imbalance is not None] * self.imbalance
        columns += [device == "gpu"] * self.device
        if not self.waiting or last is None:
            return columns + [0.0] * 7 * self.waiting
        settings, idle = last.settings, min(max(last.idle_share, 0.0), 1 - _LEAST_BUSY)
        crowded = self.crowding(workload.seeding, workload.imbalance, ranks)
        fullest = on_fullest_rank(workload.particles, ranks, crowded)
        sizes = (workload.steps, settings.batch_size), (fullest, settings.launch_size)
        digits = [math.log10(max(whole / (size or math.inf), 1)) for whole, size in sizes]
        switches = settings.balance, settings.delay_send
        return [*columns, 1.0, idle, -math.log10(1 - idle), *switches, *digits]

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
        context: ArrayLike = (),
    ) -> NDArray[np.float32]:
        """Return a row for each pair of sizes. A size of NaN is "all"."""
        context = np.asarray(context, np.float32)
        whole = np.empty((len(batch_size), self.balance + context.shape[-1] + 10), np.float32)
        whole[:, int(self.balance) : -10] = context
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


def device_of(kernel: str | None) -> str | None:
    """Return "cpu" or "gpu" if a word of a kernel's name says which, as in "viskores:cuda"."""
    words = set(re.findall("[a-z]+", (kernel or "").lower()))
    return next((device for device, known in _DEVICE_WORDS.items() if words & known), None)


def checked_device(kernel: str) -> str:
    """As `device_of`, for a flag whose only use is to name the device."""
    if (device := device_of(kernel)) is None:
        raise InputError(f"the kernel {kernel!r} names no device; give cpu or cuda")
    return device


def field_key(name: str) -> str:
    """Return the spelling under which a model knows a flow field."""
    return name.strip().casefold()

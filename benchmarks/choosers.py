"""Our learner and its rivals, behind one interface and without MPI."""

import math
import random
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from insitu_tune import Settings, Workload
from insitu_tune.core.features import Features, WideFeatures
from insitu_tune.core.model_card import ModelCard, Ranges
from insitu_tune.core.workload import SEEDINGS
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.learning.learner import Learner, Origin
from insitu_tune.runtime.surrogate.lookup_table import LookupTable
from insitu_tune.runtime.surrogate.model import Model
from insitu_tune.runtime.surrogate.oracle import Oracle


class Ours:
    def __init__(
        self, seed: int, model: Model | LookupTable | None = None, knobs: Knobs | None = None
    ) -> None:
        oracle = Oracle(model, knobs=knobs, ranks=2) if model else None
        self.learner = Learner(knobs, oracle, origin=Origin(ranks=2), seed=seed)

    def choose(self, workload: Workload) -> Settings:
        self.decision = self.learner.decide(workload)
        return self.decision.settings

    def record(self, seconds: float, *, idle: float | None = None) -> None:
        share = None if idle is None else idle / seconds
        self.learner.observe(self.decision.settings, seconds, None, share)


class ConfidentModel(Model):
    """Promises twice the speed at one batch size, whatever the workload."""

    def __init__(self, batch_size: float, delay_send: bool, kernel: str | None = None) -> None:
        self._peak = math.log(batch_size), delay_send
        seen = Ranges((1, 10**9), (1, 10**6), (2, 10**6), 1, False, (False, True), ("region",))
        card = ModelCard("confident", Features(), seen, {}, "", {})
        self.card = replace(card, machine={"kernel": [kernel]}) if kernel else card

    def score(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        off = 0.15 * abs(rows[:, -1] - self._peak[0]) + 0.3 * abs(rows[:, -4] - self._peak[1])
        return np.asarray(2 - off, np.float32).clip(0.1)


class BalancingModel(Model):
    """Promises `speedup` from `balance`, and a loss from small sizes, whatever the workload."""

    def __init__(self, speedup: float) -> None:
        self._speedup, counts, both = speedup, (1, 10**9), (False, True)
        seen = Ranges(counts, counts, (2, 10**4), 1, True, both, SEEDINGS, (2, 10**6), both)
        self.card = ModelCard("balancing", WideFeatures(balance=True), seen, {}, "", {})

    def score_with_uncertainty(self, rows: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        depth = -rows[:, -2] - rows[:, -1]  # the logarithm of the number of launches
        speedups = self._speedup ** rows[:, 0] * np.exp(-0.01 * (depth**2 + 1 - rows[:, 2]))
        return [speedups, np.full_like(speedups, 0.05)]


class _Rival:
    """Tries the default first. After `trials`, it keeps the fastest that it has seen."""

    def __init__(self, trials: float) -> None:
        self._trials = trials
        self._seen: list[tuple[float, Settings]] = []

    def choose(self, workload: Workload) -> Settings:
        if len(self._seen) >= self._trials:
            return min(self._seen, key=lambda pair: pair[0])[1]
        size, delay_send = self._draw(workload.steps)
        self._latest = Settings(size if size < workload.steps else None, delay_send)
        return self._latest

    def record(self, seconds: float, *, idle: float | None = None) -> None:
        if len(self._seen) < self._trials:
            self._seen.append((seconds, self._latest))
            self._tell(seconds)

    def _draw(self, steps: int) -> tuple[int, bool]:
        raise NotImplementedError

    def _tell(self, seconds: float) -> None:
        pass


class RandomSearch(_Rival):
    def __init__(self, seed: int, trials: float) -> None:
        super().__init__(trials)
        self._random = random.Random(seed)

    def _draw(self, steps: int) -> tuple[int, bool]:
        if not self._seen:
            return steps, True
        return round(2 * (steps / 2) ** self._random.random()), self._random.random() < 0.5


class Tpe(_Rival):
    """Optuna's sampler with its own defaults, on log-scaled sizes from 2 to all."""

    def __init__(self, seed: int, trials: float) -> None:
        import optuna

        super().__init__(trials)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))

    def _draw(self, steps: int) -> tuple[int, bool]:
        if not self._seen:
            self._study.enqueue_trial({"batch_size": steps, "delay_send": True})
        self._trial = trial = self._study.ask()
        size = trial.suggest_int("batch_size", 2, steps, log=True)
        return size, bool(trial.suggest_categorical("delay_send", (True, False)))

    def _tell(self, seconds: float) -> None:
        self._study.tell(self._trial, seconds)


RIVALS: dict[str, Callable[[int], _Rival]] = {
    "TPE throughout": lambda seed: Tpe(seed, math.inf),
    "TPE, 20 trials": lambda seed: Tpe(seed, 20),
    "random, 20 trials": lambda seed: RandomSearch(seed, 20),
}

"""Our learner and its rivals, behind one interface and without MPI."""

import math
import random
from collections.abc import Callable
from typing import Any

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

    def __init__(self, batch_size: float, delay_send: bool) -> None:
        self._peak = math.log(batch_size), delay_send
        seen = Ranges((1, 10**9), (1, 10**6), (2, 10**6), 1, False, (False, True), ("region",))
        self.card = ModelCard("confident", Features(), seen, {}, "", {})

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

    def __init__(self, trials: float, all_settings: bool) -> None:
        self._trials, self._all_settings = trials, all_settings
        self._switches = ["delay_send", *["balance"] * all_settings]
        self._seen: list[tuple[float, Settings]] = []

    def choose(self, workload: Workload) -> Settings:
        if len(self._seen) >= self._trials:
            return min(self._seen, key=lambda pair: pair[0])[1]
        wholes = {"batch_size": workload.steps}
        if self._all_settings:
            wholes["launch_size"] = workload.particles
        drawn = self._draw(wholes)
        self._latest = Settings(**{k: v for k, v in drawn.items() if v != wholes.get(k)})
        return self._latest

    def record(self, seconds: float, *, idle: float | None = None) -> None:
        if len(self._seen) < self._trials:
            self._seen.append((seconds, self._latest))
            self._tell(seconds)

    def _draw(self, wholes: dict[str, int]) -> dict[str, Any]:
        raise NotImplementedError

    def _tell(self, seconds: float) -> None:
        pass


class RandomSearch(_Rival):
    def __init__(self, seed: int, trials: float, all_settings: bool = False) -> None:
        super().__init__(trials, all_settings)
        self._random = random.Random(seed)

    def _draw(self, wholes: dict[str, int]) -> dict[str, Any]:
        if not self._seen:
            return {}
        sizes = {name: round(2 * (n / 2) ** self._random.random()) for name, n in wholes.items()}
        return sizes | {name: self._random.random() < 0.5 for name in self._switches}


class Tpe(_Rival):
    """Optuna's sampler with its own defaults, on log-scaled sizes from 2 to all."""

    def __init__(self, seed: int, trials: float, all_settings: bool = False) -> None:
        import optuna

        super().__init__(trials, all_settings)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))

    def _draw(self, wholes: dict[str, int]) -> dict[str, Any]:
        if not self._seen:
            self._study.enqueue_trial(wholes | {n: getattr(Settings(), n) for n in self._switches})
        self._trial = trial = self._study.ask()
        sizes = {name: trial.suggest_int(name, 2, n, log=True) for name, n in wholes.items()}
        return sizes | {n: trial.suggest_categorical(n, (True, False)) for n in self._switches}

    def _tell(self, seconds: float) -> None:
        self._study.tell(self._trial, seconds)


RIVALS: dict[str, Callable[..., _Rival]] = {
    "TPE throughout": lambda seed, **more: Tpe(seed, math.inf, **more),
    "TPE, 20 trials": lambda seed, **more: Tpe(seed, 20, **more),
    "random, 20 trials": lambda seed, **more: RandomSearch(seed, 20, **more),
}

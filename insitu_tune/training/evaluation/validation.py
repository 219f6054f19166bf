"""Time workloads with the default, with each oracle's choice, and on a grid (4.2.2)."""

import json
import math
import random
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any
from zlib import crc32

from insitu_tune.core.atomic import check_writable, write_text
from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import InputError, ProgramError, TimeLimitError
from insitu_tune.core.settings import SETTINGS, Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import Model, load_model
from insitu_tune.runtime.surrogate.oracle import Decision, Oracle
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.corpus.runs import Run, Setup, changed_settings
from insitu_tune.training.corpus.samples import rank_seconds, select_samples, workload_key
from insitu_tune.training.evaluation.validation_result import (
    CorpusSummary,
    Policy,
    ValidationResult,
    WorkloadResult,
)
from insitu_tune.training.timing.budgeted_runner import CUT_OFF, BudgetedRunner, undisturbed
from insitu_tune.training.timing.plan import exhaustive_grid, restricted_to, runner_workloads
from insitu_tune.training.timing.runner import Runner

RUNS = "runs.csv"
_PAPER_PARTICLES = tuple(10**power for power in range(3, 9))
_PAPER_STEPS = (100, 1_000, 10_000)
_PARTICLES = (100, 300, 1_000, 3_000, 10_000, 30_000)  # on two ranks of CPUs
_STEPS = (10, 100, 1_000)
_SCREENING_ROUNDS, _FINAL_ROUNDS, _FINALISTS = 2, 3, 3
_PAPER_SETTINGS = {name for name, setting in SETTINGS.items() if setting.in_paper}


class _Stage(StrEnum):
    """The stages of a workload's validation. Stored run ids start with these values."""

    FIRST = "first"
    SCREENING = "heat"
    FINAL = "final"
    SCORING = "score"


@dataclass
class ValidationProgress:
    """Counts of workloads."""

    planned: int
    done: int = 0
    failures: list[str] = field(default_factory=list)  # of the user's program


class Validation:
    """A validation that is ready to run. Making one, and running it, are collective.

    Args:
        runner: From `open_runner`.
        out: A folder. `runs.csv` there gets every run, and its runs are not repeated.
        models: Exported models or tables.
        corpora: What the models were trained on, for Table 6 and the break-even.
        particles: With `steps` and `seedings`, the workloads. Default: scaled to the ranks.
        paper_sizes: Default to the paper's counts, and keep its thresholds of time.
        repeats: How often each choice is timed.
        grid: Whether to search a grid for the attainable speedup.
    """

    def __init__(
        self,
        runner: Runner,
        out: Path,
        models: Sequence[str],
        *,
        corpora: Sequence[Path] = (),
        particles: Sequence[int] = (),
        steps: Sequence[int] = (),
        seedings: Sequence[str] = (),
        paper_sizes: bool = False,
        repeats: int = 7,
        grid: bool = True,
        cut_off: float = CUT_OFF,
    ) -> None:
        self._runner, self._path = runner, out / "validation.json"
        self._paper_sizes, self._grid = paper_sizes, grid
        self._setup = next(iter(runner.setups.values()))
        if self._setup.simulated:
            raise InputError("a validation times real runs, so its runner cannot simulate")
        own = (_PAPER_PARTICLES, _PAPER_STEPS) if paper_sizes else _scaled_counts(self._setup)
        self._oracles: dict[Policy, Oracle] = {}  # on rank 0 only

        def load() -> CorpusSummary:
            as_count(repeats, "repeats", minimum=1)
            check_writable(self._path)
            self._oracles.update(_oracles(models, runner, self._setup))
            return _summarise(corpora)

        self._corpus, self._repeats = runner.on_root(load), int(repeats)
        self._workloads = runner.on_root(
            lambda: runner_workloads(runner, particles or own[0], steps or own[1], seedings)
        )
        runner.check_workloads(self._workloads)
        self._budgeted = BudgetedRunner(runner, out / RUNS, cut_off)
        self._runs: dict[Workload, dict[tuple[str, Settings], Run]] = defaultdict(dict)
        for run in self._budgeted.earlier:
            self._runs[run.workload][run.run_id, run.settings] = run
        self.progress = ValidationProgress(len(self._workloads), failures=self._budgeted.failures)

    def run(
        self, budget: float = math.inf, report: Callable[[int], None] = lambda _: None
    ) -> dict[str, Any]:
        """Go on for at most `budget` seconds; then write and return the result so far."""
        self._budgeted.set_budget(budget)
        results, self.progress.done = [], 0
        for workload in self._workloads:
            try:
                results.append(self._validate(workload))
            except TimeLimitError:
                continue  # later workloads may be shorter, or done already
            except ProgramError:
                if self._budgeted.should_give_up:
                    break
            else:
                self.progress.done += 1
                report(self.progress.done)
        if not results and self.progress.failures:
            raise ProgramError(self.progress.failures[0])
        if not results:
            raise InputError("no workload was finished; run again, or raise --budget")
        return self._runner.on_root(lambda: self._write(results))

    def _validate(self, workload: Workload) -> WorkloadResult:
        default = Settings()
        first = self._rounds(workload, _Stage.FIRST, [default], 1)[default][0]
        known = replace(workload, imbalance=first.measures.get("imbalance") or None)
        decisions: list[Decision] = self._runner.on_root(
            lambda: [oracle.decide(known) for oracle in self._oracles.values()]
        )
        best, selection_speedup = self._search(workload) if self._grid else ([], 1.0)
        # Fresh runs score the grid's best, since the runs that selected it were partly lucky.
        candidates = [default, *(decision.settings for decision in decisions), *best]
        scored = self._rounds(workload, _Stage.SCORING, candidates, self._repeats)
        return WorkloadResult(workload, decisions, best, selection_speedup, _seconds(scored))

    def _search(self, workload: Workload) -> tuple[list[Settings], float]:
        """Search the grid in two stages. Return `best` and `selection_speedup` of the result."""
        grid = [Settings(), *restricted_to(exhaustive_grid(workload), self._runner.variables)]
        times = _seconds(self._rounds(workload, _Stage.SCREENING, grid, _SCREENING_ROUNDS))

        def fastest(count: int) -> list[Settings]:
            ranked = sorted(times, key=lambda settings: undisturbed(times[settings]))
            papers = [s for s in ranked if _PAPER_SETTINGS.issuperset(changed_settings(s))]
            return papers[:count] + ranked[:count]

        finalists = [Settings(), *fastest(_FINALISTS)]
        finals = self._rounds(workload, _Stage.FINAL, finalists, _FINAL_ROUNDS)
        times = {settings: times[settings] + more for settings, more in _seconds(finals).items()}
        best = fastest(1)
        return best, undisturbed(times[Settings()]) / undisturbed(times[best[-1]])

    def _rounds(
        self, workload: Workload, stage: _Stage, candidates: Sequence[Settings], count: int
    ) -> dict[Settings, list[Run]]:
        """Time all the candidates `count` times, in a new order each time."""
        candidates = sorted(set(candidates), key=str)
        stamp = crc32("".join(map(str, candidates)).encode())  # other candidates need new runs
        run_ids = [f"{stage}-{stamp:08x}-{number}" for number in range(count)]
        runs = self._runs[workload]
        for run_id in run_ids:
            for settings in random.Random(run_id).sample(candidates, len(candidates)):
                if (run_id, settings) not in runs:
                    runs[run_id, settings] = self._run(workload, settings, run_id, stage)
        return {settings: [runs[run_id, settings] for run_id in run_ids] for settings in candidates}

    def _run(self, workload: Workload, settings: Settings, run_id: str, stage: _Stage) -> Run:
        """A run of the search may be cut off or fail. A scored run needs its true time."""
        in_search = stage is not _Stage.SCORING and settings != Settings()
        try:
            return self._budgeted.run(workload, settings, run_id, cut=in_search)
        except ProgramError:
            if not in_search:
                raise
            return Run(workload, settings, self._setup, run_id, None)

    def _write(self, results: list[WorkloadResult]) -> dict[str, Any]:
        figures = ValidationResult(results, self._corpus, self._setup, self._paper_sizes)
        result = figures.to_json(list(self._oracles), planned=len(self._workloads))
        write_text(self._path, json.dumps(result, indent=1, allow_nan=False) + "\n")
        return result


def made_by_validation(run: Run) -> bool:
    """Whether the run has an id as `Validation` gives them."""
    return re.fullmatch(r"[a-z]+-[0-9a-f]{8}-\d+", run.run_id) is not None


def _oracles(models: Sequence[str], runner: Runner, setup: Setup) -> dict[Policy, Oracle]:
    if not models:
        raise InputError("give at least one model")
    knobs = {name: "auto" for name in SETTINGS if name in runner.variables}
    stems = [Path(source).stem for source in dict.fromkeys(models)]
    oracles = {}
    for source, stem in zip(dict.fromkeys(models), stems, strict=True):
        model, label = load_model(source), stem if stems.count(stem) == 1 else source
        entries = [(label, "I", knobs), (label, "II", knobs)]
        card = model.card
        further = {"launch_size": card.ranges.launch_size, "balance": card.knows_balance}
        if isinstance(model, Model) and any(further.get(name) for name in knobs):
            two = {name: "auto" for name in knobs if name in _PAPER_SETTINGS}
            entries.append((f"{label}, two settings", "II", two))
        for name, variant, allowed in entries:
            policy = Policy(name, variant, card.corpus_rank_seconds)
            oracles[policy] = Oracle(
                model, variant, Knobs(allowed), ranks=setup.ranks, kernel=setup.kernel
            )
    return oracles


def _scaled_counts(setup: Setup) -> tuple[Sequence[int], Sequence[int]]:
    """Scale the particles in powers of ten, so that they meet a sweep's grid on any machine."""
    power = max(round(math.log10((setup.ranks or 1) / 2)), 0) + ("cuda" in setup.kernel.lower())
    return [count * 10**power for count in _PARTICLES], _STEPS


def _seconds(rounds: dict[Settings, list[Run]]) -> dict[Settings, list[float]]:
    return {
        settings: [run.seconds or math.inf for run in runs] for settings, runs in rounds.items()
    }


def _summarise(corpora: Sequence[Path]) -> CorpusSummary:
    corpus = read_corpus(corpora)
    trials = defaultdict(list)
    real = [run for run in corpus.runs if not run.setup.simulated]
    if replayed := len(corpus.runs) - len(real):
        corpus.notes.append(f"the corpus's {replayed} simulated runs are left out of these tables")
    if corpora and (real or not replayed):
        samples = select_samples(real)
        for run, speedup in zip(samples.runs, samples.speedups.tolist(), strict=True):
            trials[workload_key(run.workload)].append(speedup)
    return CorpusSummary(trials, rank_seconds(corpus.runs), corpus.notes)

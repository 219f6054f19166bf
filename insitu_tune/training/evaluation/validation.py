"""Really run workloads with the default, with each oracle's choice, and on a grid (4.2.2)."""

import json
import math
import random
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from zlib import crc32

from insitu_tune.core.atomic import check_writable, write_text
from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import InputError, ProgramError, TimeLimitError
from insitu_tune.core.settings import ENGINE_KNOBS, Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import Model, load_model
from insitu_tune.runtime.surrogate.oracle import Decision, Oracle
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.corpus.runs import Run, Setup
from insitu_tune.training.corpus.samples import paper_samples, rank_seconds, workload_key
from insitu_tune.training.evaluation.validation_result import Contender, Outcome, Training, judge
from insitu_tune.training.timing.budgeted_runner import CUT_OFF, Bench, TooLongError, undisturbed
from insitu_tune.training.timing.plan import exhaustive_grid, honoured, runner_workloads
from insitu_tune.training.timing.runner import Runner, check_fit

RUNS = "runs.csv"
_PAPER_PARTICLES = tuple(10**power for power in range(3, 9))
_PAPER_STEPS = (100, 1_000, 10_000)
_PARTICLES = (100, 300, 1_000, 3_000, 10_000, 30_000)  # on two ranks of CPUs
_STEPS = (10, 100, 1_000)
_HEATS, _FINALS, _FINALISTS = 2, 3, 3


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
        out: A folder. `runs.csv` there gets every run, and those in it are not made again.
        models: Exported models or tables.
        corpora: What they were trained on, to compare with and to repay.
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
        own = (_PAPER_PARTICLES, _PAPER_STEPS) if paper_sizes else _scaled_counts(self._setup)

        def plan() -> list[Workload]:
            check_writable(self._path)
            self._oracles = _oracles(models, runner, self._setup.ranks)
            self._corpus = _read_training(corpora)
            return runner_workloads(runner, particles or own[0], steps or own[1], seedings)

        self._workloads = runner.on_leader(plan)
        self._repeats = runner.on_leader(lambda: as_count(repeats, "repeats", minimum=1))
        check_fit(runner, self._workloads)
        self._bench = Bench(runner, out / RUNS, cut_off)
        self._runs: dict[Workload, dict[tuple[str, Settings], Run]] = defaultdict(dict)
        for run in self._bench.earlier:
            self._runs[run.workload][run.run_id, run.settings] = run
        self.progress = ValidationProgress(len(self._workloads))

    def run(
        self, budget: float = math.inf, report: Callable[[int], None] = lambda _: None
    ) -> dict[str, Any]:
        """Go on for at most `budget` seconds; then write and return the verdict so far."""
        self._bench.start(budget)
        outcomes = []
        self.progress = ValidationProgress(len(self._workloads), failures=self._bench.failures)
        for workload in self._workloads:
            self._prepared = False
            try:
                outcomes.append(self._validate(workload))
            except TimeLimitError:
                continue  # later workloads may be shorter, or done already
            except ProgramError:
                if self._bench.hopeless:
                    break
                continue
            self.progress.done += 1
            report(self.progress.done)
        if not outcomes and self.progress.failures:
            raise ProgramError(self.progress.failures[0])
        if not outcomes:
            raise InputError("no workload was finished; run again, or raise --budget")
        return self._runner.on_leader(lambda: self._write(outcomes))

    def _validate(self, workload: Workload) -> Outcome:
        default = Settings()
        probe = self._rounds(workload, "first", [default], 1)[default][0]
        known = replace(workload, imbalance=probe.measures.get("imbalance") or None)
        decisions: list[Decision] = self._runner.on_leader(
            lambda: [oracle.decide(known) for oracle in self._oracles.values()]
        )
        winners, hope = self._search(workload) if self._grid else ([], 1.0)
        # Fresh runs score the winners, since those that picked them were partly lucky.
        entrants = [default, *(decision.settings for decision in decisions), *winners]
        scored = self._rounds(workload, "score", entrants, self._repeats)
        return Outcome(workload, decisions, winners, hope, _seconds(scored))

    def _search(self, workload: Workload) -> tuple[list[Settings], float]:
        """Return the best of the paper's settings and of all, and the latter's seeming speedup."""
        grid = [Settings(), *honoured(exhaustive_grid(workload), self._runner.variables)]
        times = _seconds(self._rounds(workload, "heat", grid, _HEATS))

        def leaders(count: int) -> list[Settings]:
            ranked = sorted(times, key=lambda settings: undisturbed(times[settings]))
            return [s for s in ranked if s.launch_size is None][:count] + ranked[:count]

        finals = self._rounds(workload, "final", [Settings(), *leaders(_FINALISTS)], _FINALS)
        times = {settings: times[settings] + more for settings, more in _seconds(finals).items()}
        winners = leaders(1)
        return winners, undisturbed(times[Settings()]) / undisturbed(times[winners[-1]])

    def _rounds(
        self, workload: Workload, stage: str, entrants: Sequence[Settings], count: int
    ) -> dict[Settings, list[Run]]:
        """Time all the entrants `count` times, in a new order each time."""
        entrants = sorted(set(entrants), key=str)
        stamp = crc32("".join(map(str, entrants)).encode())  # other entrants, other rounds
        run_ids = [f"{stage}-{stamp:08x}-{number}" for number in range(count)]
        runs = self._runs[workload]
        for run_id in run_ids:
            for settings in random.Random(run_id).sample(entrants, len(entrants)):
                if (run_id, settings) not in runs:
                    if not self._prepared and not self._bench.prepare(workload):
                        raise TooLongError
                    self._prepared = True
                    runs[run_id, settings] = self._run(workload, settings, run_id, stage)
        return {settings: [runs[run_id, settings] for run_id in run_ids] for settings in entrants}

    def _run(self, workload: Workload, settings: Settings, run_id: str, stage: str) -> Run:
        """Only what is picked from may be cut off or fail; what is scored needs its true time."""
        if stage == "score" or settings == Settings():
            return self._bench.run(settings, run_id, patient=True)
        try:
            return self._bench.run(settings, run_id)
        except ProgramError:
            return Run(workload, settings, self._setup, run_id, None)

    def _write(self, outcomes: list[Outcome]) -> dict[str, Any]:
        verdict = judge(
            outcomes,
            list(self._oracles),
            self._corpus,
            self._setup,
            planned=len(self._workloads),
            paper_sizes=self._paper_sizes,
        )
        write_text(self._path, json.dumps(verdict, indent=1, allow_nan=False) + "\n")
        return verdict


def made_by_validation(run: Run) -> bool:
    """Whether the run has an id as `Validation` gives them."""
    return re.fullmatch(r"[a-z]+-[0-9a-f]{8}-\d+", run.run_id) is not None


def _oracles(models: Sequence[str], runner: Runner, ranks: int | None) -> dict[Contender, Oracle]:
    if not models:
        raise InputError("give at least one model")
    knobs = {name: value for name, value in ENGINE_KNOBS.items() if name in runner.variables}
    stems = [Path(source).stem for source in dict.fromkeys(models)]
    oracles = {}
    for source, stem in zip(dict.fromkeys(models), stems, strict=True):
        model, label = load_model(source), stem if stems.count(stem) == 1 else source
        entries = [(label, "I", knobs), (label, "II", knobs)]
        if isinstance(model, Model) and model.card.ranges.launch_size and "launch_size" in knobs:
            two = {name: value for name, value in knobs.items() if name != "launch_size"}
            entries.append((f"{label}, two settings", "II", two))
        for name, variant, allowed in entries:
            contender = Contender(name, variant, model.card.corpus_rank_seconds)
            oracles[contender] = Oracle(model, variant, Knobs(allowed), ranks=ranks)
    return oracles


def _scaled_counts(setup: Setup) -> tuple[Sequence[int], Sequence[int]]:
    """In powers of ten, so that they meet a sweep's grid on any machine."""
    power = max(round(math.log10((setup.ranks or 1) / 2)), 0) + ("cuda" in setup.kernel.lower())
    return [count * 10**power for count in _PARTICLES], _STEPS


def _seconds(rounds: dict[Settings, list[Run]]) -> dict[Settings, list[float]]:
    return {
        settings: [run.seconds or math.inf for run in runs] for settings, runs in rounds.items()
    }


def _read_training(corpora: Sequence[Path]) -> Training:
    corpus = read_corpus(corpora)
    trials = defaultdict(list)
    if corpora:
        samples = paper_samples(corpus.runs)
        for run, speedup in zip(samples.runs, samples.speedups.tolist(), strict=True):
            trials[workload_key(run.workload)].append(speedup)
    return Training(trials, rank_seconds(corpus.runs), corpus.notes)

"""Why a workload's cycles were slow, in words, and what a user can do about each cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from insitu_tune.core.settings import Settings
from insitu_tune.reports.tables import changes, counted, duration
from insitu_tune.reports.timeline import Part, Timeline
from insitu_tune.runtime.cycle_log.reasons import Reason
from insitu_tune.runtime.cycle_log.schema import Cycle

SLOW = 1.5  # times the median cycle
TRIALS = (Reason.EXPLORE, Reason.CONFIRM)
_LARGE_SHARE = 0.2  # of the time; a part that takes less gets no advice
_NOTABLE_LOSS = 0.02  # of the time; slow cycles that lose less get no advice


class Finding(NamedTuple):
    fact: str
    advice: str


class Cause(Enum):
    """Why a cycle was slow: the words that follow "because", and the advice."""

    FIRST = (
        "a run's first cycle sets up, and may compile",
        "If it compiled, keep the cache (INSITU_TUNE_CACHE) from one job to the next.",
    )
    SETUP = (
        "set-up took longer",
        "A mesh that has changed is set up anew. If yours had not, ranks reached the hook late.",
    )
    OUTPUT = (
        "output took longer",
        "If the result was no larger than usual, the file system was busy. Try a faster one.",
    )
    CUT_OFF = "the advection ran until the time limit", ""  # `_left_undone` has the advice
    WORK = "there was more work", "Only fewer particles or steps make less of it."
    JOB = (
        "the job had another machine, rank count or kernel",
        "See the table of runs, and compare only runs that are alike.",
    )
    TRIAL = (
        "the tuner tried other settings",
        "Trials have a small budget, and the saving counts them. Fixed settings need none.",
    )
    BASELINE = (
        "the baseline settings were used",
        "The tuner times them to measure its gain. Keep the log, so that a restart resumes.",
    )
    SETTINGS = (
        "the settings were not the usual ones",
        "Compare them in the table of settings. Keep the log, so that a restart resumes.",
    )
    WAITING = (
        "the ranks waited longer",
        "Particles gathered on the busiest rank, which balance evens out, or its node was slow.",
    )
    MACHINE = (
        "the same work took longer",
        "Look for other programs on the ranks' cores, or for more threads than cores.",
    )
    UNKNOWN = (
        "the advection took longer",
        "The log does not say why. It needs each cycle's work and waiting to tell.",
    )

    def __init__(self, words: str, advice: str) -> None:
        self.words, self.advice = words, advice


class SlowCycle(NamedTuple):
    """A cycle that took `lost` seconds more than the median one."""

    position: int
    lost: float
    cause: Cause


def slow_cycles(line: Timeline) -> list[SlowCycle]:
    """Return the cycles that took over `SLOW` times the median, the slowest first."""
    if not line.timed.any():
        return []
    whole = line.seconds.sum(axis=1)
    median = np.percentile(whole[line.timed], 50, method="lower")
    # A skipped cycle can be slow too, since its line holds the calls before it that had none.
    is_slow = (whole > SLOW * median) & [not has_failed(cycle) for cycle in line.cycles]
    usual = _Usual(line, np.flatnonzero(line.timed & ~is_slow).tolist())
    positions = np.flatnonzero(is_slow).tolist()
    slow = [SlowCycle(n, whole[n] - median, usual.cause(n)) for n in positions]
    return sorted(slow, key=lambda cycle: -cycle.lost)


class _Usual:
    """What the cycles that were not slow are like, and how a slow one differs from them."""

    def __init__(self, line: Timeline, positions: list[int]) -> None:
        cycles = [line.cycles[n] for n in positions]
        self._line, self._starts = line, set(line.starts)
        self._seconds = np.median(line.seconds[positions], axis=0)
        self._work = float(np.median([cycle.amount for cycle in cycles]))
        self._job = Counter(map(_job, cycles)).most_common(1)[0][0]
        self._settings = Counter(cycle.settings for cycle in cycles).most_common(1)[0][0]
        times: dict[Settings, list[float]] = defaultdict(list)
        for cycle in line.cycles:
            times[cycle.settings] += [cycle.seconds] if cycle.seconds else []
        self._medians = {key: np.median(own) for key, own in times.items() if len(own) > 2}

    def cause(self, position: int) -> Cause:
        """Find the part that grew most, and then the first known difference that explains it."""
        cycle, is_first = self._line.cycles[position], position in self._starts
        setup, stepping, waiting, output = (self._line.seconds[position] - self._seconds).tolist()
        advection = stepping + waiting
        if max(setup, output) > advection:
            return Cause.OUTPUT if output > setup else Cause.FIRST if is_first else Cause.SETUP
        if cycle.cut_off:
            return Cause.CUT_OFF
        usual = self._seconds[Part.STEPPING] + self._seconds[Part.WAITING]
        if (cycle.amount - self._work) * usual > advection / 2 * self._work:
            return Cause.WORK
        if _job(cycle) != self._job:
            return Cause.JOB
        explained = self._medians.get(cycle.settings, np.inf) - usual  # by the settings alone
        if cycle.settings != self._settings and explained > advection / 2:
            other = Cause.BASELINE if cycle.baseline else Cause.SETTINGS
            return Cause.TRIAL if cycle.reason in TRIALS else other
        if waiting > advection / 3:  # of two ranks, one that stalls makes it a half
            return Cause.WAITING
        if is_first:
            return Cause.FIRST
        return Cause.UNKNOWN if None in (cycle.idle_share, cycle.work) else Cause.MACHINE


def _job(cycle: Cycle) -> tuple[object, ...]:
    return cycle.machine, cycle.ranks, cycle.kernel


def findings(line: Timeline, slow: Sequence[SlowCycle]) -> list[Finding]:
    """Return what costs time in every cycle, then in the slow ones, then what was left undone."""
    return [*_steady_costs(line), *_slow_causes(line, slow), *_left_undone(line)]


def busy_ranks(line: Timeline) -> str:
    """Name the ranks that were waited for, or return "" if the log names none."""
    ranks = line.waiting_by_rank()
    named = [f"rank {rank} ({share:.0%})" for rank, share in ranks[:3] if share >= 0.1]
    return ", ".join(named) or (f"{len(ranks):,} ranks in turn" if ranks else "")


def _steady_costs(line: Timeline) -> Iterator[Finding]:
    later = np.delete(line.seconds, line.starts, axis=0)  # first cycles are a cause of their own
    totals = (later if later.any() else line.seconds).sum(axis=0)
    if not line.timed.any() or not totals.any():
        return
    shares = totals / totals.sum()
    of_time = "of the time" + ", first cycles aside" * bool(later.any())
    if shares[Part.WAITING] >= _LARGE_SHARE:
        fact = f"The ranks waited for {shares[Part.WAITING]:.0%} {of_time}."
        if ranks := busy_ranks(line):
            fact += f" The cause of that waiting was {ranks}."
        yield Finding(fact, _against_waiting(line))
    if shares[Part.SETUP] >= _LARGE_SHARE:
        yield Finding(f"Set-up took {shares[Part.SETUP]:.0%} {of_time}.", _against_setup(line))
    if shares[Part.OUTPUT] >= _LARGE_SHARE:
        yield Finding(
            f"Output took {shares[Part.OUTPUT]:.0%} {of_time}.",
            "Write less: drop plot, raise record_every, or use .pvtp or .npz in place of .csv.",
        )
    if shares[Part.STEPPING] > 0.5 and Part.WAITING in line.known:
        yield Finding(
            f"Stepping took {shares[Part.STEPPING]:.0%} {of_time}.",
            "That is the useful work. To shorten it, give the ranks more cores or a GPU, or take "
            "fewer particles or steps.",
        )
    deciding = sum(cycle.decision_seconds for cycle in line.cycles[1:] if cycle.seconds)
    if deciding >= _LARGE_SHARE * totals.sum():
        yield Finding(
            f"Choosing the settings took {duration(deciding)}.",
            "These cycles are too short for tuning to pay. Use fixed settings.",
        )


def _against_setup(line: Timeline) -> str:
    setups = line.seconds[:, Part.SETUP].copy()
    setups[line.starts] = 0
    if setups[[cycle.skipped for cycle in line.cycles]].sum() > setups.sum() / 2:
        return (
            "Most of it is in calls that advected nothing, where the ranks wait for each other. "
            "Call the hook only when a cycle is due, and look for ranks that come late."
        )
    return (
        "Set-up holds the seeding, the calls that were not due, and the wait for ranks that came "
        "late. It costs far more if the mesh's layout changes between cycles, or has many blocks."
    )


def _against_waiting(line: Timeline) -> str:
    """Advise by how the settings that the run ended with fare."""
    cycles = [cycle for cycle in line.cycles if cycle.seconds and cycle.idle_share is not None]
    recent = cycles[-len(cycles) // 4 :]
    settings = Counter(cycle.settings for cycle in recent).most_common(1)[0][0]
    share = waiting_share([cycle for cycle in recent if cycle.settings == settings]) or 0
    if share < _LARGE_SHARE:
        return (
            f"That has passed: by the end, with {changes(settings)}, they waited for {share:.0%}."
        )
    if settings.balance:
        return (
            "Balance is on already. It may lack room for its copies, so raise spare_memory; or "
            "there are too few particles to share, so use fewer ranks."
        )
    if any(cycle.settings.balance for cycle in cycles):
        return (
            "The tuner tried balance, and has not found that it pays. Let it run for longer, "
            "raise spare_memory, or spread the seeds over more ranks' blocks."
        )
    return (
        "Balance, which moves work to the ranks that wait, was never on. Turn it on, or leave the "
        "settings to the tuner. In your own advection, spread the seeds over more ranks' blocks."
    )


def waiting_share(cycles: Sequence[Cycle]) -> float | None:
    """Return the share of these advections' time in which a rank waited, if any says."""
    known = [(c.seconds, c.idle_share) for c in cycles if c.seconds and c.idle_share is not None]
    total = sum(seconds for seconds, _ in known)
    return sum(seconds * min(share, 1) for seconds, share in known) / total if total else None


def _slow_causes(line: Timeline, slow: Sequence[SlowCycle]) -> Iterator[Finding]:
    by_cause: dict[Cause, list[float]] = defaultdict(list)
    for cycle in slow:
        by_cause[cycle.cause].append(cycle.lost)
    for cause, losses in sorted(by_cause.items(), key=lambda pair: -sum(pair[1])):
        if cause.advice and sum(losses) >= _NOTABLE_LOSS * line.seconds.sum():
            fact = f"{counted(len(losses), 'slow cycle')} lost {duration(sum(losses))}"
            yield Finding(f"{fact}, because {cause.words}.", cause.advice)


def _left_undone(line: Timeline) -> Iterator[Finding]:
    cycles = line.cycles
    skipped = Counter(cycle.reason == Reason.BUDGET for cycle in cycles if cycle.skipped)
    due = counted(len(cycles), "due cycle")
    if skipped[True]:
        yield Finding(
            f"The hook skipped {skipped[True]:,} of {due}, to keep its budget.",
            "Raise the budget, or make a cycle cheaper. If the hook follows tracers, they cross a "
            "skipped cycle as one longer interval, and so are less exact.",
        )
    if skipped[False]:
        yield Finding(
            f"Your code skipped {skipped[False]:,} of {due}.", "The table of reasons says why."
        )
    if cut_off := sum(cycle.cut_off for cycle in cycles):
        yield Finding(
            f"The time limit cut off {counted(cut_off, 'cycle')}.",
            "Such a cycle gives no result. Raise time_limit, or take fewer particles or steps.",
        )
    if failed := [n for n, cycle in enumerate(cycles) if has_failed(cycle)]:
        yield Finding(
            f"{counted(len(failed), 'cycle')} failed, first at cycle {line.number(failed[0])}.",
            "The log does not hold the error. Look in the job's standard error.",
        )


def has_failed(cycle: Cycle) -> bool:
    return cycle.seconds is None and not cycle.skipped

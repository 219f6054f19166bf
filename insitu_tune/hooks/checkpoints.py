"""The hook's checkpoints: when to write one, which to restart from, and which to delete."""

import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from insitu_tune.advection import Domain
from insitu_tune.advection.analysis.checkpoint import folder as disk
from insitu_tune.advection.analysis.checkpoint.columns import stop_facts
from insitu_tune.core.atomic import writing
from insitu_tune.core.collective import on_root
from insitu_tune.core.errors import InputError, InsituTuneError
from insitu_tune.hooks.analyses import TracerAnalysis
from insitu_tune.hooks.clock import SimulationClock, Warn
from insitu_tune.hooks.communicators import HookComm
from insitu_tune.hooks.options import HookOptions

_NAME = re.compile(r"tracers-([0-9]+)")
# The options that say which tracers these are. The others may change at a restart.
_DEFINING = [
    "compute",
    "field",
    "particles",
    "seeds",
    "seeding",
    "region",
    "lattice",
    "record_every",
    "window",
]


class Checkpoints:
    """Writes and loads the checkpoints of a hook that has tracers. The methods are collective.

    A checkpoint is named by the last due cycle, since the hook's state stays until the next.
    """

    def __init__(
        self,
        options: HookOptions,
        comms: HookComm,
        clock: SimulationClock,
        analysis: TracerAnalysis,
        warn: Warn,
    ) -> None:
        self._options, self._clock, self._analysis, self._warn = options, clock, analysis, warn
        self._comms, self._channel = comms, comms.channel
        self._folder = None if options.checkpoint is None else Path(options.checkpoint)
        self._covered: int | None = None  # the cycles up to this one need no more checkpoints
        self._resumed: Path | None = None  # until the mesh has been compared with it
        self._refused: set[Path] = set()
        self._has_tried = False

    def resume(self, first: int, time: Callable[[], float | None]) -> None:
        """Go on from the newest usable checkpoint that is not after the hook's first cycle."""
        if self._folder is None:
            if first > self._options.every:
                self._warn(
                    "new",
                    f"the hook starts in cycle {first}, with new tracers; to keep them through a "
                    "restart, give it a checkpoint folder",
                )
            return
        found = on_root(self._channel, self._listed)
        for cycle in sorted((cycle for cycle in found if cycle <= first), reverse=True):
            if not on_root(self._channel, lambda: os.path.exists(found[cycle] / disk.MANIFEST)):  # noqa: B023
                self._warn(f"half {cycle}", f"{found[cycle]} was not finished, and is passed over")
                continue
            with self._refusing(found[cycle], "it is passed over"):
                self._load(found[cycle], cycle, first, time() if cycle == first else None)
                return
        if found or first > 1:
            later = [cycle for cycle in found if cycle > first]
            hint = f" (the next is of cycle {min(later)})" if later else ""
            self._warn(
                "new",
                f"{self._folder} has no usable checkpoint of cycle {first} or before{hint}, "
                "so the tracers are new",
            )

    def resume_on(self, domain: Domain) -> None:
        """Put any loaded tracers on the mesh of a due cycle."""
        path, self._resumed = self._resumed, None
        if path:
            with self._refusing(path, "the tracers are new"):
                self._analysis.resume_on(domain)

    def write_if_due(self) -> None:
        """Write if a multiple of `checkpoint_every` comes before the next due cycle."""
        every, cycle = self._options.checkpoint_every, self._clock.last_due
        if every and cycle is not None:
            until = (cycle // self._options.every + 1) * self._options.every - 1
            covered = cycle - 1 if self._covered is None else min(self._covered, cycle - 1)
            if until // every > covered // every:
                self.write()
            self._covered = until

    def write(self) -> Path | None:
        """Write a checkpoint and prune. Return its path, or None if none was written."""
        assert self._folder is not None
        if (cycle := self._clock.last_due) is None:
            return None
        if cycle and self._clock.next_due is None:
            self._warn("counted", "a restart finds its checkpoint by the cycle; pass the hook that")
        path, self._has_tried = self._folder / f"tracers-{cycle:06d}", True
        try:
            defining = on_root(self._channel, lambda: self._make_room(cycle))
            facts, tables = self._analysis.stored()
            facts |= {"options": defining, "clock": self._clock.stored()}
            disk.write_checkpoint(path, self._channel, facts, tables)
        except InsituTuneError as error:
            self._fail(
                "checkpoint", error, f"the run goes on without a checkpoint of cycle {cycle}"
            )
            return None
        try:
            on_root(self._channel, self._prune)
        except InsituTuneError as error:
            self._fail("pruning", error, "old checkpoints pile up")
        return path

    def close(self) -> None:
        """Warn if the hook has a folder but never wrote a checkpoint. It does no communication."""
        is_unused = not (self._has_tried or self._options.checkpoint_every)
        if self._folder and is_unused and self._clock.last_due is not None:
            advice = "set checkpoint_every, or ask the hook for one"
            self._warn("unused", f"no checkpoint was written to {self._folder}; {advice}")

    def _load(self, path: Path, cycle: int, first: int, time: float | None) -> None:
        _, facts = disk.read_facts(path, self._channel)
        on_root(self._channel, lambda: self._check_options(path, facts, cycle))
        if cycle == first and facts["analysis"]["is_fresh"]:
            return  # this may be a rerun in another field, and seeding again loses nothing
        then = facts["analysis"]["last"]["time"]
        if time is not None and then is not None and not math.isclose(time, then, rel_tol=1e-5):
            raise InputError(
                f"the checkpoint {path} is of another run: its time is {then:g}, not {time:g}"
            )
        self._analysis.restore(disk.read_checkpoint(path, facts, self._channel), self._comms)
        self._resumed, every = path, self._options.every
        self._covered = (cycle // every + 1) * every - 1
        if self._clock.restore(facts["clock"], first):
            self._warn(
                "gap",
                f"the run goes on in cycle {first}, but its newest usable checkpoint is {path}; "
                "the tracers cross the cycles between as one interval, and miss what the flow did",
            )

    def _check_options(self, path: Path, facts: disk.Facts, cycle: int) -> None:
        if "options" not in facts:
            raise InputError(f"the checkpoint {path} was not written by a hook")
        if (own := facts["clock"]["last_due"]) != cycle:
            raise InputError(f"the checkpoint {path} is of cycle {own}, in spite of its name")
        for name, now in self._defining().items():
            if (then := facts["options"].get(name)) != now:
                how = "other seeds" if name == "seeds" else f"{name} = {then}, not {now}"
                raise InputError(f"the checkpoint {path} was written with {how}")

    def _defining(self) -> disk.Facts:
        """Return the options that identify the tracers. Only rank 0 has any listed seeds."""
        given: Any = {name: getattr(self._options, name) for name in _DEFINING}
        if given["seeds"] is not None:
            given["seeds"] = crc32(np.ascontiguousarray(given["seeds"], "<f8").tobytes())
        given["sample"] = self._options.sample
        facts = {name: np.asarray(value).tolist() for name, value in given.items()}
        return facts | {"stop": stop_facts(self._options.stop)}

    def _listed(self) -> dict[int, Path]:
        assert self._folder is not None
        names = os.listdir(self._folder) if self._folder.is_dir() else []
        return {int(m[1]): self._folder / m[0] for m in map(_NAME.fullmatch, names) if m}

    def _make_room(self, cycle: int) -> disk.Facts:
        """Move aside refused checkpoints and ones after `cycle`. Return the defining options."""
        assert self._folder is not None
        with writing(self._folder):
            listed = self._listed()
            whole = {c: path for c, path in listed.items() if (path / disk.MANIFEST).exists()}
            for path in {*listed.values()} - {*whole.values()}:
                disk.remove_checkpoint(path)
            if others := [path for c, path in whole.items() if c > cycle or path in self._refused]:
                folders = (self._folder / f"older-{n}" for n in count(1))
                (aside := next(each for each in folders if not os.path.lexists(each))).mkdir()
                for path in others:
                    path.rename(aside / path.name)
                names = ", ".join(sorted(path.name for path in others))
                self._warn("aside", f"this run does not go on from {names}; moved into {aside}")
        self._refused.clear()
        return self._defining()

    def _prune(self) -> None:
        for _, path in sorted(self._listed().items())[: -self._options.checkpoint_keep]:
            with writing(path):
                disk.remove_checkpoint(path)

    @contextmanager
    def _refusing(self, path: Path, consequence: str) -> Iterator[None]:
        try:
            yield
        except InsituTuneError as error:
            self._refused.add(path)
            self._fail(f"refused {path}", error, consequence)

    def _fail(self, topic: str, error: InsituTuneError, consequence: str) -> None:
        if self._options.strict:
            raise error
        self._warn(topic, f"{error}; {consequence}")

"""Write the hook's results and plots. Unless it is strict, a failure is only a warning."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from insitu_tune.advection import Ftle, Result
from insitu_tune.core.atomic import taking_turns, writing
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InsituTuneError
from insitu_tune.files.output.results import files_of, is_series, write_result
from insitu_tune.files.output.series import Series
from insitu_tune.hooks.clock import Moment
from insitu_tune.hooks.options import Options

_Write = Callable[[Path, Result | Ftle], None]


class Writer:
    """The `output` and the `plot` of one hook."""

    def __init__(self, options: Options, warn: Callable[[str, str], None]) -> None:
        self._options, self._warn = options, warn
        first = options.output_path(0)
        self._series = Series(first, resume=True) if first and is_series(first) else None
        self._folder = Path()  # the working one, by a name that outlasts its removal
        self._latest: dict[str, Path] = {}  # of the output, and of the plot

    @property
    def needs_time(self) -> bool:
        return self._series is not None

    def write(self, result: Result | Ftle, now: Moment) -> None:
        """Collective."""
        if self._series:
            with self._survived("output"):
                self._series.add(result, *now)
        elif path := self._options.output_path(now.cycle):
            self._write_numbered("output", write_result, path, result)
        if path := self._options.plot_path(now.cycle):
            from insitu_tune.files.output.pictures import draw_result

            self._write_numbered("plot", draw_result, path, result)

    def close(self) -> None:
        """Let go of the output. It does no communication."""
        if self._series:
            self._series.close()

    def _write_numbered(self, topic: str, write: _Write, path: Path, result: Result | Ftle) -> None:
        with suppress(OSError):
            self._folder = Path.cwd()
        path, latest = self._folder / path, self._latest.get(topic)
        with self._survived(topic), ExitStack() as turn:
            with together(result.channel), writing(path):
                if result.channel.rank == 0:
                    if latest and not latest.exists():
                        self._warn("removed", f"{latest} has been removed; writing goes on")
                    turn.enter_context(taking_turns(path))
                    if path.is_file():
                        self._set_aside(path)
            write(path, result)
            self._latest[topic] = path

    def _set_aside(self, path: Path) -> None:
        """Move an older result into a folder, where it can keep the names of its pieces."""
        folders = (path.parent / f"older-{n}" for n in count(1))
        folder = next(each for each in folders if not os.path.lexists(each / path.name))
        self._warn(
            "exists",
            f"{path} exists already, from an earlier run or another writer; this file and others "
            f"like it are not overwritten, but moved into {folder.name} or a folder of that kind",
        )
        for file in files_of(path):
            kept = folder / file.relative_to(path.parent)
            kept.parent.mkdir(parents=True, exist_ok=True)
            file.rename(kept)

    @contextmanager
    def _survived(self, topic: str) -> Iterator[None]:
        try:
            yield
        except InsituTuneError as error:
            if self._options.strict:
                raise
            self._warn(topic, f"{error}; the run goes on without it")

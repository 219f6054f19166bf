"""Write the hook's results and plots. Unless it is strict, a failure is only a warning."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from insitu_tune import files
from insitu_tune.advection import Domain
from insitu_tune.core.atomic import file_lock, writing
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InsituTuneError
from insitu_tune.files.output.data_files import set_aside
from insitu_tune.files.output.parts import AnyResult
from insitu_tune.files.output.results import files_of, is_series, write_result
from insitu_tune.files.output.series import Series
from insitu_tune.hooks.clock import DueCycle, Warn
from insitu_tune.hooks.options import HookOptions, numbered

_Write = Callable[[Path, AnyResult], None]


class ResultWriter:
    """The `output` and the `plot` of one hook."""

    def __init__(self, options: HookOptions, warn: Warn) -> None:
        self._options, self._warn = options, warn
        first = numbered(options.output, 0)
        self._series = (
            Series(first, resume=True, exclusive=True, wrap=options.wrap)
            if first and is_series(first)
            else None
        )
        self.needs_time = self._series is not None
        self._folder = Path()  # the working folder, by a name that outlasts its removal
        self._latest: dict[str, Path] = {}  # the last file of the output, and of the plot

    def write(self, result: AnyResult, now: DueCycle, domain: Domain) -> None:
        """Collective."""
        if self._series:
            with self._warning_on_failure("output"):
                self._series.add(result, now.cycle, now.time)
        elif path := numbered(self._options.output, now.cycle):
            self._write_numbered(
                "output", partial(write_result, wrap=self._options.wrap), path, result
            )
        if path := numbered(self._options.plot, now.cycle):
            style: Any = {"colour_by": self._options.colour_by, "wrap": self._options.wrap}
            draw = partial(files.draw_result, domain=domain, **style)
            self._write_numbered("plot", draw, path, result)

    def close(self) -> None:
        """Let go of the output. It does no communication."""
        if self._series:
            self._series.close()

    def _write_numbered(self, topic: str, write: _Write, path: Path, result: AnyResult) -> None:
        with suppress(OSError):
            self._folder = Path.cwd()
        path, latest = self._folder / path, self._latest.get(topic)
        with self._warning_on_failure(topic), ExitStack() as lock:
            with together(result.channel), writing(path):
                if result.channel.rank == 0:
                    if latest and not latest.exists():
                        self._warn(topic + " gone", f"{latest} has been removed; writing goes on")
                    lock.enter_context(file_lock(path))
                    if path.is_file():
                        why = "exists already, from an earlier run or another writer"
                        set_aside(path, files_of(path), why, self._warn)
            write(path, result)
            self._latest[topic] = path

    @contextmanager
    def _warning_on_failure(self, topic: str) -> Iterator[None]:
        try:
            yield
        except InsituTuneError as error:
            if self._options.strict:
                raise
            self._warn(topic, f"{error}; the run goes on without it")

"""Write the hook's results and plots. Unless it is strict, a failure is only a warning."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from insitu_tune.advection import Ftle, Result
from insitu_tune.core.errors import InsituTuneError
from insitu_tune.files.output.results import is_series, write_result
from insitu_tune.files.output.series import Series
from insitu_tune.hooks.clock import Moment
from insitu_tune.hooks.options import Options


class Writer:
    """The `output` and the `plot` of one hook."""

    def __init__(self, options: Options, warn: Callable[[str, str], None]) -> None:
        self._options, self._warn = options, warn
        first = options.output_path(0)
        self._series = Series(first, resume=True) if first and is_series(first) else None

    @property
    def needs_time(self) -> bool:
        return self._series is not None

    def write(self, result: Result | Ftle, now: Moment) -> None:
        """Collective."""
        if self._series:
            with self._survived("output"):
                self._series.add(result, *now)
        elif path := self._options.output_path(now.cycle):
            with self._survived("output"):
                write_result(path, result)
        if path := self._options.plot_path(now.cycle):
            from insitu_tune.files.output.pictures import draw_result

            with self._survived("plot"):
                draw_result(path, result)

    def close(self) -> None:
        """Let go of the output. It does no communication."""

    @contextmanager
    def _survived(self, topic: str) -> Iterator[None]:
        try:
            yield
        except InsituTuneError as error:
            if self._options.strict:
                raise
            self._warn(topic, f"{error}; the run goes on without it")

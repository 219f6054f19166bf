"""Append a sweep's runs to a corpus, so that a kill loses none that finished."""

import csv
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from insitu_tune.core.atomic import check_writable, replacing
from insitu_tune.core.errors import CorpusError, describe
from insitu_tune.files.text_table import as_cell
from insitu_tune.training.corpus.reader import FORMAT, TORN, read_corpus
from insitu_tune.training.corpus.runs import Run

# `format` comes last because a row that has it is known to be whole.
_COLUMNS = (
    *("flow_field", "seeding", "particles", "steps", "batch_size", "delay_send", "launch_size"),
    *("seconds", "imbalance", "comm_seconds", "messages", "messages_per_launch"),
    *("run_id", "machine", "ranks", "kernel", "grid", "step_size", "cut_off", "format"),
)
_HEADER = ",".join(_COLUMNS).encode()
_HEADER_WITHOUT_CUT_OFF = _HEADER.replace(b"cut_off,", b"")


class CorpusWriter:
    """A corpus that is open for more runs.

    Attributes:
        earlier: The runs that it already held.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        check_writable(path)
        with self._explained():
            content = path.read_bytes() if path.exists() else b""
        self._started = not _HEADER.startswith(content)
        header = b"".join(content.removeprefix(b"\xef\xbb\xbf").splitlines()[:1])
        if self._started and header not in (_HEADER, _HEADER_WITHOUT_CUT_OFF):
            raise CorpusError(
                f"{path} exists, and its columns are not a sweep's; write to another file "
                "(`export` takes several)"
            )
        corpus = read_corpus([path]) if self._started else None
        self.earlier: list[Run] = corpus.runs if corpus else []
        if content and not content.endswith((b"\n", b"\r")):
            whole_lines = content.rfind(b"\n") + 1
            torn = corpus is None or any(note.endswith(TORN) for note in corpus.notes)
            with self._explained():
                if torn or content[whole_lines:] == b'"':  # a lone quote reads as a blank row
                    os.truncate(path, whole_lines)
                else:
                    self._write(b"\n")
        if header == _HEADER_WITHOUT_CUT_OFF:
            self._add_cut_off_column()

    def append(self, run: Run, measures: Mapping[str, float] | None = None) -> None:
        """Write one run, with any further `measures` by column name."""
        measures = {**run.measures, **(measures or {})}
        workload, settings = run.workload, run.settings
        values = {
            "flow_field": workload.flow_field,
            "seeding": workload.seeding,
            "particles": workload.particles,
            "steps": workload.steps,
            "batch_size": settings.batch_size or "all",
            "delay_send": str(settings.delay_send).lower(),
            "launch_size": settings.launch_size or "all",
            **{k: float(f"{v:.6g}") if isinstance(v, float) else v for k, v in measures.items()},
            "seconds": float(f"{run.seconds:.6g}"),
            "run_id": run.run_id,
            **run.setup._asdict(),
            "cut_off": str(run.cut_off).lower(),
            "format": FORMAT,
        }
        line = io.StringIO()
        cells = (values.get(column) for column in _COLUMNS)
        csv.writer(line, lineterminator="\n").writerow(
            as_cell(cell) if isinstance(cell, str) else cell for cell in cells
        )
        self.ensure_header()
        with self._explained():
            self._write(line.getvalue().encode(errors="replace"))

    def ensure_header(self) -> None:
        """Leave a corpus, though an empty one."""
        if not self._started:
            with self._explained():
                self._write(_HEADER + b"\n")
            self._started = True

    def _add_cut_off_column(self) -> None:
        text = self._path.read_text(encoding="utf-8-sig", errors="surrogateescape")
        _, *rows = csv.reader(io.StringIO(text))
        last = len(_COLUMNS) - 2
        widened = [[*row[:last], "false", *row[last:]] if any(row[last:]) else row for row in rows]
        with (
            replacing(self._path) as scratch,
            scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            csv.writer(file, lineterminator="\n").writerows([_COLUMNS, *widened])

    def _write(self, content: bytes) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while content:
                    content = content[file.write(content) :]
            except OSError:
                with suppress(OSError):
                    file.truncate(size)  # a full disk may have taken half a row
                raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CorpusError(f"cannot write {self._path}: {describe(error)}") from error

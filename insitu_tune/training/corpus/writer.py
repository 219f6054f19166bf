"""Append runs to a corpus, one write a row, so that a kill loses no finished run."""

import csv
import io
import os
from contextlib import suppress
from pathlib import Path

from insitu_tune.core.atomic import check_writable, replacing, writing
from insitu_tune.core.errors import CorpusError
from insitu_tune.core.settings import SETTINGS
from insitu_tune.files.text_table import as_cell
from insitu_tune.training.corpus.reader import TORN, read_corpus
from insitu_tune.training.corpus.runs import COLUMNS, FORMAT, WORKLOAD_COLUMNS, Run


def _spelt(value: int | None) -> str:
    return "all" if value is None else str(value).lower()


_HEADER = ",".join(COLUMNS).encode()
# The columns that an older sweep's corpus may lack, and what its rows mean there.
_DEFAULTS = {"cut_off": "false", "simulated": "false", "idle_share": ""} | {
    s.name: _spelt(s.default) for s in SETTINGS.values() if not s.in_paper
}


class CorpusWriter:
    """Opens a corpus for more runs: drops a torn last row, and adds any missing columns.

    Attributes:
        earlier: The runs that the corpus already held.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        check_writable(path)
        with writing(self._path, CorpusError):
            content = path.read_bytes() if path.exists() else b""
        self._has_header = not _HEADER.startswith(content)
        first, *rest = content.decode("utf-8-sig", "replace").splitlines() or [""]
        # Files that were joined have several headers.
        later = (line for line in rest if line.startswith("flow_field,seeding,"))
        headers = [line.split(",") for line in (first, *later) if self._has_header]
        if not all(map(_is_sweep_header, headers)):
            raise CorpusError(
                f"{path} exists, and its columns are not a sweep's; write to another file "
                "(`export` takes several)"
            )
        self.earlier, notes = read_corpus([path]) if self._has_header else ([], [TORN])
        if content and not content.endswith((b"\n", b"\r")):
            whole_lines = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
            lone_quote = content[whole_lines:] == b'"'  # which reads as a blank row
            if lone_quote or any(note.endswith(TORN) for note in notes):
                with writing(self._path, CorpusError):
                    os.truncate(path, whole_lines)
            else:
                self._write(b"\n")
        if any(len(header) < len(COLUMNS) for header in headers):
            self._add_missing_columns()

    def append(self, run: Run) -> None:
        measures = run.measures.items()
        values = {
            **{name: getattr(run.workload, name) for name in WORKLOAD_COLUMNS},
            **{name: _spelt(value) for name, value in run.settings.by_name().items()},
            **{k: float(f"{v:.6g}") if isinstance(v, float) else v for k, v in measures},
            "seconds": float(f"{run.seconds:.6g}"),
            **run.setup._asdict(),
            "simulated": _spelt(run.setup.simulated),
            "run_id": run.run_id,
            "cut_off": _spelt(run.cut_off),
            "format": FORMAT,
        }
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(
            as_cell(cell) if isinstance(cell, str) else cell for cell in map(values.get, COLUMNS)
        )
        self.ensure_header()
        self._write(line.getvalue().encode(errors="replace"))

    def ensure_header(self) -> None:
        if not self._has_header:
            self._write(_HEADER + b"\n")
            self._has_header = True

    def _add_missing_columns(self) -> None:
        text = self._path.read_text(encoding="utf-8-sig", errors="surrogateescape")
        rows = list(csv.reader(io.StringIO(text)))
        for row in rows:
            if _is_sweep_header(row):
                missing = [(place, name) for place, name in enumerate(COLUMNS) if name not in row]
                row[:] = COLUMNS
                continue
            for place, name in missing:
                if any(row[place:]):
                    row.insert(place, _DEFAULTS[name])
        with (
            replacing(self._path) as scratch,
            scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            csv.writer(file, lineterminator="\n").writerows(rows)

    def _write(self, content: bytes) -> None:
        with writing(self._path, CorpusError):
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


def _is_sweep_header(cells: list[str]) -> bool:
    return cells == [name for name in COLUMNS if name in cells or name not in _DEFAULTS]

"""Find out what each file or folder holds, and write one report of them."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from insitu_tune.core.atomic import check_writable, write_text
from insitu_tune.core.errors import CorpusError, InputError, describe
from insitu_tune.core.model_card import MALFORMED
from insitu_tune.reports import of_results
from insitu_tune.reports.of_corpus import corpus_sections
from insitu_tune.reports.of_log import log_sections
from insitu_tune.reports.page import Section, render
from insitu_tune.runtime.cycle_log.reader import is_cycle_log
from insitu_tune.training.corpus.logged_runs import logged_cycles
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.evaluation import assessment, validation_result
from insitu_tune.training.evaluation.validation import RUNS, made_by_validation

_RESULTS = {
    "assessment": (assessment.FORMAT, of_results.assessment_section),
    "validation": (validation_result.FORMAT, of_results.validation_section),
}
# What to take from a folder: the first of these that it has any of.
_CONTENTS = (("assessment*.json", "validation*.json"), ("*.jsonl",), ("*.csv",))


def write_report(sources: Sequence[Path], out: Path) -> None:
    """Report on cycle logs, corpora, and the results or folders of `assess` and `validate`."""
    paths = [path for source in sources for path in _files(source)]
    check_writable(out)
    if out.exists() and any(path.exists() and out.samefile(path) for path in paths):
        raise InputError(f"{out} is what the report is about; write it to another file")
    sections = [section for source in sources for section in _stopped_validation(source)]
    logs, corpora = [], []
    for path in paths:
        if not is_cycle_log(path):
            corpora.append(path)
        elif results := _results(path):
            sections.append(_section(results, path))
        else:
            logs.append(path)
    if logs:
        sections += log_sections([c for log in logs for c in logged_cycles(log)])
    if corpora:
        sections += corpus_sections(read_corpus(corpora))
    names = ", ".join(os.path.basename(os.path.abspath(source)) for source in sources)
    write_text(out, render(f"insitu-tune: {names}", sections))


def _files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    for patterns in _CONTENTS:
        by_pattern = (sorted(source.glob(each), key=lambda p: p.stem) for each in patterns)
        if found := [path for paths in by_pattern for path in paths]:
            return found
    raise InputError(f"{source} holds no assessment, validation, cycle log or corpus")


def _stopped_validation(source: Path) -> list[Section]:
    """Describe a validation that was killed: its folder has runs, but no result."""
    if source.is_dir() and not any(source.glob("validation*.json")):
        with suppress(CorpusError):  # absent, or some other file of that name
            if runs := list(filter(made_by_validation, read_corpus([source / RUNS]).runs)):
                return [of_results.stopped_validation_section(runs)]
    return []


def _results(path: Path) -> dict[str, Any] | None:
    """Read an assessment or a validation; or return None if the JSON is a cycle log's."""
    with path.open("rb") as file:
        first = file.readline()
        if b'"kind"' not in first and first.strip(b"\xef\xbb\xbf \r\n") != b"{":
            return None
        content = first + file.read()
    with suppress(RecursionError, ValueError):
        results: dict[str, Any] = json.loads(content)
        if str(results.get("kind")) in _RESULTS:
            return results
    if b'"cycle"' in first:
        return None
    raise InputError(f"{path} is not a whole assessment, validation or cycle log")


def _section(results: dict[str, Any], path: Path) -> Section:
    version, make_section = _RESULTS[results["kind"]]
    if results.get("format") != version:
        raise InputError(f"{path} has format {results.get('format')}; this release reads {version}")
    try:
        with np.errstate(over="raise"):
            return make_section(results)
    except MALFORMED as error:
        raise InputError(f"{path} is damaged ({describe(error)})") from error

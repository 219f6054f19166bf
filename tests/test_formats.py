"""Files that a release wrote must always open. Fixtures are named KIND-FORMAT[-WHAT].SUFFIX."""

import json
import re
import shutil

import numpy as np
import pytest

from insitu_tune import Settings, Tuner, Workload
from insitu_tune.advection import Block
from insitu_tune.core import model_card
from insitu_tune.hooks import AdvectionHook
from insitu_tune.reports.report import write_report
from insitu_tune.runtime import cycle_log
from insitu_tune.runtime.cycle_log import schema
from insitu_tune.runtime.cycle_log.reader import cycles_of
from insitu_tune.runtime.surrogate import lookup_table as table
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import Oracle
from insitu_tune.training.corpus import runs
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.evaluation import assessment, validation_result
from tests.support.jobs import FIXTURES
from tests.support.results import listed, read_vtk

FORMATS = {
    "cycles": schema.FORMAT,
    "corpus": runs.FORMAT,
    "model": model_card.FORMAT,
    "table": table.FORMAT,
    "assessment": assessment.FORMAT,
    "validation": validation_result.FORMAT,
}
# What the release that wrote each one predicted with it, for the two SETTINGS.
SETTINGS = Settings(60, delay_send=False), Settings(4)
SPEEDUPS = {
    "model-1-forest.onnx": [0.9575, 0.7745],
    "model-1-wide.onnx": [0.9351, 0.5484],
    "model-1.onnx": [0.9444, 0.6480],
    "table-1-wide.json": [1.0000, 1.0000],
    "table-1.json": [1.0513, 1.0000],
}


def each(*kinds):
    paths = [path for kind in kinds for path in sorted(FIXTURES.glob(f"{kind}-*"))]
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def test_every_version_of_every_format_has_a_fixture():
    present = {tuple(path.stem.split("-")[:2]) for path in FIXTURES.iterdir() if path.is_file()}
    versions = {(kind, str(n + 1)) for kind, latest in FORMATS.items() for n in range(latest)}
    assert versions <= present


@each("cycles")
def test_a_log_gives_every_whole_line_and_can_be_continued(path, tmp_path, caplog):
    whole = [json.loads(line) for line in path.read_text().splitlines() if line.endswith("}")]
    (log := tmp_path / path.name).write_bytes(path.read_bytes())
    with Tuner(None, log=log, strict=True) as tuner, tuner.cycle(Workload(1_000, 100)):
        assert not caplog.records
    assert list(cycle_log.read_cycle_log(log))[:-1] == whole
    cycles = list(cycles_of(whole))
    assert [(c.settings.batch_size, c.seconds, c.work, c.reason) for c in cycles] == [
        (r["batch_size"], r["seconds"], r["work"], r["reason"]) for r in whole
    ]


@each("corpus")
def test_a_corpus_gives_every_row(path):
    read, notes = read_corpus([path])
    seconds = [float(line.split(",")[7]) for line in path.read_text().splitlines()[1:]]
    assert ([run.seconds for run in read], notes) == (seconds, [])


@each("model", "table")
def test_a_model_or_table_predicts_as_it_did(path):
    speedups = Oracle(load_model(path)).speedups(Workload(100_000, 100, "region", "tank"), SETTINGS)
    assert speedups.tolist() == pytest.approx(SPEEDUPS[path.name], abs=1e-3)


@each("table")
def test_a_table_gives_every_entry(path):
    again = json.loads(load_model(path).to_json())
    assert again["entries"] == json.loads(path.read_text())["entries"]


@each("assessment", "validation")
def test_results_are_reported(path, tmp_path):
    write_report([path], out := tmp_path / "report.html")
    results = json.loads(path.read_text())
    names = [row["model"] for row in results.get("scores") or results["contenders"]]
    cells = re.findall(r"<tr><td>(.*?)(?: / I+)?</td>", out.read_text())
    assert cells[: max(len(names), 1)] == names


def test_a_restarted_hook_continues_a_series_that_a_release_began(tmp_path, caplog):
    """Its three results are of the speeds 0, 1 and 2, in cycles 0, 10 and 20."""
    shutil.copytree(FIXTURES / "series-1", tmp_path, dirs_exist_ok=True)
    earlier = {path: path.read_bytes() for path in tmp_path.glob("ends/*")}
    options = {"seeds": [[0.1, 0.5, 0.5]], "steps": 1, "step_size": 0.1, "model": None}
    with AdvectionHook(output=tmp_path / "ends.pvd", strict=True, **options) as hook:
        for speed in (3, 4):
            hook(Block(np.full((2, 2, 2, 3), [speed, 0.0, 0.0])), 10 * speed, speed / 4)
    series = listed(tmp_path / "ends.pvd")
    assert list(series) == [0, 0.25, 0.5, 0.75, 1]
    xs = [read_vtk(path).GetPoint(0)[0] for path in series.values()]
    assert xs == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5])
    assert {path: path.read_bytes() for path in list(series.values())[:3]} == earlier
    assert not caplog.records

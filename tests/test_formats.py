"""Files that a release wrote must always open. Fixtures are named KIND-FORMAT[-WHAT].SUFFIX."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from insitu_tune import ENGINE_KNOBS, Settings, Tuner, Workload
from insitu_tune.advection import Block, advect
from insitu_tune.advection.analysis.checkpoint import folder as checkpoint
from insitu_tune.core import model_card
from insitu_tune.files import Series, read_seeds
from insitu_tune.hooks import AdvectionHook
from insitu_tune.prediction import costs
from insitu_tune.reports.report import write_report
from insitu_tune.runtime import cycle_log
from insitu_tune.runtime.cycle_log import schema
from insitu_tune.runtime.cycle_log.reader import cycles_of
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate import lookup_table as table
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import LastCycle, Oracle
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
    "costs": costs.FORMAT,
    "checkpoint": checkpoint.FORMAT,
}
# What the release that wrote each one predicted with it, for the two SETTINGS.
SETTINGS = Settings(60, delay_send=False), Settings(4)
SPEEDUPS = {
    "model-1-forest.onnx": [0.9575, 0.7745],
    "model-1-simulated.onnx": [1.0158, 0.5962],
    "table-1-jobs.json": [1.0000, 1.0000],
    "model-1-wide.onnx": [0.9351, 0.5484],
    "model-1.onnx": [0.9444, 0.6480],
    "table-1-wide.json": [1.0000, 1.0000],
    "table-1.json": [1.0513, 1.0000],
}


def each(*kinds):
    paths = [path for kind in kinds for path in sorted(FIXTURES.glob(f"{kind}-*"))]
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def test_every_version_of_every_format_has_a_fixture():
    present = {tuple(path.stem.split("-")[:2]) for path in FIXTURES.iterdir()}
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


def test_a_hooks_log_gives_its_waiting_and_its_skipped_and_cut_off_cycles():
    cycles = list(cycles_of(cycle_log.read_cycle_log(FIXTURES / "cycles-1-hook.jsonl")))
    assert [c.settings.balance for c in cycles] == [True, True, False, False, False]
    assert [(c.skipped, c.cut_off) for c in cycles[2:]] == [(0, 0), (1, 0), (0, 1)]
    first = cycles[0]
    assert (first.busiest_rank, first.simulation_cycle, first.simulation_time) == (1, 10, 0.25)
    times = first.idle_share, first.setup_seconds, first.output_seconds
    assert_allclose(times, [0.4773, 0.1280, 0.1267], atol=1e-4)


@each("corpus")
def test_a_corpus_gives_every_row(path):
    read, notes = read_corpus([path])
    seconds = [float(row["seconds"]) for row in csv.DictReader(path.read_text().splitlines())]
    assert ([run.seconds for run in read], notes) == (seconds, [])


def test_a_corpus_gives_balance_and_waiting_and_tells_simulated_runs_apart():
    real, simulated = (
        read_corpus([FIXTURES / f"corpus-1-{name}.csv"]).runs for name in ("balance", "simulated")
    )
    assert [n for n, run in enumerate(real) if run.settings.balance] == [3, 5]
    assert real[5].settings == Settings(12, delay_send=False, launch_size=297, balance=True)
    assert real[5].measures["idle_share"] == 0.334599
    assert {run.setup.simulated for run in real} == {False}
    assert {(r.setup.simulated, r.setup.ranks, r.setup.kernel) for r in simulated} == {
        (True, 8, "cuda")
    }


@each("model", "table")
def test_a_model_or_table_predicts_as_it_did(path):
    speedups = Oracle(load_model(path)).speedups(Workload(100_000, 100, "region", "tank"), SETTINGS)
    assert speedups.tolist() == pytest.approx(SPEEDUPS[path.name], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "speedups"),
    [
        ("model-1-simulated.onnx", [1.7477, 2.0102, 0.5678, 1.3221]),
        ("table-1-jobs.json", [1.7477, 2.0102, 1, 2.0102]),  # a table has no losses, and no waiting
    ],
)
def test_balance_is_predicted_by_the_ranks_the_device_and_the_waiting(name, speedups):
    model, workload = load_model(FIXTURES / name), Workload(100_000, 100, "region")
    jobs = [(2, "cpu", None), (64, "cpu", None), (64, "cuda", None)]
    jobs.append((64, "cpu", LastCycle(Settings(), 0.1)))
    for (ranks, kernel, last), speedup in zip(jobs, speedups, strict=True):
        oracle = Oracle(model, knobs=Knobs(ENGINE_KNOBS), ranks=ranks, kernel=kernel)
        found = oracle.speedups(workload, [Settings(balance=True)], last)
        assert_allclose(found, [speedup], atol=1e-3)
        assert oracle.rests_on_simulation(workload) == (ranks == 64)


@each("costs")
def test_machine_costs_give_every_number(path):
    read, stored = costs.load_costs(path), json.loads(path.read_text())
    assert {name: getattr(read.seconds, name) for name in stored["seconds"]} == stored["seconds"]
    facts = {name: stored[name] for name in stored.keys() - {"format", "seconds"}}
    assert {name: getattr(read, name) for name in facts} == facts
    assert read.description.startswith("assumed") == path.stem.endswith("assumed")


@each("table")
def test_a_table_gives_every_entry(path):
    again = json.loads(load_model(path).to_json())
    assert again["entries"] == json.loads(path.read_text())["entries"]


@each("assessment", "validation")
def test_results_are_reported(path, tmp_path):
    write_report([path], out := tmp_path / "report.html")
    results = json.loads(path.read_text())
    rows = results.get("scores") or results["contenders"]
    names = [row["model"] + " (simulated runs)" * row.get("simulated", False) for row in rows]
    cells = re.findall(r"<tr><td[^>]*>(.*?)(?: / I+)?</td>", out.read_text())
    assert cells[: max(len(names), 1)] == names


@each("series")
def test_a_restarted_hook_continues_a_series_that_a_release_began(path, tmp_path, caplog):
    """Its three results are of the speeds 0, 1 and 2, in cycles 0, 10 and 20."""
    shutil.copytree(path, tmp_path, dirs_exist_ok=True)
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


def test_a_lost_index_is_rebuilt_from_the_stamps_of_its_data_files(tmp_path, caplog):
    shutil.copytree(FIXTURES / "series-1-stamped/ends", tmp_path / "ends")
    result = advect([Block(np.ones((2, 2, 2, 3)))], [[0.5, 0.5, 0.5]], 1, 0.1)
    Series(tmp_path / "ends.pvd", resume=True).add(result, 30, 0.75)
    assert list(listed(tmp_path / "ends.pvd")) == [0, 0.25, 0.5, 0.75]
    assert "rebuilt with 3 of its 3 data files" in caplog.text


def _square(speed, refined=False):
    """The unit square, with the flow `speed(x)` along x and the scalar T = 100 x."""
    blocks = []
    for level in range(1 + refined):
        x = np.linspace(0, 0.5**level, 3)[:, None] + np.zeros(3)
        velocity, scalars = (speed(x) + 0 * x, 0 * x), {"T": 100 * x}
        blocks.append(Block(velocity, 0, 0.5 / 2**level, level=level, scalars=scalars))
    return blocks


# Two ranks ran cycles 0 and 1 with these options, and wrote a checkpoint. The time is the cycle.
_TRACERS = {"steps": 2, "model": None, "strict": True}
PATHLINES = _TRACERS | {"compute": "pathlines", "seeds": [[0.1, 0.5], [0.6, 0.5]]}
PATHLINES |= {"record_every": 1, "sample": ["T"], "stop": ["T>70"]}
WINDOW = _TRACERS | {"compute": "ftle", "window": 2, "lattice": [3, 3]}
WINDOW |= {"region": [[0.2, 0.2], [0.6, 0.6]]}


def test_a_restarted_hook_continues_the_pathlines_of_a_checkpoint(tmp_path, caplog):
    """The speed is a tenth of the time, so a tracer has moved by a twentieth of its square."""
    shutil.copytree(FIXTURES / "checkpoint-1/hook-pathlines", tmp_path, dirs_exist_ok=True)
    with AdvectionHook(checkpoint=tmp_path, checkpoint_every=1, **PATHLINES) as hook:
        result = hook(_square(lambda x: 0.2), 2, 2.0)
    ends, paths = result.gather(), result.gather_paths()
    assert ends.status.tolist() == ["done", "stopped"]
    assert_allclose(ends.samples["T"], [30, 70], atol=1e-3)
    assert_allclose(paths.times[:3], [1, 1.5, 2])
    assert_allclose(paths.positions[:3, 0], 0.1 + paths.times[:3] ** 2 / 20)
    assert not caplog.records


def test_a_restarted_hook_ends_the_ftle_window_of_a_checkpoint(tmp_path, caplog):
    """On a refined mesh, the flow u = x / 10 has the exponent 0.1."""
    shutil.copytree(FIXTURES / "checkpoint-1/hook-ftle", tmp_path, dirs_exist_ok=True)
    with AdvectionHook(checkpoint=tmp_path, checkpoint_every=1, **WINDOW) as hook:
        grid = hook(_square(lambda x: x / 10, refined=True), 2, 2.0).gather()
    assert grid.description == "forward FTLE accumulated from time 0 to 2"
    assert_allclose(grid.exponent, np.full((3, 3, 1), 0.1), 1e-6)
    assert not caplog.records


@each("ends")
def test_end_points_with_samples_serve_as_seeds(path):
    assert_allclose(read_seeds(path), [[0.15, 0.5, 0], [0.65, 0.5, 0]])

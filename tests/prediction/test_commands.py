"""`predict` and `calibrate`, as commands and from Python, and the costs file between them."""

import json
from dataclasses import replace

import numpy as np
import pytest

from insitu_tune import InputError, Settings
from insitu_tune.prediction import Replay, calibrate, load_costs, predict
from insitu_tune.prediction import replay as replay_module
from insitu_tune.prediction.calibration_runs import Stopwatch
from insitu_tune.prediction.costs import Seconds
from tests.cli.commands import here
from tests.support.jobs import ROOT, assert_one_line_error, cli, cli_without, succeeded

WORKLOAD = "predict", "tokamak:32", "--particles", "1e6", "--steps", 200, "--step-size", 0.01
HOW = {"particles": 10**6, "steps": 200, "step_size": 0.01}
SHIPPED = json.loads((ROOT / "models/costs-cpu.json").read_text())


def test_json_has_an_object_a_rank_count_and_python_gives_the_same(tmp_path):
    flags = "--ranks", 64, "--ranks", 1, "--seeding", "region", "--json", "--plot", "a.png"
    many, one = json.loads(succeeded(here(*WORKLOAD, *flags, cwd=tmp_path)).stdout)
    assert (many["ranks"], many["balance"], many["simulated"]) == (64, True, True)
    assert many["seconds"] * 2 < many["default_seconds"] < one["default_seconds"]
    assert 0 == one["idle_share"] < many["idle_share"] < many["default_idle_share"] < 1
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    found = predict("tokamak:32", ranks=[64, 1], seeding="region", **HOW)
    assert [each.to_json() for each in found] == [many, one]


def test_given_settings_are_not_searched():
    flags = "--ranks", 8, "--batch-size", 1, "--no-delay-send", "--json"
    (row,) = json.loads(succeeded(here(*WORKLOAD, *flags)).stdout)
    assert [row[name] for name in Settings().by_name()] == [1, False, None, False]
    assert row["seconds"] > row["default_seconds"]
    (default,) = predict("tokamak:32", ranks=8, batch_size="all", **HOW)
    assert default.seconds == default.default_seconds == row["default_seconds"]


def test_the_table_says_what_is_simulated_and_what_is_assumed():
    assert "Simulated, with the costs of" in here(*WORKLOAD, "--ranks", 8).stdout
    assert "Simulated, with the assumed" in here(*WORKLOAD, "--ranks", 8, "--costs", "gpu").stdout
    assert set(load_costs("gpu").assumed) == {"lanes", *Seconds._fields}


def test_too_few_routes_get_a_note(monkeypatch):
    monkeypatch.setattr(replay_module, "_MOST_SEGMENTS", 1000)
    assert "routes were replayed for 64 ranks" in here(*WORKLOAD, "--ranks", 64).stderr


def test_a_cut_that_leaves_ranks_empty_gets_a_note():
    assert "a block to only 31 of the 37 ranks" in here(*WORKLOAD, "--ranks", 37).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--ranks", "1e5"), "at most 32,768 ranks"),
        (("--ranks", 8, "--blocks", "40x1x1"), "cannot be cut"),
        (("--ranks", 8, "--steps", "1e7"), "at most 1,000,000 steps"),
        (("--ranks", 8, "--particles", "1e13"), "particles"),
        (("--ranks", 8, "--step-size", 0), "step"),
        (("--ranks", 8, "--seeding", "line"), "seeding"),
        (("--ranks", 8, "--costs", "none.json"), "no such file"),
        (("--ranks", 8, "--plot", "none/a.txt"), "png"),
    ],
)
def test_bad_flags_are_refused_before_any_tracing(flags, words, monkeypatch, tmp_path):
    monkeypatch.delattr("insitu_tune.prediction.scaling.trace_routes")
    assert_one_line_error(here(*WORKLOAD, *flags, cwd=tmp_path), words)


def test_a_job_in_which_nothing_moves_and_a_poor_calibration_get_notes(tmp_path):
    replace(load_costs("cpu"), spread=0.4).save(tmp_path / "a.json")
    done = here(*WORKLOAD, "--ranks", 8, "--step-size", 1e6, "--costs", tmp_path / "a.json")
    assert "the unit of the step size" in done.stderr
    assert "varied by 40%" in done.stderr


def test_ranks_without_a_block_wait_throughout():
    (found,) = predict(
        "tank:32", ranks=64, blocks=(1, 1, 1), costs="gpu", settings=Settings(), **HOW
    )
    assert found.idle_share == pytest.approx(63 / 64, abs=0.03)
    assert not found.searched


def test_costs_are_checked_however_they_are_made():
    costs = load_costs("cpu")
    with pytest.raises(InputError, match="step must be"):
        replace(costs, seconds=costs.seconds._replace(step=-1.0))


def test_python_names_an_unknown_keyword():
    with pytest.raises(InputError, match="batchsize"):
        predict("tokamak:32", ranks=8, batchsize=4, **HOW)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 2}, "format 2"),
        ({"device": "tpu"}, "cpu or gpu"),
        ({"kernel": None}, "kernel"),
        ({"lanes": -1}, "lanes"),
        ({"seconds": []}, "seconds"),
        ({"seconds": {"call": 1}}, "lacks seed"),
        ({"seconds": SHIPPED["seconds"] | {"stop": 1}}, "stop"),
        *(
            ({"seconds": SHIPPED["seconds"] | {"step": bad}}, "step")
            for bad in (-1, "1", True, 1e9)
        ),
        ({"seconds": SHIPPED["seconds"] | {"step": float("nan")}}, "step"),
    ],
)
def test_a_bad_costs_file_names_the_cause(change, words, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(SHIPPED | change))
    with pytest.raises(InputError, match=rf"a\.json: .*{words}"):
        load_costs(tmp_path / "a.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_costs_survive_an_editor(encoding, tmp_path):
    load_costs("gpu").save(path := tmp_path / "a.json")
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert load_costs(path) == load_costs("gpu")


@pytest.mark.mpi
def test_calibrate_writes_costs_that_predict_reads(tmp_path):
    done = succeeded(cli("calibrate", "--out", "costs.json", ranks=2, cwd=tmp_path))
    costs = load_costs(tmp_path / "costs.json")
    assert done.stdout.count("measured on 2 ranks") == 1
    assert (costs.ranks, costs.kernel, costs.device, costs.assumed) == (2, "cpu", "cpu", {})
    assert min(costs.seconds) > 0
    assert costs.seconds != load_costs("cpu").seconds
    succeeded(here(*WORKLOAD, "--ranks", 8, "--costs", tmp_path / "costs.json"))


def test_the_fit_finds_the_costs_that_made_the_times(monkeypatch):
    """The stopwatch is replaced by a replay with known costs, so no clock is read."""
    shipped = load_costs("cpu")
    seconds = shipped.seconds._replace(step=2e-7, launch=1e-3, call=5e-3)
    true = replace(shipped, seconds=seconds)

    def replayed(_, runs, repeats=1, on_round=None):
        return np.array([[Replay(f, *r[:2], 1, true).run(r.settings).seconds for f, r in runs]])

    monkeypatch.setattr(Stopwatch, "time", replayed)
    found = calibrate()
    assert found.fit_error < 0.02
    for name in ("step", "launch", "call"):
        assert getattr(found.seconds, name) == pytest.approx(getattr(seconds, name), rel=0.1)
    assert found.seconds.message == shipped.seconds.message
    assert "apart from collectives, message" in found.description


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("calibrate", "--out", "."), "folder"),
        (("calibrate", "--out", "a.json", "--kernel", "abacus"), "abacus"),
        ((*WORKLOAD, "--ranks", 8), "one process"),
    ],
)
def test_bad_input_under_a_launcher_is_one_line(words, cause, tmp_path):
    assert_one_line_error(cli(*words, ranks=2, cwd=tmp_path), cause)


def test_calibrate_names_its_extra(tmp_path):
    done = cli_without(["scipy"], "calibrate", "--out", "a.json", "--ranks", 1, cwd=tmp_path)
    assert_one_line_error(done, "calibrate")

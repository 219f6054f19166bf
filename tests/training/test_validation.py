import re

import pytest

from insitu_tune.reports.report import write_report
from insitu_tune.training.evaluation.validation import Validation
from insitu_tune.training.timing import budgeted_runner
from insitu_tune.training.timing.runner import Measurement
from insitu_tune.training.timing.sweep import Sweep
from tests.support.corpora import NoisyRunner
from tests.support.models import peaked_model


def test_luck_in_the_grid_does_not_pass_for_an_attainable_speedup(tmp_path):
    result = Validation(NoisyRunner(), tmp_path, [str(peaked_model(tmp_path / "m.onnx"))]).run()
    assert len(result["workloads"]) == 108
    value, low, high = result["attainable"]["all_settings"]["aggregated_speedup"]
    assert 0.97 < low < value < high < 1.03
    assert result["contenders"][0]["cycles"] is None  # there is no corpus to repay


@pytest.mark.parametrize(("ranks", "paper", "most"), [(64, False, 3e6), (2, True, 1e8)])
def test_the_workloads_are_scaled_to_the_ranks_or_are_the_papers(tmp_path, ranks, paper, most):
    options = {"paper_sizes": paper, "grid": False, "repeats": 1}
    result = Validation(NoisyRunner(ranks), tmp_path, ["nn-c"], **options).run()
    assert max(workload["particles"] for workload in result["workloads"]) == most
    assert (result["thresholds"] == [5, 10, 60]) == paper


class _Slow(NoisyRunner):
    """A program, which has no estimate of its time. A run takes a second for each step."""

    clock = 0.0

    def prepare(self, workload, limit):
        self._seconds = workload.steps
        return 0.0

    def time(self, settings, limit):
        self.clock += (seconds := min(self._seconds, limit))
        return Measurement(seconds, seconds, {}, cut_off=seconds == limit)


def test_a_programs_workload_that_outlasts_the_budget_is_passed_over(tmp_path, monkeypatch):
    runner, what = _Slow(), {"particles": [10], "steps": [1, 10**4]}
    monkeypatch.setattr(budgeted_runner, "perf_counter", lambda: runner.clock)
    result = Validation(runner, tmp_path, ["nn-c"], grid=False, **what).run(budget=1_000)
    assert [workload["steps"] for workload in result["workloads"]] == [1] * 6
    progress = Sweep(tmp_path / "c.csv", runner=runner, trials=2, gaps=0, **what).run(1_000)
    assert (progress.done, progress.planned, progress.passed_over) == (12, 24, 6)
    assert runner.clock < 2_000


def test_the_report_says_that_a_validation_is_unfinished(tmp_path, monkeypatch):
    def report():
        write_report([tmp_path], tmp_path / "report.html")
        return (tmp_path / "report.html").read_text()

    runner, what = _Slow(fields="a"), {"particles": [10], "steps": [1, 10**4], "repeats": 1}
    monkeypatch.setattr(budgeted_runner, "perf_counter", lambda: runner.clock)
    Validation(runner, tmp_path, ["nn-c"], grid=False, **what).run(budget=100)
    assert "is unfinished: the figures leave out" in report()
    (tmp_path / "validation.json").unlink()  # as after a kill
    assert re.search(r"is unfinished and has no figures: .* of 2 workload", report())

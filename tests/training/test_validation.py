import json
import random

import pytest

from insitu_tune.training.corpus import Setup
from insitu_tune.training.runner import Timed
from insitu_tune.training.validation import Validation
from tests.support.jobs import cli, succeeded
from tests.support.models import peaked_model


class _Noise:
    """A runner for which all settings are equal."""

    variables = frozenset(
        {"flow_field", "seeding", "particles", "steps", "batch_size", "delay_send"}
    )

    def __init__(self, ranks=2):
        self.setups = dict.fromkeys("abc", Setup("m", ranks, "cpu"))
        self._random = random.Random(0)

    def on_leader(self, action):
        return action()

    def prepare(self, workload, limit):
        return 0.0

    def time(self, settings, limit):
        seconds = self._random.lognormvariate(0, 0.1)
        return Timed(seconds, seconds, {})


def test_luck_in_the_grid_does_not_pass_for_an_attainable_speedup(tmp_path):
    verdict = Validation(_Noise(), tmp_path, [str(peaked_model(tmp_path / "m.onnx"))]).run()
    assert len(verdict["workloads"]) == 108
    value, low, high = verdict["attainable"]["all_settings"]["aggregated_speedup"]
    assert 0.97 < low < value < high < 1.03
    assert verdict["contenders"][0]["cycles"] is None  # there is no corpus to repay


@pytest.mark.parametrize(("ranks", "paper", "most"), [(64, False, 3e6), (2, True, 1e8)])
def test_the_workloads_are_scaled_to_the_ranks_or_are_the_papers(tmp_path, ranks, paper, most):
    options = {"paper_sizes": paper, "grid": False, "repeats": 1}
    verdict = Validation(_Noise(ranks), tmp_path, ["nn-c"], **options).run()
    assert max(workload["particles"] for workload in verdict["workloads"]) == most
    assert (verdict["thresholds"] == [5, 10, 60]) == paper


@pytest.mark.mpi
def test_the_engine_is_validated_on_two_ranks(tmp_path):
    what = ["--field", "tokamak:12", "--particles", "200", "--steps", "20", "--repeats", "3"]
    done = succeeded(cli("validate", "--model", "nn-c", "wide", *what, "--out", tmp_path, ranks=2))
    assert done.stdout.startswith("2 of 2 workloads")
    assert done.stdout.count("Break-even") == 1
    verdict = json.loads((tmp_path / "validation.json").read_text())
    assert (verdict["setup"]["ranks"], len(verdict["contenders"])) == (2, 5)

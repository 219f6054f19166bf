import json
from pathlib import Path

import numpy as np
import pytest

from insitu_tune import CorpusError
from insitu_tune.training.evaluation.assessment import Assessment
from insitu_tune.training.models import classical
from insitu_tune.training.models.catalogue import KINDS, TECHNIQUES
from insitu_tune.training.models.surrogate import Scaling
from tests.support.corpora import HEADER


def _write(path, rows, more=""):
    path.write_text(f"{HEADER.strip()}{more}\n" + "".join(f"{row}\n" for row in rows))
    return [path]


@pytest.fixture
def small_forests(monkeypatch):
    forest = classical.RandomForestRegressor
    monkeypatch.setattr(classical, "RandomForestRegressor", lambda _, **more: forest(10, **more))


def _assess(command, corpus, *flags):
    printed = command("assess", corpus, "--json", "--folds", "field", "--out", "out", *flags)
    scores = {(s["model"], s["flow_field"]): s for s in json.loads(printed)}
    best = [key for key in scores if scores[key]["best"]]
    assert best == [("rf", "agnostic"), ("rf", "sensitive")]
    command("report", "out")
    assert "Best agnostic model: rf" in Path("report.html").read_text()
    return scores


def test_the_best_of_each_kind_is_named(command, corpus, small_forests):
    names = [f"--model={name}-{kind}" for kind in KINDS for name in ("linear", "rf")]
    assert [score["samples"] for score in _assess(command, corpus, *names).values()] == [432] * 4


@pytest.mark.slow
def test_all_14_are_scored_by_default(command, corpus):
    scores = _assess(command, corpus)
    assert scores.keys() == {(t, kind) for t in TECHNIQUES for kind in ("agnostic", "sensitive")}
    assert scores["nn-c", "agnostic"]["mae"] < 0.7 * scores["linear", "agnostic"]["mae"]


@pytest.mark.usefixtures("small_forests")
def test_noise_is_not_explained_and_scaling_never_sees_the_held_out_fold(tmp_path, monkeypatch):
    sizes, fit = [], Scaling.fit
    monkeypatch.setattr(Scaling, "fit", lambda rows, n: sizes.append(len(rows)) or fit(rows, n))
    speedups = np.random.default_rng(0).uniform(0.5, 1.5, 200)
    rows = [f"f,whole,{n + 1},99,7,0,{speedup},," for n, speedup in enumerate(speedups)]
    (score,) = Assessment(_write(tmp_path / "c.csv", rows), ["rf"]).run()
    assert score.unexplained_variance > 1
    assert score.r2 == pytest.approx(1 - score.unexplained_variance, abs=0.02)
    assert sizes == [180] * 10


@pytest.mark.usefixtures("small_forests")
def test_grouped_folds_keep_a_workload_or_a_field_from_the_model(tmp_path):
    own = np.random.default_rng(0).uniform(0, 0.5, 20)
    rows = [
        f"{field},whole,{n + 1},99,{batch},0,{own[n] + offset},,"
        for field, offset, numbers in (("a", 1, range(10)), ("b", 3, range(10, 20)))
        for n in numbers
        for batch in range(2, 12)
    ]
    paths = _write(tmp_path / "c.csv", rows)
    errors = [
        Assessment(paths, ["rf"], folds=f).run()[0].mae for f in ("random", "workload", "field")
    ]
    assert errors[0] < 0.01
    assert 0.1 < errors[1] < 0.5
    assert errors[2] > 1.5


def test_another_measure_can_be_the_target(tmp_path):
    rows = [f"f,whole,9,4096,{2**n},0,1.1,,,{2 ** (12 - n) - 1}" for n in range(12)]
    paths = _write(tmp_path / "c.csv", [*rows, "f,whole,9,9,2,0,1.1,,,"], ",messages")
    assessment = Assessment(paths, ["linear"], target="messages")
    assert assessment.run()[0].mae < 1e-4
    assert assessment.notes == ["1 of the runs left out: they have no messages"]
    for options, cause in [
        ({"target": "comm_seconds"}, "not in the corpus"),
        ({}, "same in every run"),
        ({"target": "messages", "folds": "field"}, "only one field"),
    ]:
        with pytest.raises(CorpusError, match=cause):
            Assessment(paths, ["linear"], **options)

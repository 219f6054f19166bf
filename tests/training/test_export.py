import hashlib
import itertools
import json
import math
import os
import sys

import onnx
import pytest

from insitu_tune import ENGINE_KNOBS, ModelError, Settings, Tuner, Workload
from insitu_tune.core.folders import shipped
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import Oracle
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.models.export import export_models
from tests.support.corpora import HEADER
from tests.support.jobs import FIXTURES, cli, run, succeeded


def _export(corpus, *names):
    return {each.card.name: each.path for each in export_models([corpus], corpus.parent, names)}


@pytest.fixture(scope="module")
def exported(corpus):
    """One network, and each classical technique."""
    return _export(corpus, "nn-c", "rf", "svm-agnostic", "linear-sensitive", "knn-sensitive")


@pytest.fixture(scope="module")
def all_exported(corpus):
    return _export(corpus, "all", "wide")


@pytest.mark.parametrize(
    "name", ["nn-c", "rf", "svm-agnostic", pytest.param("wide", marks=pytest.mark.slow)]
)
def test_a_model_learns_where_the_gain_is(request, name):
    exported = request.getfixturevalue("all_exported" if name == "wide" else "exported")
    oracle = Oracle(load_model(exported[name]))
    settings, _, speedup, _ = oracle.decide(Workload(20_000, 2_000, "region", "a"))
    assert 16 <= settings.batch_size <= 64
    assert not settings.delay_send
    assert speedup == pytest.approx(1.6, abs=0.15)
    assert oracle.decide(Workload(20_000, 2_000, "whole", "b")).settings == Settings()


def _shapes(path):
    return {tuple(each.dims) for each in onnx.load(path).graph.initializer}


@pytest.mark.slow
def test_all_is_the_papers_14_with_their_layers(all_exported):
    assert {(6, 4), (4, 1)} <= _shapes(all_exported["nn-a-agnostic"])
    assert {(6, 5), (5, 3), (3, 1)} <= _shapes(all_exported["nn-b-agnostic"])
    assert {(8, 25), (25, 1)} <= _shapes(all_exported["nn-c-sensitive"])
    assert len(all_exported) == 14 + 1


def test_the_models_are_the_papers(exported, corpus):
    from insitu_tune.training.models.network import network_a, network_b

    network, forest = (onnx.load(exported[name]) for name in ("nn-c", "rf"))
    assert {(6, 16), (16, 1)} <= _shapes(exported["nn-c"])
    assert [train.args[0](7) for train in (network_a, network_b)] == [[4], [5, 3]]
    trees = next(a for n in forest.graph.node for a in n.attribute if a.name == "nodes_treeids")
    assert len(set(trees.ints)) == 100
    assert (network.ir_version, [o.version for o in network.opset_import]) == (8, [15])
    card = load_model(exported["rf"]).card
    assert card.features.flow_fields == ("a", "b")
    assert (card.ranges.particles, card.ranges.batch_size) == ((10**3, 10**5), (2, 512))
    assert (card.machine["ranks"], card.machine["kernel"]) == ([2], ["cpu"])
    assert card.corpus_sha256 == hashlib.sha256(corpus.read_bytes()).hexdigest()


def test_a_forest_has_the_same_bytes_for_the_same_seed_only(command, exported, corpus, tmp_path):
    for seed in (0, 1):
        assert "rf.onnx: 432 samples" in command(
            "export", corpus, "--model=rf", "--out=.", f"--seed={seed}"
        )
        assert ((tmp_path / "rf.onnx").read_bytes() == exported["rf"].read_bytes()) == (seed == 0)


@pytest.mark.slow
def test_another_process_gives_the_same_bytes_for_the_same_seed(exported, corpus, tmp_path):
    assert succeeded(cli("export", corpus, "--out", tmp_path)).stderr == ""
    for name in ("nn-c", "rf"):
        assert (tmp_path / f"{name}.onnx").read_bytes() == exported[name].read_bytes()
    (other,) = export_models([corpus], tmp_path, ["nn-c"], seed=1)
    assert other.path.read_bytes() != exported["nn-c"].read_bytes()


def test_features_that_never_vary_are_fine(tmp_path):
    (path := tmp_path / "corpus.csv").write_text(HEADER + "a,whole,777,99,7,0,1.4,,\n" * 100)
    for export in export_models([path], tmp_path):
        decision = Oracle(load_model(export.path)).decide(Workload(777, 99, "whole", "a"))
        assert decision.settings == Settings(7, False)
        assert decision.predicted_speedup == pytest.approx(1.4, abs=0.05)


def test_an_export_that_differs_is_not_written(corpus, tmp_path, monkeypatch):
    from insitu_tune.training.models.classical import Classical

    predict = Classical.predict
    monkeypatch.setattr(Classical, "predict", lambda self, rows: predict(self, rows) + 2e-4)
    with pytest.raises(ModelError, match="differs from the trained model"):
        export_models([corpus], tmp_path, ["rf"])
    assert not list(tmp_path.iterdir())


_SUGGEST = """
import sys, onnxruntime
from insitu_tune.cli.main import app
flags = "--particles 5000 --steps 2000 --seeding region --flow-field a".split()
for model in sys.argv[1:]:
    app(["suggest", "--model", model, *flags], standalone_mode=False)
print(onnxruntime.__version__)
"""


@pytest.mark.parametrize(
    "which", ["exported", pytest.param("all_exported", marks=pytest.mark.slow)]
)
def test_an_onnxruntime_two_years_older_loads_them(request, which):
    if not (folder := os.environ.get("INSITU_TUNE_TEST_OLD_ONNXRUNTIME")):
        pytest.skip("INSITU_TUNE_TEST_OLD_ONNXRUNTIME does not name a folder that holds one")
    models = [*request.getfixturevalue(which).values(), "default"]
    old, new = (
        succeeded(run([sys.executable, "-c", _SUGGEST, *models], env)).stdout.splitlines()
        for env in ({"PYTHONPATH": folder}, None)
    )
    assert old.pop().startswith("1.20.")
    assert old == new[:-1]
    assert len(old) == len(models)


def test_the_shipped_model_comes_from_the_shipped_corpus():
    real, simulated = (
        (shipped("models") / n).read_bytes() for n in ("corpus.csv", "simulated.csv")
    )
    for name, content in (("nn-c", real), ("wide", real + simulated)):
        assert load_model(name).card.corpus_sha256 == hashlib.sha256(content).hexdigest()
    assert load_model(shipped("models") / "table.json").card == load_model("default").card


@pytest.mark.parametrize("brief", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_wide_chooses_a_launch_size_only_as_a_knob_and_when_sure(tmp_path, monkeypatch, brief):
    """Small launches double the speed of region seeding; with whole, it depends on the field."""
    if brief:
        monkeypatch.setattr("insitu_tune.training.models.wide._MEMBERS", 2)
        monkeypatch.setattr("insitu_tune.training.models.wide._UPDATES", 1_500)
    rows = []
    for field, seeding, power, _ in itertools.product(
        "ab", ("whole", "region"), range(3, 13), range(4)
    ):
        hill = max(1 - abs(math.log(2**power / 256)) / 3, 0)
        speedup = 0.9 + 1.1 * hill if seeding == "region" else {"a": 1.5, "b": 0.8}[field]
        rows.append(f"{field},{seeding},10000,100,all,0,{speedup},2,cpu,{2**power}\n")
    (path := tmp_path / "corpus.csv").write_text(HEADER[:-1] + ",launch_size\n" + "".join(rows))
    model = load_model(export_models([path], tmp_path, ["wide"])[0].path)
    oracle, region = Oracle(model, knobs=Knobs(ENGINE_KNOBS)), Workload(10_000, 100, "region")
    assert 128 <= (decision := oracle.decide(region)).settings.launch_size <= 512
    assert decision.predicted_speedup == pytest.approx(2, abs=0.2)
    assert oracle.decide(Workload(10_000, 100))[:3] == (Settings(), "unsure", 1.0)
    assert Oracle(model).decide(region).settings.launch_size is None
    many = Oracle(model, knobs=Knobs(ENGINE_KNOBS), ranks=64)
    scaled = many.decide(Workload(320_000, 100, "region"))  # as many particles a rank
    assert scaled._replace(caveat=None) == decision
    assert "on 2 ranks, not on 64" in scaled.caveat


def test_a_cycle_log_serves_as_a_corpus(tmp_path):
    with Tuner(None, log=(log := tmp_path / "cycles.jsonl")) as tuner:
        for cycle in range(300):  # the particles creep, and the flow gets dearer
            batch = tuner.choose(Workload(5_000 + 3 * cycle, 1_000, "region")).batch_size or 1_000
            tuner.record((1 + cycle / 300) * (0.6 + 0.033 * math.log(batch / 32) ** 2))
    runs, notes = read_corpus([log])
    assert "300 cycles give" in notes[-1]
    assert max(run.speedup for run in runs) == pytest.approx(1 / 0.6, abs=0.1)
    (export,) = export_models([log], tmp_path, ["rf"])
    settings = Oracle(load_model(export.path)).decide(Workload(5_400, 1_000, "region")).settings
    assert 10 <= settings.batch_size <= 100


def test_a_model_of_format_1_without_the_later_keys_still_chooses():
    oracle = Oracle(load_model(FIXTURES / "model-1.onnx"))
    assert oracle.decide(Workload(2_000, 2_000, "region")).settings == Settings(149, False)


def test_wide_and_its_table_learn_where_balance_pays(command, tmp_path, monkeypatch):
    monkeypatch.setattr("insitu_tune.training.models.wide._MEMBERS", 1)
    monkeypatch.setattr("insitu_tune.training.models.wide._UPDATES", 1_000)
    rows = []
    for seeding, power, balance in itertools.product(("whole", "region"), range(3, 8), (0, 1)):
        gain = {"whole": 0.9, "region": 1.8}[seeding] if balance else 1
        rows += [f"a,{seeding},10000,128,{2**power},1,{gain * power / 7},2,cpu,{balance}\n"] * 8
    (tmp_path / "corpus.csv").write_text(HEADER[:-1] + ",balance\n" + "".join(rows))
    command("export", "corpus.csv", "--out", ".", "--model", "wide")
    command("table", "wide.onnx", "--out", "table.json")

    def suggest(model, flags):
        what = f"--model {model} --particles 10000 --steps 128 --json {flags}"
        return json.loads(command("suggest", *what.split()))

    for model in ("wide.onnx", "table.json"):
        answer = suggest(model, "--seeding region --balance")
        assert answer["balance"]
        assert answer["predicted_speedup"] == pytest.approx(1.8, abs=0.2)
        assert not suggest(model, "--seeding whole --balance")["balance"]
        assert not suggest(model, "--seeding region")["balance"]

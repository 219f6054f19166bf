import hashlib
import itertools
import math
import os
import sys

import onnx
import pytest

from insitu_tune import ENGINE_KNOBS, ModelError, Settings, Tuner, Workload
from insitu_tune.core.package_data import shipped
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import Oracle
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.models.export import export_models
from tests.support.corpora import HEADER
from tests.support.jobs import FIXTURES, cli, run, succeeded


@pytest.fixture(scope="module")
def exported(corpus):
    exports = export_models([corpus], corpus.parent, ["nn-c", "rf", "all", "wide"])
    return {export.card.name: export.path for export in exports}


@pytest.mark.parametrize("name", ["nn-c", "rf", "svm-agnostic", "wide"])
def test_a_model_learns_where_the_gain_is(exported, name):
    oracle = Oracle(load_model(exported[name]))
    settings, _, speedup, _ = oracle.decide(Workload(20_000, 2_000, "region", "a"))
    assert 16 <= settings.batch_size <= 64
    assert not settings.delay_send
    assert speedup == pytest.approx(1.6, abs=0.15)
    assert oracle.decide(Workload(20_000, 2_000, "whole", "b")).settings == Settings()


def test_the_models_are_the_papers(exported, corpus):
    network, forest = (onnx.load(exported[name]) for name in ("nn-c", "rf"))
    layers = {"nn-a-agnostic": {(6, 4), (4, 1)}, "nn-b-agnostic": {(6, 5), (5, 3), (3, 1)}}
    layers |= {"nn-c": {(6, 16), (16, 1)}, "nn-c-sensitive": {(8, 25), (25, 1)}}
    for name, shapes in layers.items():
        assert shapes <= {tuple(each.dims) for each in onnx.load(exported[name]).graph.initializer}
    assert len(exported) == 2 + 14 + 1
    trees = next(a for n in forest.graph.node for a in n.attribute if a.name == "nodes_treeids")
    assert len(set(trees.ints)) == 100
    assert (network.ir_version, [o.version for o in network.opset_import]) == (8, [15])
    card = load_model(exported["rf"]).card
    assert card.features.flow_fields == ("a", "b")
    assert (card.ranges.particles, card.ranges.batch_size) == ((10**3, 10**5), (2, 512))
    assert (card.machine["ranks"], card.machine["kernel"]) == ([2], ["cpu"])
    assert card.corpus_sha256 == hashlib.sha256(corpus.read_bytes()).hexdigest()


def test_the_command_gives_the_same_bytes_for_the_same_seed(exported, corpus, tmp_path):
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
    from insitu_tune.training.models.forest import Forest

    predict = Forest.predict
    monkeypatch.setattr(Forest, "predict", lambda self, rows: predict(self, rows) + 2e-4)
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


def test_an_onnxruntime_two_years_older_loads_them(exported):
    if not (folder := os.environ.get("INSITU_TUNE_TEST_OLD_ONNXRUNTIME")):
        pytest.skip("INSITU_TUNE_TEST_OLD_ONNXRUNTIME does not name a folder that holds one")
    models = [*(exported[name] for name in exported if "agnostic" not in name), "default"]
    old, new = (
        succeeded(run([sys.executable, "-c", _SUGGEST, *models], env)).stdout.splitlines()
        for env in ({"PYTHONPATH": folder}, None)
    )
    assert old.pop().startswith("1.20.")
    assert old == new[:-1]
    assert len(old) >= len(models)


def test_the_shipped_model_comes_from_the_shipped_corpus():
    digest = hashlib.sha256((shipped("models") / "corpus.csv").read_bytes()).hexdigest()
    for source in ("nn-c", "wide", shipped("models") / "table.json"):
        assert load_model(source).card.corpus_sha256 == digest
    assert load_model(shipped("models") / "table.json").card == load_model("default").card


def test_wide_chooses_a_launch_size_only_where_it_is_a_knob_and_only_when_sure(tmp_path):
    """Small launches double the speed of region seeding; with whole, it depends on the field."""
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

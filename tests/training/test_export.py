import hashlib
import itertools
import math
import os
import sys

import onnx
import pytest

from insitu_tune import ModelError, Settings, Workload
from insitu_tune.core.shipped import shipped
from insitu_tune.runtime.model import load_model
from insitu_tune.runtime.oracle import Oracle
from insitu_tune.training.export import export_models
from tests.support.jobs import cli, run, succeeded

HEADER = "flow_field,seeding,particles,steps,batch_size,delay_send,speedup,ranks,kernel\n"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Region seeding gains most at batch 32 without delay send; whole seeding never gains."""
    rows = []
    for field, seeding, particles, steps, power, delay in itertools.product(
        "ab", ("whole", "region"), (10**3, 10**4, 10**5), (10**3, 10**4), range(1, 10), (0, 1)
    ):
        top = 1.6 - 0.3 * delay if seeding == "region" else 0.9
        speedup = top - 0.15 * abs(math.log(2**power / 32))
        rows.append(f"{field},{seeding},{particles},{steps},{2**power},{delay},{speedup},2,cpu\n")
    path = tmp_path_factory.mktemp("export") / "corpus.csv"
    path.write_text(HEADER + "".join(rows))
    return path


@pytest.fixture(scope="module")
def exported(corpus):
    return {export.card.name: export.path for export in export_models([corpus], corpus.parent)}


@pytest.mark.parametrize("name", ["nn-c", "rf"])
def test_a_model_learns_where_the_gain_is(exported, name):
    oracle = Oracle(load_model(exported[name]))
    settings, _, speedup, _ = oracle.decide(Workload(20_000, 2_000, "region", "a"))
    assert 16 <= settings.batch_size <= 64
    assert not settings.delay_send
    assert speedup == pytest.approx(1.6, abs=0.15)
    assert oracle.decide(Workload(20_000, 2_000, "whole", "b")).settings == Settings()


def test_the_models_are_the_papers(exported, corpus):
    network, forest = (onnx.load(exported[name]) for name in ("nn-c", "rf"))
    assert {(6, 16), (16, 1)} <= {tuple(tensor.dims) for tensor in network.graph.initializer}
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
    for name, path in exported.items():
        assert (tmp_path / f"{name}.onnx").read_bytes() == path.read_bytes()
    (other,) = export_models([corpus], tmp_path, ["nn-c"], seed=1)
    assert other.path.read_bytes() != exported["nn-c"].read_bytes()


def test_features_that_never_vary_are_fine(tmp_path):
    (path := tmp_path / "corpus.csv").write_text(HEADER + "a,whole,777,99,7,0,1.4,,\n" * 100)
    for export in export_models([path], tmp_path):
        decision = Oracle(load_model(export.path)).decide(Workload(777, 99, "whole", "a"))
        assert decision.settings == Settings(7, False)
        assert decision.predicted_speedup == pytest.approx(1.4, abs=0.05)


def test_an_export_that_differs_is_not_written(corpus, tmp_path, monkeypatch):
    from insitu_tune.training.forest import Forest

    predict = Forest.predict
    monkeypatch.setattr(Forest, "predict", lambda self, rows: predict(self, rows) + 2e-4)
    with pytest.raises(ModelError, match="differs from the trained model"):
        export_models([corpus], tmp_path, ["rf"])
    assert not list(tmp_path.iterdir())


def test_an_onnxruntime_two_years_older_loads_them(exported):
    if not (folder := os.environ.get("INSITU_TUNE_TEST_OLD_ONNXRUNTIME")):
        pytest.skip("INSITU_TUNE_TEST_OLD_ONNXRUNTIME does not name a folder that holds one")
    env = {"PYTHONPATH": folder}
    code = "import onnxruntime; print(onnxruntime.__version__)"
    assert run([sys.executable, "-c", code], env).stdout.startswith("1.20.")
    for model in (*exported.values(), "default"):
        flags = [
            "--particles",
            "5000",
            "--steps",
            "2000",
            "--seeding",
            "region",
            "--flow-field",
            "a",
        ]
        old, new = (succeeded(cli("suggest", "--model", model, *flags, env=e)) for e in (env, None))
        assert old.stdout == new.stdout


def test_the_shipped_model_comes_from_the_shipped_corpus():
    digest = hashlib.sha256((shipped("models") / "corpus.csv").read_bytes()).hexdigest()
    assert load_model("default").card.corpus_sha256 == digest

"""Whatever happens to a log, a table or a model, the run goes on or ends with one of our errors."""

import json
import math
import os
import random
from contextlib import suppress

import onnx
import pytest

from insitu_tune import ENGINE_KNOBS, LogError, ModelError, Tuner, Workload
from insitu_tune.cli.models import suggest
from insitu_tune.core.model_card import add_checksum
from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.runtime.cycle_log.reader import cycles_of
from insitu_tune.runtime.savings import measured_speedups, summarise
from insitu_tune.runtime.surrogate.model import load_model
from tests.runtime import damage
from tests.support.jobs import FIXTURES

pytestmark = pytest.mark.filterwarnings("error")  # numpy's would be a second message

CASES = int(os.environ.get("INSITU_TUNE_TEST_DAMAGE_CASES", "40"))
USUAL = Workload(100_000, 10, "region", "tank", imbalance=1.5)
# They say that a sound model does not suit the job, which damage may well bring about.
_CAVEATS = ("; it is not used", "is scored instead", "may not hold")


def _damaged(content, harm, path):
    for seed in range(CASES):
        path.write_bytes(harm(content, random.Random(seed)))
        yield seed


def _run(cycles, **options):
    """Return each cycle's reason."""
    reasons = []
    with Tuner(knobs=ENGINE_KNOBS, **options) as tuner:
        for _ in range(cycles):
            settings = tuner.choose(USUAL)
            reasons.append(tuner.decision.reason)
            tuner.record(0.6 if settings.batch_size else 1.0, work=1e6)
        assert tuner.summary().cycles == cycles
    return reasons


def _sealed_forest():
    model = onnx.load(FIXTURES / "model-1-forest.onnx")
    add_checksum(model.graph)
    return model.SerializeToString()


@pytest.mark.parametrize("harm", [damage.flip, damage.cut, damage.swap_lines, damage.edit_lines])
def test_a_damaged_log(harm, tmp_path, caplog):
    _run(30, model=None, log=(log := tmp_path / "cycles.jsonl"))
    for seed in _damaged(log.read_bytes(), harm, log):
        with suppress(LogError):
            list(cycles_of(read_cycle_log(log)))
        errors = []
        cycles = list(cycles_of(read_cycle_log(log, on_damage=errors.append), errors.append))
        assert all("\n" not in str(error) for error in errors), seed
        count = sum(cycle.seconds is not None for cycle in cycles)
        assert str(summarise(cycles)).startswith(f"{count} cycle"), seed
        for cycle, speedup in zip(cycles, measured_speedups(cycles), strict=True):
            assert math.isnan(speedup) or (speedup == 1 if cycle.baseline else speedup > 0), seed

        before = log.read_bytes()
        caplog.clear()
        assert "error" not in _run(6, model=None, log=log), seed
        assert len(caplog.records) <= 1, seed
        assert log.read_bytes().startswith(before), seed
        if "is left as it is" not in caplog.text:
            after = list(read_cycle_log(log, on_damage=errors.append))
            assert [record["cycle"] for record in after[-6:]] == [*range(6)], seed


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        *(("table-1.json", harm) for harm in (damage.flip, damage.cut, damage.swap_lines)),
        *((name, damage.edit_json) for name in ("table-1.json", "table-1-wide.json")),
        *(("model-1.onnx", harm) for harm in (damage.flip, damage.cut, damage.edit_metadata)),
        *(("model-1-wide.onnx", harm) for harm in (damage.flip, damage.edit_metadata)),
        ("forest", damage.flip),
    ],
)
def test_a_damaged_model_or_table(name, harm, tmp_path, caplog, capfd):
    content = _sealed_forest() if name == "forest" else (FIXTURES / name).read_bytes()
    for seed in _damaged(content, harm, path := tmp_path / name):
        caplog.clear()
        _run(5, model=path, learn=seed % 2)
        warnings = [message for message in caplog.messages if not message.endswith(_CAVEATS)]
        assert len(warnings) <= 1, seed
        assert tuple(capfd.readouterr()) == ("", ""), seed
        if warnings:
            with pytest.raises(ModelError, match=r"\A.*\Z"):
                _run(5, model=path, learn=seed % 2, strict=True)
        with suppress(ModelError):
            suggest(100_000, 10, str(path), "region", "tank", as_json=True, launch_size=True)
            answer = json.loads(capfd.readouterr().out, parse_constant=pytest.fail)
            assert (answer["batch_size"] or 1) >= 1, seed


def test_a_sealed_graph_is_checked_before_onnxruntime_sees_it(tmp_path):
    (path := tmp_path / "forest.onnx").write_bytes(_sealed_forest())
    model = onnx.load(path)
    model.doc_string = "The rest of the file may be edited."
    onnx.save(model, path)
    assert load_model(path).card.name == "rf"
    trees = next(node for node in model.graph.node if node.op_type == "TreeEnsembleRegressor")
    next(each for each in trees.attribute if each.name == "nodes_truenodeids").ints[1] ^= 2
    onnx.save(model, path)
    with pytest.raises(ModelError, match="damaged or changed"):
        load_model(path)


def test_a_table_of_scattered_counts_is_refused_without_spanning_its_grid(tmp_path):
    table = json.loads((FIXTURES / "table-1.json").read_text())
    table["entries"] = [
        table["entries"][0] | {"particles": n, "steps": n} for n in range(1, 20_000)
    ]
    (path := tmp_path / "table.json").write_text(json.dumps(table))
    with pytest.raises(ModelError, match="whole grid"):
        load_model(path)

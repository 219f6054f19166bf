import itertools
import json
import math
import shutil
import sys
from dataclasses import replace

import pytest

from insitu_tune import InputError, ModelError, Settings, Workload
from insitu_tune.core.folders import shipped
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.lookup_table import Entry, LookupTable, table_keys
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import Oracle
from insitu_tune.training.models.table_export import TableExport, make_table, plan_table
from tests.support.jobs import run, succeeded
from tests.support.models import SEEN, peaked_model

AWKWARD = 'é"*/\\n??/'

_PROGRAM = r"""
#include "table.h"
#include <stdio.h>
int main(void) {
    long long particles, steps;
    int seeding, oracle;
    char field[99];
    while (scanf("%lld %lld %d %d %98s", &particles, &steps, &seeding, &oracle, field) == 5) {
        insitu_tune_choice c = insitu_tune_lookup(particles, steps, seeding, field, oracle);
        printf("%lld %d %.17g\n", c.batch_size, c.delay_send, c.predicted_speedup);
    }
    return 0;
}
"""


def _varied_table(folder, fields, ranges=SEEN):
    """Every entry differs from its neighbours."""
    card = load_model(peaked_model(folder / "m.onnx", fields=fields, ranges=ranges)).card
    keys = table_keys(card, [100, 2_000, 10**6], [10, 90, 10**4])
    entries = [Entry(Settings(3 * n + 1, n % 2), 1 + n / 100) for n in range(len(keys))]
    return LookupTable(card, dict(zip(keys, entries, strict=True)))


def _write(table, path):
    (source := path.with_name("source.json")).write_text(table.to_json())
    TableExport(str(source), path).run()


def test_it_scores_about_25000_candidates_and_finds_the_exact_best(tmp_path):
    seen = replace(SEEN, batch_size=(2, 10**8), batch_per_step=10**8)
    model = load_model(peaked_model(tmp_path / "m.onnx", batch=77, ranges=seen))
    counts, score = [], model.score
    model.score = lambda rows: counts.append(len({row.tobytes() for row in rows})) or score(rows)
    table = make_table(model, plan_table(model, [1_000], [1_000]))
    assert 24_900 < min(counts) <= max(counts) < 25_100
    assert set(table.entries.values()) == {Entry(Settings(77, False), 1.5)}


def test_other_workloads_get_the_nearest_in_log_space(tmp_path):
    _write(table := _varied_table(tmp_path, ()), tmp_path / "table.json")
    oracle = Oracle(load_model(tmp_path / "table.json"), "I")
    for particles, steps in itertools.product(
        (1, 447, 448, 44_721, 44_722, 10**12), (29, 31, 10**6)
    ):
        nearest = min(
            (key for key in table.entries if key.seeding == "whole"),
            key=lambda key: math.hypot(math.log(particles / key[2]), math.log(steps / key[3])),
        )
        assert oracle.decide(Workload(particles, steps)).settings == table.entries[nearest].settings


def test_it_keeps_to_the_listed_values(tmp_path):
    table = make_table(load_model(peaked_model(tmp_path / "m.onnx", batch=100)))
    knobs = Knobs({"batch_size": [None, 16, 128], "delay_send": [True, False]})
    assert Oracle(table, knobs=knobs).decide(Workload(500, 1_000)).settings == Settings(128, False)


@pytest.mark.parametrize(
    ("compiler", "fields", "seedings"),
    [("cc -std=c99", ("tank", AWKWARD), SEEN.seeding), ("c++ -x c++", (), ("whole",))],
)
def test_the_c_header_answers_as_python_does(tmp_path, compiler, fields, seedings):
    if not shutil.which(compiler.split()[0]):
        pytest.skip("there is no compiler")
    table = _varied_table(tmp_path, fields, replace(SEEN, seeding=seedings))
    _write(table, tmp_path / "table.h")
    (tmp_path / "main.c").write_text(_PROGRAM)
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", "main.c", "-o", "main"]
    succeeded(run([*compiler.split(), *flags], cwd=tmp_path))
    counts = (0, 1, 447, 448, 44_721, 44_722, 2**63 - 1), (0, 5, 30, 31, 948, 949, 10**9)
    questions = list(itertools.product(*counts, (0, 1), (1, 2), ("Tank", AWKWARD, "tan", "tanks")))
    (tmp_path / "questions").write_text("".join(" ".join(map(str, q)) + "\n" for q in questions))
    answers = succeeded(run(["sh", "-c", "./main < questions"], cwd=tmp_path)).stdout.splitlines()
    for (particles, steps, seeding, variant, field), line in zip(questions, answers, strict=True):
        workload = Workload(particles, steps, ("whole", "region")[seeding], field)
        settings, _, speedup, _ = Oracle(table, "I" * variant).decide(workload)
        expected = [settings.batch_size or 0, settings.delay_send, speedup or 1]
        assert list(map(float, line.split())) == expected


_WITHOUT_ONNXRUNTIME = """
import sys
sys.modules["onnxruntime"] = None
from insitu_tune import Tuner, Workload
for source in sys.argv[1:]:
    with Tuner(source, strict=True, learn=False) as tuner:
        print(tuner.choose(Workload(10_000, 1_000, "region")), tuner.decision.predicted_speedup)
"""


def test_a_table_needs_no_onnxruntime_and_stands_in_for_the_default_model(command, tmp_path):
    model = peaked_model(tmp_path / "m.onnx", batch=77)
    printed = command("table", model, "--out", "table.json")
    assert printed == "table.json: 260 workloads, 260 of them predicted to beat the default\n"
    done = run([sys.executable, "-c", _WITHOUT_ONNXRUNTIME, tmp_path / "table.json", "default"])
    own, default = succeeded(done).stdout.splitlines(keepends=True)
    assert own == "batch size 77, delay send off 1.5\n"
    table = Oracle(load_model(shipped("models") / "table.json"), ranks=1)
    decision = table.decide(Workload(10_000, 1_000, "region"))
    assert default == f"{decision.settings} {decision.predicted_speedup}\n"


def test_a_table_is_refused_another_suffix_or_other_workloads(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.json or \.h"):
        TableExport("default", tmp_path / "table.txt")
    with pytest.raises(InputError, match="workloads are fixed"):
        TableExport(str(shipped("models") / "table.json"), tmp_path / "table.h", steps=[10])


def test_a_damaged_table_is_refused_and_a_resaved_one_is_not(tmp_path):
    path, text = tmp_path / "table.json", _varied_table(tmp_path, ()).to_json()
    values = json.loads(text)
    for content, cause in [
        (text[:-50], "not a whole"),
        ("{}", "not written by"),
        (json.dumps(values | {"format": 9}), "format 9"),
        (json.dumps(values | {"entries": values["entries"][1:]}), "whole grid"),
        (text.replace('"batch_size": 4,', '"batch_size": -4,'), "batch_size"),
    ]:
        path.write_text(content)
        with pytest.raises(ModelError, match=cause):
            load_model(path)
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(json.dumps(values, indent=2, sort_keys=True), encoding, newline="\r\n")
        assert len(load_model(path).entries) == len(values["entries"])

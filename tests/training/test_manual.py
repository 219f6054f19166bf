"""Every example of the pages on training, in a reader's order and in one folder, made small."""

import json
import re
import shlex
import shutil
import sys

import pytest

from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.models import catalogue, classical
from tests.manual.shell import run_line, stand_ins_in
from tests.support.jobs import ROOT, run, succeeded
from tests.support.pages import code_blocks, page

PAGES = "sweep-to-log.md", "recipes/own-model.md", "training.md"
WHAT = "--field tokamak:12 --particles 1000 --steps 100"
# The first pattern that a command has, and what follows the command then.
SMALLER = {
    "--command": "--particles 10 --steps 100 --trials 2",
    "sweep": f"{WHAT} --trials 6",
    "validate": f"{WHAT} --repeats 2 --no-grid",
    "assess": "--model linear",
}
SMALLER_IN_PYTHON = {'["tank"]': '["tank:8"]', "[10_000]": "[20]", "[1_000]": "[10]"}
SMALLER_IN_THE_HOOK = {"steps=1_000": "steps=100", "100_000": "1_000"}
APP = shlex.join([sys.executable, "-S", str(ROOT / "tests/support/program.py")])


def _smaller(code, sizes):
    for large, small in sizes.items():
        code = code.replace(large, small)
    return code


def _command(line, folder, env):
    line = line.replace("srun -n {ranks} ./app", APP).replace("run -n 64", "run -n 2")
    more = next((flags for pattern, flags in SMALLER.items() if pattern in line), "")
    # `--command` sets signal handlers, so it gets a process of its own.
    return run_line(f"{'env ' * ('--command' in line)}{line} {more}", folder, env)


def _python(code, folder, monkeypatch):
    if "AdvectionHook" in code:
        (folder / "simulation.py").write_text(_smaller(code, SMALLER_IN_THE_HOOK))
        return
    adds_a_model = "-> Classical" in code
    exec(_smaller(code, SMALLER_IN_PYTHON), names := dict(vars(classical)) if adds_a_model else {})
    if adds_a_model:
        name, kind = re.search(r'`"(\w+)": "classical\.(\w+)"`', page("training.md")).groups()
        monkeypatch.setattr(classical, kind, names[kind], raising=False)
        monkeypatch.setitem(catalogue._TRAINERS, name, f"classical.{kind}")


def _c(code, folder):
    include, statement = code.splitlines()
    body = f"long long particles = 1000, steps = 100; {statement} return choice.batch_size < 0;"
    (folder / "main.c").write_text(f"{include}\nint main(void) {{ {body} }}\n")
    succeeded(run(["cc", "-std=c99", "main.c", "-o", "main"]))
    succeeded(run([folder / "main"]))


@pytest.mark.slow  # it trains networks
def test_the_examples_run(tmp_path, monkeypatch):
    if not shutil.which("cc"):
        pytest.skip("there is no compiler")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("insitu_tune.training.models.wide._MEMBERS", 1)
    monkeypatch.setattr("insitu_tune.training.models.wide._UPDATES", 100)
    env, printed = stand_ins_in(tmp_path), None
    text = "".join(map(page, PAGES))
    for language, code in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                printed = _command(line, tmp_path, env)
        elif language == "python":
            _python(code, tmp_path, monkeypatch)
        elif language == "c":
            _c(code, tmp_path)
        elif language == "text":
            assert printed == code

    (shown,) = map(json.loads, code_blocks("sweep-to-log.md", "json"))
    log = list(read_cycle_log("cycles.jsonl"))
    assert [line["cycle"] for line in log] == [*range(10)] * 2  # under jsrun, and under srun
    for line in log:
        assert line.keys() >= shown.keys()
        assert (line["model"], line["ranks"]) == (shown["model"], shown["ranks"])
        assert line["predicted_speedup"] >= 1  # so the model scored the candidates
    assert load_model("models/rf.onnx").card.features.flow_fields == ("tokamak",)

    runs = read_corpus([tmp_path / "corpus.csv", tmp_path / "own.csv"]).runs
    assert {run.setup[1:3] for run in runs} == {(2, "cpu"), (64, "command")}
    result = json.loads((tmp_path / "results/validation.json").read_text())
    assert (result["setup"]["ranks"], len(result["contenders"])) == (2, 6)
    report = (tmp_path / "report.html").read_text()
    assert all(words in report for words in ("2 of 2 workloads", "Break-even", "Coverage"))
    assert "unfinished" not in report
    assert (tmp_path / "results/assessment.json").exists()
    assert load_model("models/boosting.onnx").card.name == "boosting"
    assert len(catalogue.find_models(["all"])) == 14
    workloads = json.loads((tmp_path / "tank/validation.json").read_text())["workloads"]
    assert [(w["flow_field"], w["particles"], w["steps"]) for w in workloads] == [
        ("tank", 20, 10)
    ] * 2

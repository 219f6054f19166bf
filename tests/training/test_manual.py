"""Every example in docs/training.md, in the page's order and in one folder, made small."""

import glob
import json
import re
import shlex
import shutil
import sys

import pytest

from insitu_tune.cli.main import app
from insitu_tune.cli.options import spread_lists
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.models import catalogue, classical
from tests.support.jobs import ROOT, cli, run, succeeded

PAGE = (ROOT / "docs/training.md").read_text()
WHAT = "--field tokamak:12 --particles 1000 --steps 100"
# The first pattern that a command has, and what follows the command then.
SMALLER = {
    "--command": "--particles 10 --steps 100 --trials 2",
    "models/corpus.csv": f"{WHAT} --trials 1 --launch-trials 0 --gaps 0",
    "sweep": f"{WHAT} --trials 6",
    "validate": f"{WHAT} --repeats 2 --no-grid",
    "assess": "--model linear",
}
SMALLER_IN_PYTHON = {'["tank"]': '["tank:8"]', "[10_000]": "[20]", "[1_000]": "[10]"}
APP = shlex.join([sys.executable, "-S", str(ROOT / "tests/support/program.py")])


def _command(line):
    line = line.replace("srun -n {ranks} ./app", APP).replace("--ranks 2", "--ranks 1")
    more = next((flags for pattern, flags in SMALLER.items() if pattern in line), "")
    words = shlex.split(line, comments=True) + more.split()
    words = [name for w in words for name in (sorted(glob.glob(w)) if "*" in w else [w])]
    arguments = words[words.index("insitu-tune") + 1 :]
    if words[0] == "srun" or "--command" in words:
        succeeded(cli(*arguments, ranks=2 if words[0] == "srun" else None))
    else:  # in this process, which saves start-ups and knows the added model
        assert not app(spread_lists(arguments, ["--particles", "--steps"]), standalone_mode=False)


def _python(code, monkeypatch):
    for large, small in SMALLER_IN_PYTHON.items():
        code = code.replace(large, small)
    adds_a_model = "-> Classical" in code
    exec(code, names := dict(vars(classical)) if adds_a_model else {})
    if adds_a_model:
        name, kind = re.search(r'`"(\w+)": "classical\.(\w+)"`', PAGE).groups()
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
    for language, code in re.findall(r"```(\w*)\n(.*?)```", PAGE, re.DOTALL):
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                _command(line)
        elif language == "python":
            _python(code, monkeypatch)
        else:
            _c(code, tmp_path)

    runs = read_corpus([tmp_path / "corpus.csv"]).runs
    assert {run.setup[1:3] for run in runs} == {(2, "cpu"), (64, "command")}
    result = json.loads((tmp_path / "results/validation.json").read_text())
    assert (result["setup"]["ranks"], len(result["contenders"])) == (2, 7)
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("Figure 2", "2 of 2 workloads", "Break-even", "Coverage"))
    assert "unfinished" not in page
    assert load_model("models/boosting.onnx").card.name == "boosting"
    assert len(catalogue.find_models(["all"])) == 14
    workloads = json.loads((tmp_path / "tank/validation.json").read_text())["workloads"]
    assert [(w["flow_field"], w["particles"], w["steps"]) for w in workloads] == [
        ("tank", 20, 10)
    ] * 2

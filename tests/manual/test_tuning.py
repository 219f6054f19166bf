"""The examples of the README and the pages on tuning run as they are printed."""

import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.manual.examples import logged, read_table, run_examples
from tests.manual.shell import commands, run_line, stand_ins_in
from tests.support.jobs import FIXTURES
from tests.support.pages import code_blocks


def _readme(names):
    assert [read_table(f"ends_00000{n}.csv")["id"].tolist() for n in (0, 1)] == [[*range(1000)]] * 2
    assert logged("particles", "steps") == [(1000, 1000)] * 2


def _savings(names):
    assert str(names["summary"]).startswith("2 cycles took")


def _prediction(names):
    few, many = names["few"], names["many"]
    assert many.seconds < few.seconds <= few.default_seconds


def _tuner(names):
    assert logged("particles", "work", "name") == [(1000, 100, None)] * 3 + [(5000, None, "wake")]
    waits = [(r["simulation_cycle"], r["idle_share"] > 0) for r in read_cycle_log("waiting.jsonl")]
    assert waits == [(0, True), (1, True)]


# What each page's examples promise, given the names that they leave behind.
PROMISES = {
    "../README.md": _readme,
    "savings.md": _savings,
    "prediction.md": _prediction,
    "tuner.md": _tuner,
}


@pytest.mark.parametrize("name", PROMISES)
def test_python_examples(name, folder):
    PROMISES[name](run_examples(name))


def test_the_readmes_prediction(folder):
    (line,) = [line for line in commands("../README.md") if " predict " in line]
    assert "| 4 " in run_line(line.replace("1e8", "100").replace("512", "4"), folder)


def test_the_report_from_the_shell_and_from_python(folder):
    shutil.copy(FIXTURES / "cycles-1.jsonl", "cycles.jsonl")
    run_line(*commands("report.md"), folder)
    from_the_shell = (folder / "report.html").rename("first.html").read_text()
    run_examples("report.md")
    assert "Where the time went" in from_the_shell
    assert (folder / "report.html").read_text() == from_the_shell


def test_the_command_that_calibrates_has_flags_that_exist(folder):
    """tests/prediction runs it."""
    line = commands("prediction.md")[1].partition("#")[0]
    env = stand_ins_in(folder) | {"STAND_IN_HELP": "1"}
    assert "Usage" in run_line(line, folder, env)


def test_the_predicted_table_is_what_the_command_prints(folder):
    printed = run_line(commands("prediction.md")[0], folder)
    (shown,) = code_blocks("prediction.md", "text")
    assert printed.splitlines()[:2] == shown.splitlines()[:2]
    # Of launch sizes that are nearly as fast, another processor may round its way to another.
    figures = [re.findall(r"\| ([\d.]+)", text) for text in (printed, shown)]
    assert_allclose(*np.array(figures, float), rtol=0.05)

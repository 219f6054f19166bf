"""`sweep` and `validate` with --command."""

import json
import os
import shlex
import signal
import sys
import time

import pytest

from insitu_tune import InputError, ProgramError, Settings, Workload
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.timing import open_runner
from insitu_tune.training.timing.command_runner import CommandTemplate
from insitu_tune.training.timing.plan import trial_settings
from tests.support.jobs import (
    PROGRAM,
    ROOT,
    assert_one_line_error,
    cli,
    cli_without,
    started,
    succeeded,
)
from tests.support.models import peaked_model

COMMAND = shlex.join([sys.executable, "-S", str(ROOT / "tests/support/program.py")])
COMMAND += " {field} {seeding} {particles} {steps} {batch_size} {delay_send}"
FIELD = "=a b; $(touch x) {steps} <b>"
ONE = ["--command", COMMAND, "--field", FIELD, "--particles", "10", "--steps", "100"]
SWEEP = ["sweep", *ONE, "--seeding", "region", "--trials", "4", "--out", "c.csv"]
SECOND = str(trial_settings(Workload(10, 100, "region", FIELD), 1).batch_size)


def test_placeholders_are_filled_after_the_words_are_split():
    text = "a '{field} {{x}}' -b={batch_size} {batch_size:all} {launch_size} {delay_send:on/off} {}"
    words = CommandTemplate(text).fill(Workload(5, 7, "whole", "{steps} 'q"), Settings(), {})
    assert words == ["a", "{steps} 'q {x}", "-b=7", "all", "5", "on", "{}"]
    for text, cause in [
        ("a {batch}", "unknown"),
        ("a {steps:all}", "as in {batch_size:all}, {delay_send:yes/no}, {launch_size:all}"),
        ("a {delay_send:yes}", "cannot read"),
        ("a | b", "shell"),
        ("a 'b", "split"),
        ("", "empty"),
    ]:
        with pytest.raises(InputError, match=cause):
            CommandTemplate(text)


def test_the_engines_flags_are_refused_with_a_command():
    with pytest.raises(InputError, match="--spacing is for our engine"):
        open_runner(command=COMMAND, spacing=(1, 2))


def test_the_programs_own_time_counts_and_no_mpi_is_started(tmp_path):
    succeeded(cli_without(["mpi4py", "numba"], *SWEEP, "--ranks", "64", cwd=tmp_path))
    runs = read_corpus([tmp_path / "c.csv"]).runs
    assert {run.seconds for run in runs if run.settings == Settings()} == {10.0}
    assert {(r.workload.flow_field, r.setup.ranks, *r.measures.values()) for r in runs} == {
        (FIELD, 64, 0.25)
    }
    assert os.listdir(tmp_path) == ["c.csv"]


def _assert_gone(pid_file):
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)


def test_a_program_that_hangs_is_cut_off_and_ended(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HANG_AT", SECOND)
    monkeypatch.setenv("PID_FILE", str(tmp_path / "pid"))
    assert "cut off; 4 of 4" in command(*SWEEP)
    (cut,) = (run for run in read_corpus([tmp_path / "c.csv"]).runs if run.cut_off)
    assert (cut.settings.batch_size, cut.seconds > 10) == (int(SECOND), True)
    _assert_gone(tmp_path / "pid")


def test_ending_the_sweep_ends_the_program(tmp_path):
    pid = tmp_path / "pid"
    with started(
        [*PROGRAM, *SWEEP], {"HANG_AT": "100", "PID_FILE": str(pid)}, cwd=tmp_path
    ) as sweep:
        while sweep.poll() is None and not (pid.exists() and pid.read_text()):
            time.sleep(0.01)
        sweep.send_signal(signal.SIGTERM)
        assert sweep.wait(30) == 128 + signal.SIGTERM
    _assert_gone(pid)


def test_a_run_that_fails_is_named_and_the_others_are_kept(command, tmp_path):
    done = cli(*SWEEP, cwd=tmp_path, env={"FAIL_AT": SECOND})
    assert (done.returncode, "3 of 4 trials" in done.stdout) == (1, True)
    assert "out of luck" in done.stderr.splitlines()[-1]
    assert "4 of 4 trials" in command(*SWEEP)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("absent {batch_size} {particles} {steps}", "cannot start absent"),
        ("false {batch_size} {particles} {steps}", "status 1"),
        ("true {batch_size} {steps}", "no {particles}"),
        ("echo seconds=**** {batch_size} {particles} {steps}", "cannot read the seconds"),
        ("true {steps}", "every run would be the same"),
        ("true {batch_size} {ranks}", "give --ranks"),
    ],
)
def test_a_command_that_cannot_work_is_refused(command, tmp_path, template, cause):
    with pytest.raises((InputError, ProgramError), match=rf"\A.*{cause}.*\Z"):
        command("sweep", "--command", template, "--out", "c.csv")
    assert not os.listdir(tmp_path)


def test_the_refusal_reaches_the_user_as_one_line(tmp_path):
    flags = ["--command", "false {batch_size} {particles} {steps}", "--out", "c.csv"]
    assert_one_line_error(cli("sweep", *flags, cwd=tmp_path), "status 1")


def test_validation_gives_the_figures_that_follow_from_the_times(command, tmp_path):
    """The model is right about region seeding, at 0.55 of the time, and wrong about whole."""
    model = peaked_model(tmp_path / "<i>.onnx", batch=16, gain=2)
    command("sweep", *ONE, "--trials", "10", "--gaps", "0", "--out", "c.csv")
    flags = ["validate", *ONE, "--model", model, "--corpus", "c.csv", "--repeats", 2, "--out", "v"]
    first = command(*flags)
    result = json.loads((tmp_path / "v/validation.json").read_text())
    cost = sum(run.seconds for run in read_corpus([tmp_path / "c.csv"]).runs)
    expected = {
        "mean_speedup": (1 / 0.55 + 1 / 1.05) / 2,
        "aggregated_speedup": 2 / 1.6,
        "greatest_error": 2 - 1 / 1.05,
        "acceleratable": 1,
        "really_faster": 0.5,
        "worst_slowdown": 1.05,
        "cycles": -(-cost // 2),
    }
    for contender in result["contenders"]:
        assert {key: contender[key][0] for key in expected} == pytest.approx(expected, abs=0.01)
        assert contender["shares"][0][0] == pytest.approx(0.4 / 0.45)
    assert result["corpus"]["workloads"] == 2
    assert all(f"Table {number}:" in first for number in range(1, 7))

    runs = (tmp_path / "v/runs.csv").read_text().splitlines(keepends=True)
    (tmp_path / "v/runs.csv").write_text("".join(runs[:30]))
    assert command(*flags) == first
    assert (tmp_path / "v/runs.csv").read_text().splitlines(keepends=True) == runs

    command("report", "v", "c.csv")
    page = (tmp_path / "report.html").read_text()
    assert all(
        text in page for text in ("Figure 3", "Figure 4", "Table 6", "&lt;b&gt;", "&lt;i&gt;")
    )
    assert "<b>" not in page
    assert "<i>" not in page


def test_an_empty_shard_leaves_a_file_and_another_commands_runs_do_not_count(command, tmp_path):
    flags = ["--particles", "1", "--steps", "9", "--trials", "1", "--out", tmp_path / "c.csv"]
    command("sweep", "--command", "echo {batch_size}", *flags, "--shard", "2/2")
    assert read_corpus([tmp_path / "c.csv"]).runs == []
    for printed in ("seconds=1,234.5", "seconds=2.5d0"):
        command("sweep", "--command", f"echo {printed} {{batch_size}}", *flags)
    assert {run.seconds for run in read_corpus([tmp_path / "c.csv"] * 2).runs} == {1234.5, 2.5}

"""How commands end when something goes wrong. A hang would meet the jobs' time-out."""

import os
import signal
import sys
import time

import pytest

from insitu_tune.core.atomic import write_text
from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.training.corpus.reader import read_corpus
from tests.support.faulty import FINISHED
from tests.support.jobs import PROGRAM, cli, launcher, run, started, succeeded

WHAT = "--particles 200 --steps 20"
COMMANDS = {
    "advect": f"advect tank:8 {WHAT} --step-size 0.02 --cycles 6 --log cycles.jsonl --out e.csv",
    "demo": "demo --cycles 6 --out .",
    "sweep": f"sweep --field tank:8 {WHAT} --out runs.csv",
    "validate": f"validate --field tank:8 {WHAT} --model default --no-grid --out .",
}
SUGGEST = ["suggest", *WHAT.split()]


@pytest.fixture(autouse=True)
def _ctrl_c_is_not_ignored():
    """A shell has a background job ignore it, and the commands would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def _faulty(command, fault, rank):
    program = [sys.executable, "-m", "tests.support.faulty", fault, rank]
    return [*launcher(2), *program, *COMMANDS[command].split()]


def _finished(folder):
    """Count the records in the only file, which must be whole."""
    (path,) = folder.iterdir()
    assert path.read_bytes().endswith(b"\n")
    if path.suffix == ".csv":
        return len(read_corpus([path]).runs)
    return sum(not record["failed"] for record in read_cycle_log(path))


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("command", "fault", "rank", "said"),
    [
        ("advect", "raise", 1, "error: rank 1: RuntimeError: the kernel broke"),
        pytest.param("validate", "kill", 1, None, marks=pytest.mark.slow),
        ("demo", "bug", 0, "Traceback"),
        ("sweep", "full", 0, "error: cannot write runs.csv"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job_and_loses_nothing(tmp_path, command, fault, rank, said):
    done = run(_faulty(command, fault, rank), cwd=tmp_path)
    assert done.returncode != 0
    assert said is None or done.stderr.count(said) == 1
    assert ("Traceback" in done.stderr) == (fault == "bug")
    assert _finished(tmp_path) == FINISHED


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("command", "fault", "number", "whom"),
    [
        pytest.param("sweep", "stall", signal.SIGINT, "group", marks=pytest.mark.slow),
        ("advect", "stall", signal.SIGINT, "rank"),
        pytest.param(
            "validate", "stall-in-write", signal.SIGTERM, "launcher", marks=pytest.mark.slow
        ),
    ],
)
def test_a_signal_ends_the_job_even_in_compiled_code(tmp_path, command, fault, number, whom):
    with started(_faulty(command, fault, 0), cwd=tmp_path, start_new_session=True) as job:
        while not (note := tmp_path / "stalled").is_symlink():
            assert job.poll() is None
            time.sleep(0.01)
        rank = int(os.readlink(note))
        note.unlink()
        os.kill({"launcher": job.pid, "group": -job.pid, "rank": rank}[whom], number)
        errors = job.communicate(timeout=60)[1]
    assert job.returncode != 0
    assert "Traceback" not in errors
    finished = _finished(tmp_path)
    assert finished == FINISHED if fault == "stall" else finished > FINISHED


_SIGNAL_IN_A_WRITE = """
import os, pathlib, signal
from insitu_tune.cli import signals
from insitu_tune.core.atomic import replacing
del os.O_TMPFILE
signal.signal(signal.SIGHUP, signal.SIG_IGN)  # nohup
signals.end_at_once()
with replacing(pathlib.Path("out")) as scratch:
    scratch.write_text("half")
    signal.raise_signal(signal.SIGHUP)
    print(len(os.listdir()), flush=True)
    signal.raise_signal(signal.SIGTERM)
"""


def test_a_scratch_file_that_needs_a_name_is_removed_on_a_signal(tmp_path):
    (tmp_path / "out").write_text("old")
    done = run([sys.executable, "-c", _SIGNAL_IN_A_WRITE], cwd=tmp_path)
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "2\n")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_file_is_written_where_hard_links_are_forbidden(tmp_path, monkeypatch):
    def forbidden(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "link", forbidden)
    write_text(tmp_path / "out", "whole")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


def test_ctrl_c_among_the_imports_is_quiet(tmp_path):
    (tmp_path / "numpy.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    done = cli(*SUGGEST, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, "")


@pytest.mark.mpi
def test_help_is_printed_once_for_the_job():
    assert succeeded(cli("sweep", "--help", ranks=3)).stdout.count("Usage") == 1


def test_a_closed_output_is_quiet_and_a_full_one_is_not():
    with started([*PROGRAM, *SUGGEST]) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == ("", -signal.SIGPIPE)
    done = run(["sh", "-c", 'exec "$@" >/dev/full', "sh", *PROGRAM, *SUGGEST])
    assert (done.returncode, done.stderr) == (1, "insitu-tune: error: No space left on device\n")

"""Run many commands for the price of one start, where the process itself is not under test."""

import io
import pickle
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from insitu_tune.cli import main
from tests.support.jobs import on_ranks


def here(*words, cwd="."):
    """As `jobs.cli`, in this process. The command must not start ranks of its own."""
    words = ["insitu-tune", *map(str, words)]
    with (
        chdir(cwd),
        mock.patch.object(sys, "argv", words),
        mock.patch.object(main, "signals"),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
    ):
        try:
            main.main()
        except SystemExit as end:
            return subprocess.CompletedProcess(words, end.code, out.getvalue(), err.getvalue())


def on_all(comm, *words, cwd="."):
    """As `here` on every rank. Return the status, which they must share, and all their output."""
    each = comm.allgather(here(*words, cwd=cwd))
    (status,) = {done.returncode for done in each}
    out, err = "".join(done.stdout for done in each), "".join(done.stderr for done in each)
    return subprocess.CompletedProcess(words, status, out, err)


def in_one_job(ranks, commands, cwd="."):
    """Return how each command ended."""
    if ranks == 1:
        return [here(*words, cwd=cwd) for words in commands]
    with TemporaryDirectory() as folder:
        on_ranks(ranks, _run_each, commands, cwd, path := Path(folder, "ends"))
        return pickle.loads(path.read_bytes())


def _run_each(comm, commands, cwd, path):
    ends = [on_all(comm, *words, cwd=cwd) for words in commands]
    if comm.rank == 0:
        path.write_bytes(pickle.dumps(ends))

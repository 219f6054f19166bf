"""Runs a page's shell commands, with this installation's Python and launcher."""

import os
import shlex
import sys

from tests.cli.commands import here
from tests.support.jobs import PROGRAM, ROOT, SCRIPTS, launcher, run, succeeded
from tests.support.pages import code_blocks


def commands(name):
    """Return a page's command lines, but for those that install."""
    blocks = [block for block in code_blocks(name, "sh") if "pip install" not in block]
    return "".join(blocks).replace("\\\n", "").splitlines()


def stand_ins_in(parent):
    """Return an environment with stand-ins for jsrun, flux and srun."""
    (folder := parent / "bin").mkdir()
    for name in ("jsrun", "flux", "srun"):
        words = shlex.join([sys.executable, str(ROOT / "tests/support/stand_in.py"), name])
        (folder / name).write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        (folder / name).chmod(0o755)
    path = os.pathsep.join([str(folder), str(SCRIPTS), os.environ["PATH"]])
    return {"PATH": path, "STAND_IN_MPIEXEC": shlex.join(launcher(1)[:-2])}


def run_line(line, folder, env=None):
    """Return what the line printed. A plain `insitu-tune` runs in this process, to save time."""
    if line.startswith("insitu-tune "):
        return succeeded(here(*shlex.split(line, comments=True)[1:], cwd=folder)).stdout
    for word, words in [
        (" python ", [sys.executable]),
        (" insitu-tune ", PROGRAM),
        (" mpiexec -n 2 ", launcher(2)),
    ]:
        line = f" {line}".replace(word, f" {shlex.join(words)} ")
    return succeeded(run(["sh", "-c", f"exec env {line}"], env, cwd=folder)).stdout

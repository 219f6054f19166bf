"""Run real MPI jobs and commands, each under a time-out."""

import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
TIME_OUT = 400  # a job may first have to compile several kernels, on cores that others share
SCRIPTS = Path(sysconfig.get_path("scripts"))
PROGRAM = [sys.executable, "-m", "insitu_tune"]
_COMPILING = re.compile(r"(?m)^insitu-tune: note: compiling .*\n")


def launcher(ranks):
    wheel = SCRIPTS / "mpiexec"
    default = shlex.quote(str(wheel)) if wheel.exists() else "mpiexec"
    return [*shlex.split(os.environ.get("INSITU_TUNE_TEST_MPIEXEC", default)), "-n", str(ranks)]


def system_launcher(ranks):
    """For programs that are linked with Debian's Open MPI, whatever mpi4py uses."""
    if not (path := shutil.which("mpiexec.openmpi")):
        pytest.skip("there is no mpiexec.openmpi")
    return [
        path,
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "btl",
        "self,vader",
        "-n",
        ranks,
    ]


@contextmanager
def started(command, env=None, **options):
    """Yield the process, and see that it is gone afterwards."""
    search = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        [str(word) for word in command],
        env={**os.environ, "PYTHONPATH": search, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()  # a launcher passes this on to its ranks
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def run(command, env=None, timeout=TIME_OUT, **options):
    with started(command, env, **options) as process:
        out, err = process.communicate(timeout=timeout)
    # Whichever test meets a cold cache hears of the compiling, so that is counted apart.
    err, notes = _COMPILING.subn("", err)
    done = subprocess.CompletedProcess(command, process.returncode, out, err)
    done.compile_notes = notes
    return done


def cli(*arguments, ranks=None, **options):
    """Run `insitu-tune`, under a launcher if `ranks` is given."""
    return run([*(launcher(ranks) if ranks else []), *PROGRAM, *arguments], **options)


def cli_without(modules, *arguments, **options):
    """Run `insitu-tune` as if these modules were not installed."""
    code = f"import runpy, sys; sys.modules.update(dict.fromkeys({modules!r})); "
    code += "runpy.run_module('insitu_tune', run_name='__main__')"
    return run([sys.executable, "-c", code, *arguments], **options)


def succeeded(done):
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done


def assert_one_line_error(done, *words):
    ours = [line for line in done.stderr.splitlines() if line.startswith("insitu-tune")]
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    assert len(ours) == 1, done.stderr
    assert all(word in ours[0] for word in words), ours[0]


def job_command(ranks, function, *arguments, synchronous=False):
    order = pickle.dumps((function, arguments, synchronous)).hex()
    return [*launcher(ranks), sys.executable, "-m", "mpi4py", "-m", "tests.support.rank", order]


def on_ranks(ranks, function, *arguments, synchronous=False, env=None):
    """Call `function(comm, *arguments)` on every rank of a new job, which must succeed."""
    return succeeded(run(job_command(ranks, function, *arguments, synchronous=synchronous), env))


def in_turn(comm, checks):
    """Pass this to `on_ranks` so that several checks share a job, which is slow to start."""
    for check in checks:
        check(comm)

"""`insitu-tune launch`, and the command line of each launcher for one description of a job."""

import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, NamedTuple, NoReturn

import typer

from insitu_tune.cli.options import count_option
from insitu_tune.core.errors import InputError, MissingExtraError
from insitu_tune.core.notices import note


class Resources(NamedTuple):
    ranks: int
    nodes: int | None = None
    gpus_per_rank: int = 0
    cores_per_rank: int | None = None


def launch(
    command: Annotated[list[str], typer.Argument(help="After --, a program and its arguments.")],
    ranks: Annotated[int, count_option("How many MPI ranks.", 1)],
    launcher: Annotated[
        str | None, typer.Option(help="jsrun, srun, flux or mpiexec. Default: found by itself.")
    ] = None,
    nodes: Annotated[int | None, count_option("Spread the ranks over this many nodes.", 1)] = None,
    gpus_per_rank: Annotated[int, count_option("Default: none.")] = 0,
    cores_per_rank: Annotated[
        int | None, count_option("For a rank's threads. Default: the launcher's, often one.", 1)
    ] = None,
    launcher_arg: Annotated[
        list[str] | None, typer.Option(help="One more word for the launcher; repeatable.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the line.")] = False,
) -> None:
    """Start a program's ranks with the machine's launcher."""
    job = Resources(ranks, nodes, gpus_per_rank, cores_per_rank)
    name = launcher or find_launcher()
    words = command_line(name, job, command, launcher_arg or ())
    if dry_run:
        print(shlex.join(words))
    else:
        exec_launcher(words)


def _jsrun(job: Resources, path: str | None) -> list[object]:
    """jsrun's -n counts resource sets, so each rank gets a set of its own."""
    cores = job.cores_per_rank or 1
    words: list[object] = ["-n", job.ranks, "-a", 1, "-c", cores, "-g", job.gpus_per_rank]
    if job.nodes and job.ranks % job.nodes == 0:
        words += ["-r", job.ranks // job.nodes]
    elif job.nodes:
        note(f"{job.ranks} ranks do not divide among {job.nodes} nodes, so jsrun will place them")
    words += ["-b", f"packed:{cores}", "-d", "packed"]
    return [*words, "-l", "gpu-cpu"] if job.gpus_per_rank else words


def _per_task(job: Resources) -> list[object]:
    """The flags that srun and flux share."""
    words: list[object] = ["-N", job.nodes] if job.nodes else []
    words += ["-n", job.ranks]
    if job.cores_per_rank:
        words += ["-c", job.cores_per_rank]
    return [*words, f"--gpus-per-task={job.gpus_per_rank}"] if job.gpus_per_rank else words


def _srun(job: Resources, path: str | None) -> list[object]:
    # Otherwise the other ranks wait for one that has died, until the job's time is up.
    return [*_per_task(job), "--kill-on-bad-exit=1"]


def _flux(job: Resources, path: str | None) -> list[object]:
    return ["run", *_per_task(job), *(["-o", "gpu-affinity=per-task"] if job.gpus_per_rank else [])]


def _mpiexec(job: Resources, path: str | None) -> list[object]:
    """Return mpiexec's flags. Beyond -n, each MPI has its own."""
    if job.gpus_per_rank:
        note("mpiexec assigns no GPUs: each rank sees its node's, and our kernels pick by rank")
    words: list[object] = ["-n", job.ranks]
    if not job.nodes and not job.cores_per_rank:
        return words
    each, cores = job.nodes and math.ceil(job.ranks / job.nodes), job.cores_per_rank
    version = (_version(path or "mpiexec") or "").lower()
    if any(name in version for name in ("open mpi", "openrte", "open-mpi", "spectrum")):
        mapping = f"ppr:{each}:node" if each else "slot"
        return [*words, "--map-by", f"{mapping}:PE={cores}" if cores else mapping]
    spread, binding = "-ppn", ["-bind-to", f"core:{cores}"]
    if "mpiexec version" in version or "pals" in version:
        spread, binding = "--ppn", ["--depth", str(cores), "--cpu-bind", "depth"]
    elif "intel(r) mpi" in version:  # it takes MPICH's -bind-to, and ignores it
        binding = ["-genv", "I_MPI_PIN_DOMAIN", f"{cores}:compact"]
    return [*words, *([spread, each] if each else []), *(binding if cores else [])]


LAUNCHERS: dict[str, Callable[[Resources, str | None], list[object]]] = {
    "jsrun": _jsrun,
    "srun": _srun,
    "flux": _flux,
    "mpiexec": _mpiexec,
}
# Flux comes first, since an instance of it may run inside the others' allocations.
_ALLOCATIONS = {"flux": "FLUX_URI", "jsrun": "LSB_JOBID", "srun": "SLURM_JOB_ID"}
_SALLOC_SHELL = str(0xFFFFFFFA)  # Slurm's number for that step, which holds no cores


def find_launcher() -> str:
    """Return the current allocation's launcher, or else the first that is installed and set up."""
    installed = [name for name in LAUNCHERS if _path(name)]
    for name, variable in _ALLOCATIONS.items():
        if name in installed and variable in os.environ:
            return name
    for name in sorted(installed, key="flux".__eq__):  # other programs have that name too
        if name != "srun" or _version(name) is not None:  # it fails where there is no cluster
            return name
    raise _not_found("launcher (jsrun, srun, flux or mpiexec)")


def command_line(
    launcher: str, job: Resources, program: Sequence[str], launcher_arguments: Sequence[str] = ()
) -> list[str]:
    # A particular MPI's launcher may be named, as in mpiexec.openmpi or /opt/mpi/bin/mpirun.
    kind = "mpiexec" if os.path.basename(launcher).startswith(("mpiexec", "mpirun")) else launcher
    if kind not in LAUNCHERS:
        raise InputError(f"unknown launcher {launcher!r}; the launchers are {', '.join(LAUNCHERS)}")
    if job.nodes and job.nodes > job.ranks:
        raise InputError(f"{job.ranks} ranks cannot fill {job.nodes} nodes")
    if not program or not program[0] or program[0].startswith("-"):
        raise InputError("give the program to run after --, as in: launch --ranks 2 -- ./app")
    path = _path(launcher, program[0])
    # Launchers take a colon to start another program, and some lose an empty argument.
    if {":", ""} & set(program):
        program = ["/bin/sh", "-c", f"exec {shlex.join(program)}"]
    name = launcher if path in (None, shutil.which(launcher)) else path
    return [
        str(word) for word in (name, *LAUNCHERS[kind](job, path), *launcher_arguments, *program)
    ]


def exec_launcher(words: Sequence[str]) -> NoReturn:
    """Replace this process with the launcher, so that signals and the exit status pass through."""
    if (path := shutil.which(words[0])) is None:
        raise _not_found(words[0])
    # The shell of `srun --pty` holds the job's cores. A step that srun or mpiexec starts from that
    # shell would wait for them for ever.
    if "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_STEP_ID") != _SALLOC_SHELL:
        os.environ.setdefault("SLURM_OVERLAP", "1")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(path, list(words))


def _path(name: str, program: str = "") -> str | None:
    if name != "mpiexec":
        return shutil.which(name)
    # The mpich wheel's launcher lies beside our own script, in a folder that may not be on PATH.
    # It is the one for that folder's programs, but seldom for a compiled simulation.
    ours = [sysconfig.get_path("scripts"), os.path.dirname(os.path.abspath(sys.argv[0]))]
    others = os.get_exec_path()
    is_ours = os.path.dirname(os.path.abspath(shutil.which(program) or program)) in ours
    path = os.pathsep.join(ours + others if is_ours else others + ours)
    return shutil.which("mpiexec", path=path) or shutil.which("mpirun", path=path)


def _version(name: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        asked = [name, "--version"]
        return subprocess.check_output(
            asked, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, text=True, timeout=10
        )
    return None


def _not_found(what: str) -> MissingExtraError:
    if "mpiexec" not in what:
        return MissingExtraError(f"{what} was not found on PATH")
    return MissingExtraError(
        f"no {what} was found to start the ranks: use your cluster's launcher, "
        "or on a workstation run: pip install mpich"
    )

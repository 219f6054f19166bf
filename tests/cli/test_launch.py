import json
import os
import re
import shlex
import shutil
import signal
import sys
from unittest import mock

import pytest
from mpi4py import MPI

from insitu_tune.cli.launch import Resources, command_line
from insitu_tune.core.launcher_env import launched
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.cli.commands import here
from tests.manual.shell import stand_ins_in
from tests.support.jobs import (
    PROGRAM,
    ROOT,
    SCRIPTS,
    assert_one_line_error,
    cli,
    launcher,
    run,
    started,
    succeeded,
    system_launcher,
)
from tests.support.pages import code_blocks, page

PAPER = ["--ranks", "64", "--gpus-per-rank", "1", "--cores-per-rank", "7"]
AWKWARD = ["a b", "", ":", "$HOME", "it's", "--ranks", "*", "é\n"]
ECHO = [sys.executable, "-c", "import json, sys; print(end=json.dumps(sys.argv[1:]) + chr(10))"]
ADVECT = shlex.split("advect tank:8 --particles 200 --steps 10 --step-size 1 --out a.csv --log log")


@pytest.fixture
def stand_ins(tmp_path):
    return stand_ins_in(tmp_path)


def _dry_run(environment, *words):
    with mock.patch.dict(os.environ, environment):
        return here("launch", "--dry-run", *words)


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ("jsrun", "jsrun -n 64 -a 1 -c 7 -g 1 -b packed:7 -d packed -l gpu-cpu"),
        ("jsrun --nodes 11", "jsrun -n 64 -a 1 -c 7 -g 1 -b packed:7 -d packed -l gpu-cpu"),
        (
            "flux --launcher-arg -v",
            "flux run -n 64 -c 7 --gpus-per-task=1 -o gpu-affinity=per-task -v",
        ),
    ],
)
def test_the_papers_job(flags, line):
    done = here("launch", *PAPER, "--launcher", *flags.split(), "--dry-run", "--", "./app", "a b;")
    assert succeeded(done).stdout == f"{line} ./app 'a b;'\n"


def test_the_pages_command_gives_the_lines_of_its_table():
    (command,) = code_blocks("launching.md", "sh")
    flags, program = shlex.split(command)[1:-3], command.split(" -- ")[1]
    rows = re.findall(r"^\| `(\w+)` \| `(\1 .*?)` \|", page("launching.md"), re.MULTILINE)
    assert [name for name, _ in rows] == ["jsrun", "srun", "flux"]
    for name, line in rows:
        done = here(*flags, "--launcher", name, "--dry-run", "--", *program.split())
        assert succeeded(done).stdout == f"{line} {program}"


@pytest.mark.parametrize(
    ("version", "flags"),
    [
        ("HYDRA build details:", "-ppn 3 -bind-to core:2"),
        ("mpiexec (OpenRTE) 4.1.4", "--map-by ppr:3:node:PE=2"),
        ("mpiexec (Open MPI) 5.0.5", "--map-by ppr:3:node:PE=2"),
        ("mpiexec version 1.8.0 revision 1", "--ppn 3 --depth 2 --cpu-bind depth"),
        ("Intel(R) MPI Library for Linux* OS", "-ppn 3 -genv I_MPI_PIN_DOMAIN 2:compact"),
    ],
)
def test_each_mpiexec_gets_its_own_flags(tmp_path, version, flags):
    (path := tmp_path / "mpiexec").write_text(f"#!/bin/sh\necho '{version}'\n")
    path.chmod(0o755)
    words = command_line(str(path), Resources(5, nodes=2, cores_per_rank=2), ["app"])
    assert " ".join(words[1:]) == f"-n 5 {flags} app"


PMI = "PMI_RANK=3 PMI_SIZE=4"
STEP = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4"
SHELL = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=1"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (f"{PMI} FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4 PALS_RANKID=3", ("flux", 3, 4)),
        (f"{PMI} {STEP} PALS_RANKID=3", ("srun", 3, 4)),
        (f"{STEP} PMIX_RANK=3", ("srun", 3, 4)),
        (f"{PMI} {STEP} MPI_LOCALRANKID=0", ("Hydra,", 3, 4)),
        (f"{STEP} OMPI_COMM_WORLD_RANK=7 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=7", ("Open", 7, 8)),
        ("JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_SIZE=4 PMIX_RANK=3", ("jsrun", 3, 4)),
        (f"{PMI} PALS_RANKID=3", ("PALS", 3, 4)),
        ("PALS_RANKID=3", ("PALS", 3, None)),
        ("SLURM_PROCID=0 SLURM_NTASKS=4", None),  # a batch script
        (f"{SHELL} PMI_RANK=0 PMI_SIZE=1", None),
        (f"{SHELL} PMIX_RANK=0", None),
        (f"{SHELL} {PMI} MPI_LOCALRANKID=3", ("Hydra,", 3, 4)),
    ],
)
def test_the_innermost_launcher_is_known_by_its_variables(monkeypatch, variables, expected):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(word.split("=") for word in variables.split()))
        patch.setattr(os, "isatty", lambda _: True)
        found = launched()
    assert (found and (found.launcher.split()[0], found.rank, found.size)) == expected


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["jsrun", "flux"])
@pytest.mark.parametrize("words", [AWKWARD, AWKWARD[3:]])
def test_arguments_reach_each_rank_whole(stand_ins, name, words):
    flags = ["launch", "--launcher", name, "--ranks", "2", "--gpus-per-rank", "1"]
    lines = succeeded(cli(*flags, "--", *ECHO, *words, env=stand_ins)).stdout.splitlines()
    job = {"ranks": 2, "nodes": None, "cores": 1, "gpus": 1}
    assert list(map(json.loads, lines)) == [job, words, words]
    printed = succeeded(_dry_run(stand_ins, *flags[1:], *ECHO, *words)).stdout
    assert succeeded(run(["sh", "-c", printed], stand_ins)).stdout.splitlines() == lines


def test_the_launcher_of_the_allocation_is_found(stand_ins):
    for variables, name in [
        ({"SLURM_JOB_ID": "1"}, "srun"),
        ({"SLURM_JOB_ID": "1", "FLUX_URI": "local://x"}, "flux"),
        ({"LSB_JOBID": "1"}, "jsrun"),
        ({"PATH": str(SCRIPTS)}, "mpiexec"),
    ]:
        done = _dry_run(stand_ins | variables, "--ranks", "2", "app")
        assert succeeded(done).stdout.split()[0].endswith(name)


_START_TWO = """
import sys
from insitu_tune.cli import job

shown = "import os; os.write(1, b'%d ' % len(os.sched_getaffinity(0)))"
job.command_line = lambda *_: [*sys.argv[1:], sys.executable, "-c", shown]
job.join(2)
"""


@pytest.mark.mpi
def test_open_mpi_does_not_bind_the_ranks_that_we_start():
    done = succeeded(run([sys.executable, "-c", _START_TWO, *system_launcher(2)]))
    assert done.stdout.split() == [str(len(os.sched_getaffinity(0)))] * 2


def test_exit_status_and_signals_pass_through():
    start = [*PROGRAM, "launch", "--launcher", launcher(1)[0], "--ranks", "1", "--nodes", "1", "--"]
    assert run([*start, "sh", "-c", "exit 7"]).returncode == 7
    script = "trap 'echo told; exit 3' TERM; echo ready; while :; do sleep 0.1; done"
    with started([*start, "sh", "-c", script]) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGTERM)
        assert "told" in process.communicate(timeout=30)[0]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--launcher aprun --ranks 2 app", "unknown launcher"),
        ("--launcher jsrun --ranks 2 app", "jsrun was not found"),
        ("--ranks 2 --nodes 3 app", "cannot fill"),
        ("--ranks 0 app", "--ranks"),
        ("--ranks 2", "Missing argument"),
    ],
)
def test_bad_input(flags, cause):
    run = cli if "jsrun" in flags else here  # a jsrun that is found would replace the process
    assert_one_line_error(run("launch", *flags.split()), cause)


@pytest.mark.parametrize(
    ("script", "nodes", "gpus"),
    [("summit.lsf", 16, 1), ("frontier.sbatch", 8, 1), ("perlmutter.sbatch", 16, 0)],
)
def test_the_batch_scripts_ask_for_64_ranks_and_use_flags_that_exist(
    stand_ins, script, nodes, gpus
):
    env = stand_ins | {"STAND_IN_HELP": "1", "SLURM_ARRAY_TASK_ID": "2"}
    asked, usage = succeeded(run(["bash", ROOT / "examples/batch" / script], env)).stdout.split(
        "\n", 1
    )
    assert json.loads(asked).items() >= {"ranks": 64, "nodes": nodes, "gpus": gpus}.items()
    assert "Usage" in usage


def test_a_world_of_one_under_a_launcher_is_refused(tmp_path):
    with mock.patch.dict(os.environ, PMI_RANK="0", PMI_SIZE="3", MPI_LOCALRANKID="0"):
        done = here(*ADVECT, cwd=tmp_path)
    assert_one_line_error(done, "started 3", "world of one", f"loaded {MPI.get_vendor()[0]}")
    assert not os.listdir(tmp_path)


@pytest.mark.slow
def test_the_launcher_of_another_mpi_is_named_once_and_nothing_runs(tmp_path):
    system_launcher(3)  # skips without Open MPI
    done = cli(*ADVECT, ranks=3, env={"MPI4PY_LIBMPI": "libmpi.so.40"}, cwd=tmp_path)
    assert_one_line_error(done, "MPICH's mpiexec, started 3", "world of one", "loaded Open MPI")
    assert not os.listdir(tmp_path)


def _beside_slurm(tmp_path, *command):
    if not (shutil.which("slurmctld") and shutil.which("ip") and os.geteuid() == 0):
        pytest.skip("it needs slurmctld, slurmd, srun and ip, and root for a network namespace")
    (state := tmp_path / "slurm").mkdir()
    apart = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "bash"]
    return run([*apart, ROOT / "tests/support/slurm.sh", state, *command], cwd=tmp_path)


@pytest.mark.slow
def test_ranks_start_from_the_shell_of_an_interactive_step(tmp_path):
    shell = shlex.split("srun -n 1 -c 4 --mpi=pmi2 --pty")
    on_terminal = "import os, pty, sys; os.dup2(os.pipe()[0], 0); pty.spawn(sys.argv[1:])"
    command = [sys.executable, "-c", on_terminal, *shell, *PROGRAM, *ADVECT, "--ranks", "2"]
    done = _beside_slurm(tmp_path, *command)
    assert (tmp_path / "a.csv").exists(), done.stdout
    assert [record["ranks"] for record in read_cycle_log(tmp_path / "log")] == [2]


@pytest.mark.slow
def test_under_a_real_slurm(tmp_path):
    start = shlex.join(
        [*PROGRAM, "launch", "--ranks", "2", "--nodes", "1", "--cores-per-rank", "2"]
    )
    script = f"""
        {start} --launcher-arg=--mpi=pmi2 -- {shlex.join([*PROGRAM, *ADVECT])} > /dev/null
        {start} -- {shlex.join([*ECHO, *AWKWARD])}
        {start} -- sh -c 'exit 7' 2> /dev/null; echo $?
        {start} --launcher-arg=--mpi=none -- {shlex.join([*PROGRAM, *ADVECT])}
    """
    done = _beside_slurm(tmp_path, "sh", "-c", script)
    assert list(map(json.loads, done.stdout.splitlines())) == [AWKWARD, AWKWARD, 7], done.stderr
    assert [record["ranks"] for record in read_cycle_log(tmp_path / "log")] == [2]
    assert_one_line_error(done, "srun started 2", "world of one", "--mpi=pmi2")

"""The C interface, built as a user would and run on real ranks of the system's MPI."""

import os
import shlex
import shutil
import sys

import numpy as np
import pytest

from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.jobs import ROOT, SCRIPTS, cli, run, succeeded, system_launcher
from tests.support.pages import code_blocks

SYSTEM = {"PATH": "/usr/local/bin:/usr/bin:/bin"}  # not the mpich wheel, which has no Fortran


def _build(source, folder, *prefixes):
    path = f"-DCMAKE_PREFIX_PATH={';'.join(map(str, prefixes))}"
    succeeded(run(["cmake", "-S", source, "-B", folder, path], SYSTEM))
    succeeded(run(["cmake", "--build", folder], SYSTEM, timeout=240))
    return folder


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    if missing := [
        n
        for n in ("cmake", "mpicc", "mpifort", "gfortran")
        if not shutil.which(n, path=SYSTEM["PATH"])
    ]:
        pytest.skip(f"the system has no {missing[0]}")
    folder = tmp_path_factory.mktemp("with space")
    warnings = "--cmake-arg=-DCMAKE_C_FLAGS=-Wall -Wextra -Werror"
    (command,) = code_blocks("hosts.md", "sh")
    words = [folder if word == "DIR" else word for word in shlex.split(command, comments=True)]
    done = cli(*words[1:], warnings, env=SYSTEM)
    assert succeeded(done).stdout == f"{folder}\n"
    return folder


@pytest.fixture(scope="module")
def programs(installed, tmp_path_factory):
    return _build(ROOT / "tests/adaptors/programs", tmp_path_factory.mktemp("build"), installed)


@pytest.fixture
def in_c(programs, tmp_path):
    def in_c(*arguments, **env):
        return succeeded(
            run([*system_launcher(2), programs / "in_c", *arguments], env, cwd=tmp_path)
        )

    return in_c


def test_c_learns_and_resumes_and_leaves_the_process_as_it_was(in_c, tmp_path):
    done = in_c("learns", "default")
    summary, resumed = done.stdout.splitlines()
    assert ("Tuning saved" in summary, resumed, done.stderr) == (True, "100 4", "")
    first = next(read_cycle_log(tmp_path / "cycles.jsonl"))
    expected = {"ranks": 2, "flow_field": "é", "name": "lines", "work": 20, "model": "default"}
    assert first.items() >= expected.items()
    assert first["seconds"] >= 1  # rank 1's


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"INSITU_TUNE_LIBPYTHON": "/absent.so"}, "cannot be loaded"),
        ({"PYTHONHOME": "/absent"}, "cannot start"),
        ({"INSITU_TUNE_PYTHON": os.path.realpath(sys.executable), "PYTHONPATH": ""}, "No module"),
    ],
)
def test_without_python_every_rank_gets_the_baseline(in_c, env, cause):
    done = in_c("learns", **env)
    assert done.stdout.splitlines()[-1] == "0 1"
    warnings = [
        line for line in done.stderr.splitlines() if line.startswith("insitu-tune: warning")
    ]
    assert [cause in line for line in warnings] == [True] * 2  # once for each of its two tuners
    lines = in_c("strict", **env).stdout.splitlines()
    assert [(line[0], cause in line) for line in lines] == [("4", True)] * 2


def test_a_broken_model_or_log_warns_or_is_every_ranks_status(in_c):
    done = in_c("learns", "absent.onnx")
    assert (done.stdout.splitlines()[-1], done.stderr.count("absent.onnx")) == ("100 4", 2)
    for model, status, cause in (("absent.onnx", "2", "absent.onnx"), ("default", "3", "No space")):
        lines = in_c("strict", model).stdout.splitlines()
        assert [(line[0], cause in line) for line in lines] == [(status, True)] * 2


@pytest.mark.parametrize("culprit", [0, 1])
def test_a_rank_that_gives_up_waits_for_no_one(in_c, tmp_path, culprit):
    in_c("abandons", culprit)
    assert [record["failed"] for record in read_cycle_log(tmp_path / "cycles.jsonl")] == [True] * 2


def _fails_in_every_position(job, folder, ranks, collectors, leavers):
    succeeded(run([*job, "take_turns"], cwd=folder))
    records = list(read_cycle_log(folder / "cycles.jsonl"))
    assert [(r["failed"], r["work"]) for r in records[::2]] == [
        (True, None if rank in collectors else ranks - 1) for rank in range(ranks)
    ]
    assert [
        (r["seconds"], r["work"], r["idle_share"], r["busiest_rank"]) for r in records[1::2]
    ] == [(4, sum(range(1, ranks, 2)), pytest.approx(1 / ranks / 4), rank) for rank in range(ranks)]
    for culprit in leavers:
        (own := folder / str(culprit)).mkdir()
        succeeded(run([*job, "abandons", culprit], cwd=own))
        assert [record["failed"] for record in read_cycle_log(own / "cycles.jsonl")] == [True] * 2


def test_a_rank_inside_the_tree_strands_no_one(programs, tmp_path):
    _fails_in_every_position([*system_launcher(19), programs / "in_c"], tmp_path, 19, {0, 16}, [16])


@pytest.mark.slow
@pytest.mark.usefixtures("installed")  # for its skip
@pytest.mark.parametrize("mpi", ["MPICH", "Open MPI"])
def test_a_deep_tree_strands_no_one(tmp_path, mpi):
    """With a radix of 2, rank 7 reports to 6, 6 to 4, and 4 to 0."""
    compiler, start = shutil.which("mpicc", path=SYSTEM["PATH"]), system_launcher(8)
    if mpi == "MPICH":
        compiler, start = SCRIPTS / "mpicc", [SCRIPTS / "mpiexec", "-n", 8]
        if not compiler.exists():
            pytest.skip("the mpich wheel is not installed")
    flags = f"--cmake-arg=-DMPI_C_COMPILER={compiler}", "--cmake-arg=-DCMAKE_C_FLAGS=-DRADIX=2"
    succeeded(cli("adaptor", "build", "c", "--install", tmp_path, *flags, env=SYSTEM))
    source, program = ROOT / "tests/adaptors/programs/in_c.c", tmp_path / "in_c"
    library = f"-Wl,-rpath,{tmp_path}/lib", tmp_path / "lib/libinsitu_tune.so", "-lm"
    succeeded(run([compiler, source, f"-I{tmp_path}/include", "-o", program, *library], SYSTEM))
    _fails_in_every_position([*start, program], tmp_path, 8, {0, 2, 4, 6}, range(8))


def test_a_rank_without_memory_leaves_no_one_waiting(in_c, tmp_path):
    in_c("starves")
    records = list(read_cycle_log(tmp_path / "cycles.jsonl"))
    assert [record["failed"] for record in records] == [True, False] * 2
    assert [record["work"] for record in records[1::2]] == [20, 20]


_ON_ANOTHER_MPI = """
import ctypes, sys
mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
mpi.MPI_Init(None, None)
library, tuner = ctypes.CDLL(sys.argv[2]), ctypes.c_void_p(1)
library.insitu_tune_message.restype = ctypes.c_char_p
for create in (library.insitu_tune_create, library.insitu_tune_create_f):
    print(create(1, None, ctypes.byref(tuner)), tuner.value, library.insitu_tune_message())
mpi.MPI_Finalize()
"""


@pytest.mark.slow
def test_a_program_on_another_mpi_is_refused(installed, tmp_path):
    if not (mpich := SCRIPTS.parent / "lib/libmpi.so.12").exists():
        pytest.skip("the mpich wheel is not installed")
    compiler = f"--cmake-arg=-DMPI_C_COMPILER={SCRIPTS / 'mpicc'}"
    succeeded(cli("adaptor", "build", "c", "--install", tmp_path, compiler, env=SYSTEM))
    for start, mpi, name, built in (
        ([], mpich, "MPICH", installed),
        (system_launcher(1), "libmpi.so.40", "Open MPI", tmp_path),
    ):
        host = [sys.executable, "-c", _ON_ANOTHER_MPI, mpi, built / "lib/libinsitu_tune.so"]
        lines = succeeded(run([*start, *host])).stdout.splitlines()
        assert [line.startswith(f"5 None b'the program runs on {name}") for line in lines] == [1, 1]


@pytest.mark.slow
def test_the_pages_programs(installed, tmp_path):
    files = {"cmake": "CMakeLists.txt", "c": "simulation.c", "fortran": "simulation.f90"}
    for language, name in files.items():
        (tmp_path / name).write_text(*code_blocks("hosts.md", language))
    built = _build(tmp_path, tmp_path / "build", installed)
    for program in ("in_c", "in_fortran"):
        succeeded(run([*system_launcher(2), built / program], cwd=tmp_path))
    records = list(read_cycle_log(tmp_path / "cycles.jsonl"))
    assert [(record["ranks"], record["failed"]) for record in records] == [(2, False)] * 20
    assert all(0 <= record["idle_share"] <= 1 for record in records)


def test_waiting_is_logged_as_from_python(in_c, tmp_path):
    assert in_c("waits").stderr.count("idle time is not a number") == 1
    records = read_cycle_log(tmp_path / "cycles.jsonl")
    assert [(r["idle_share"], r["busiest_rank"], r["failed"]) for r in records] == [
        (0.25, 1, False),
        (0.125, 0, False),
        (None, None, False),
        (0.5, 1, False),
        (None, None, True),
    ]


def test_misuse_gives_a_status(in_c):
    assert in_c("misused").stderr == ""


_HOST = """
import ctypes, logging, sys
logging.basicConfig(level=logging.INFO)
assert ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL).hosted() == 0
print("alive", "insitu_tune" in sys.modules)
"""


def test_a_live_interpreter_is_used_and_left_running(programs, tmp_path):
    host = [sys.executable, "-c", _HOST, programs / "libhosted.so"]
    done = succeeded(run([*system_launcher(2), *host], cwd=tmp_path))
    assert all(text in done.stdout for text in ("100 4", "True", "False"))
    assert "INFO:insitu_tune:cycle 59" in done.stderr


def test_fortran(programs, tmp_path):
    done = succeeded(run([*system_launcher(2), programs / "in_fortran"], cwd=tmp_path))
    assert "Tuning saved" in done.stdout
    records = list(read_cycle_log(tmp_path / "cycles.jsonl"))
    assert {
        (r["name"], r["seeding"], r["work"], r["seconds"] * r["extra"]["threads"]) for r in records
    } == {("lines", "region", 10, 2)}
    assert {(r["idle_share"], r["busiest_rank"]) for r in records} == {(0.25, 1)}
    assert sum(record["extra"] == {"threads": 4} for record in records) > 40


@pytest.fixture(scope="module")
def viskores_example(installed, tmp_path_factory):
    if not (prefix := os.environ.get("INSITU_TUNE_TEST_VISKORES")):
        pytest.skip("INSITU_TUNE_TEST_VISKORES does not name the folder that Viskores is in")
    folder = tmp_path_factory.mktemp("viskores")
    return _build(ROOT / "examples/viskores_mpi", folder, installed, prefix) / "tuned_viskores"


def _mean_end(y):
    """The seeds turn by two radians, or until they leave the box."""
    seeds = 0.1 + 0.7 * np.arange(200) / 200 + 1j * y
    paths = seeds[:, None] * np.exp(1j * np.linspace(0, 2, 20_001))
    outside = np.maximum(abs(paths.real), abs(paths.imag)) > 1
    outside[:, -1] = True
    return paths.real[np.arange(200), outside.argmax(axis=1)].mean()


@pytest.mark.slow
@pytest.mark.parametrize("y", [None, 0.8, 1, 2], ids=["none", "some", "all", "outside"])
def test_the_viskores_example_however_many_particles_leave(viskores_example, tmp_path, y):
    command = [*system_launcher(2), viskores_example, *[y] * bool(y)]
    lines = succeeded(run(command, cwd=tmp_path)).stdout.splitlines()[:20]
    choices, answers = zip(*(line.split(": mean x ") for line in lines), strict=True)
    assert len(set(choices)) > 2 or y
    (answer,) = set(answers)
    assert float(answer) == pytest.approx(_mean_end(y or 0), abs=2e-3 if y else 1e-4)
    assert len(list(read_cycle_log(tmp_path / "cycles.jsonl"))) == 20

"""The hook from C and Fortran, on real ranks: the same bits as Python's, and the same errors."""

import os
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from mpi4py import MPI

from insitu_tune.advection import Block, Ftle
from insitu_tune.hooks import AdvectionHook
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.building import build
from tests.support.jobs import run, succeeded, system_launcher
from tests.support.pages import code_blocks

CYCLES = 0, 1, 2, 3, 4, 5, 6, 4, 5, 9
DUE = [0, 4, 4, 9]
COMMON = 'every = 4\nlog = "cycles.jsonl"\nstep_size = 0.03125\n'
ENDS = COMMON + "steps = 60\nparticles = 200\n"
LINES = COMMON + 'steps = 60\ncompute = "streamlines"\nsample = ["u", "speed"]\n'
TRACERS = COMMON + 'compute = "pathlines"\n'
FTLE = COMMON + 'steps = 8\ncompute = "ftle"\nlattice = [9, 5, 4]\n'
SEEDS = [[2.5, 0.75, 0.5], [0.25, 0.5, 0.75], [99, 0, 0], [1.5, 0.75, 0.5], [0.375, 0.5, 0.75]]
SEEDS, IDS = [*SEEDS, [99, 0, 0]], [30, 20, 10, 29, 19, 9]


def in_python(options, layout, folder, cycles=CYCLES):
    """Return what the programs should print: from one block, on one rank."""
    (folder / "python.toml").write_text(options)
    shift, printed = 0.5 * ("cells" in layout), []
    x, y, z = np.meshgrid(*(np.arange(shift, n - shift) / 8 for n in (33, 13, 9)), indexing="ij")
    own = {"comm": MPI.COMM_SELF, "log": None, "set_seeds": True}
    with AdvectionHook(folder / "python.toml", **own) as hook:
        if "seeds" in layout:
            hook.set_seeds(SEEDS, IDS)
        if "steps" in layout:
            hook.set_steps(7, -0.0625)
        for cycle in cycles:
            velocity = np.stack([(0.75 - y) * 4, (x - 2) * z, 0 * x + (cycle - 4) / 64], axis=-1)
            block = Block(velocity.astype("f4" if "single" in layout else "f8"), shift / 8, 1 / 8)
            block = replace(block, scalars={"u": block.velocity[..., 0]})
            if isinstance(result := hook(block, cycle, cycle / 8), Ftle):
                printed.append(("ftle", cycle, result.gather().exponent.T))
            elif result:
                ends = result.gather()
                printed.append(("ids", cycle, np.c_[ends.ids, ends.steps, ends.status_codes]))
                printed.append(("ends", cycle, ends.positions))
                if result.paths is not None:
                    printed.append(("paths", cycle, result.paths.positions))
                for label, part in (("samples", ends), ("along", result.paths)) * bool(
                    ends.samples
                ):
                    printed.append((label, cycle, np.array([*part.samples.values()])))
    return printed


@pytest.fixture
def job(programs, tmp_path):
    def job(options, *words, program="hook_in_c"):
        if options:
            (tmp_path / "hook.toml").write_text(options)
        done = succeeded(run([*system_launcher(2), programs / program, *words], cwd=tmp_path))
        return done.stdout.splitlines()

    return job


def assert_same_bits(lines, expected):
    *rows, summary = (line.split() for line in lines)
    assert summary[0] == "summary"
    assert [(name, int(cycle)) for name, cycle, *_ in rows] == [each[:2] for each in expected]
    assert any(np.isfinite(values).any() for *_, values in expected)
    for row, (*_, values) in zip(rows, expected, strict=True):
        np.testing.assert_array_equal(np.array(row[2:], float), values.ravel())


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        (ENDS, "packed"),
        (ENDS, "single,interleaved,ghosts,coords"),
        (LINES, "cells,ghosts,seeds,steps"),
        (TRACERS, "cells,coords,seeds"),
        (FTLE, "interleaved"),
    ],
    ids=["ends", "strided", "streamlines", "tracers", "ftle"],
)
def test_c_gives_pythons_bits(job, options, layout, tmp_path):
    assert_same_bits(job(options, layout), in_python(options, layout, tmp_path))
    if options != TRACERS:
        records = list(read_cycle_log(tmp_path / "cycles.jsonl"))
        assert [(r["simulation_cycle"], r["ranks"]) for r in records] == [(n, 2) for n in DUE]


@pytest.mark.parametrize(
    ("options", "layout"), [(LINES, "seeds,steps"), (FTLE, "single,cells")], ids=["lines", "ftle"]
)
def test_fortran_gives_pythons_bits(job, options, layout, tmp_path):
    lines = job(options, *["cells"] * ("cells" in layout), program="hook_in_fortran")
    assert_same_bits(lines, in_python(options, layout, tmp_path))


def test_c_goes_on_from_a_checkpoint_that_fortran_asked_for(job, tmp_path):
    options = TRACERS + 'record_every = 2\nwindow = 8\ncheckpoint = "saved"\n'
    job(options, "saves", program="hook_in_fortran")
    lines = job(options, "restarts")
    assert sorted(os.listdir(tmp_path / "saved")) == ["tracers-000004", "tracers-000009"]
    never_stopped = in_python(options.replace("saved", "none"), "seeds", tmp_path, (0, 4, 9))
    assert_same_bits(lines, never_stopped)


def test_a_rank_may_say_cycle_0_throughout(job, tmp_path):
    assert_same_bits(job(ENDS, "packed", "silent"), in_python(ENDS, "packed", tmp_path))


def assert_one_error_on_both(lines, call, status, cause):
    first, second = (line for line in lines if line.startswith("error"))
    assert first == second
    assert first.startswith(f"error {call} {status} ")
    assert cause in first


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("null", "rank 1: cannot take block 1: its velocity[2] is null"),
        ("unmapped", "cannot read"),
        ("stride", "strides [1, 0, 1000]"),
        ("zeroed", "insitu_tune_default_block"),
        ("blocks", "they are null"),
        ("cycle", "cycle"),
    ],
)
def test_a_bad_call_on_one_rank_is_every_ranks_error_and_the_run_goes_on(job, fault, cause):
    lines = job(ENDS, "packed", fault)
    assert_one_error_on_both(lines, "execute", 1, cause)
    assert [int(line.split()[1]) for line in lines if line.startswith("ends")] == DUE[1:]


@pytest.mark.parametrize(
    ("program", "in_plane", "causes"),
    [
        ("hook_in_c", 0, ["rank 1: cannot take block 0: its connectivity is null", "777"]),
        ("hook_in_fortran", 1, ["rank 1: cannot", "must be contiguous", "shape [64, 1, 1]"]),
    ],
)
def test_every_kind_of_mesh_gives_the_exact_flow_or_one_error(job, program, in_plane, causes):
    lines, time = job(COMMON + "steps = 60", "meshes", program=program), 60 / 32
    x, y = 2 - np.cos(time), 0.75 - np.sin(time) / 4  # beyond the cut at x = 2
    ends = np.array([line.split()[2:] for line in lines if line.startswith("ends")], float)
    exact = [[x, y, 0.5 + time / 16]] * 3 + [[x, y, 0]] * in_plane
    np.testing.assert_allclose(ends, exact, atol=1e-7)
    errors = Counter(line for line in lines if line.startswith("error execute 1 "))
    assert list(errors.values()) == [2] * len(causes)
    for error, cause in zip(errors, causes, strict=True):
        assert cause in error


def test_bad_seeds_on_one_rank_and_none_at_all(job):
    assert_one_error_on_both(job(LINES, "seeds", "seeds"), "seeds", 1, "positions is null")
    assert sum("the hook has no seeds" in line for line in job(LINES, "packed")) == 2 * len(DUE)


@pytest.mark.parametrize(
    ("options", "words", "status", "cause"),
    [
        (None, (), 1, "hook.toml"),
        (ENDS + "stpes = 3", (), 1, "stpes"),
        (ENDS, ("place",), 1, "rank 1: the place"),
        (ENDS, ("INSITU_TUNE_LIBPYTHON", "/absent.so"), 4, "rank 1: Python cannot be loaded"),
        (ENDS, ("PYTHONHOME", "/absent"), 4, "rank 1: Python cannot start"),
        (ENDS, ("INSITU_TUNE_PYTHON", os.path.realpath(sys.executable)), 4, "No module"),
        (ENDS, ("MPI4PY_MPIABI", "mpich"), 4, "another MPI than the program"),
    ],
    ids=["no file", "typo", "null", "no library", "no start", "no package", "wrong MPI"],
)
def test_a_hook_that_cannot_start_on_one_rank_starts_on_none(job, options, words, status, cause):
    assert_one_error_on_both(job(options, "packed", *words), "create", status, cause)


# Each runs the page's unstructured block as one cell, in a flow of 0.25 along x.
_ONE_TETRAHEDRON = """
int main(int argc, char **argv)
{
    const double xyz[4][3] = {{0}, {4}, {0, 4}, {0, 0, 4}}, seed[3] = {0.5, 0.5, 0.5};
    const double velocity[4][3] = {{0.25}, {0.25}, {0.25}, {0.25}};
    const int32_t corners[1][4] = {{0, 1, 2, 3}};
    const insitu_tune_block block = tetrahedra(4, xyz, velocity, 1, corners);
    insitu_tune_hook *hook;
    MPI_Init(&argc, &argv);
    insitu_tune_hook_create(MPI_COMM_WORLD, "insitu-tune.toml", &hook);
    insitu_tune_hook_set_seeds(hook, seed, NULL, 1);
    insitu_tune_hook_execute(hook, &block, 1, 0, 0);
    printf("%.2f", insitu_tune_hook_result(hook)->positions[0]);
    insitu_tune_hook_close(&hook);
    return MPI_Finalize();
}
"""
_ONE_HEXAHEDRON = """
use iso_c_binding
use mpi
use insitu_tune
integer, parameter :: points = 8, cells = 1
type(insitu_tune_hook) :: hook
type(insitu_tune_block) :: block
type(insitu_tune_result) :: found
integer :: status
{}
xyz = reshape([0,0,0, 1,0,0, 1,1,0, 0,1,0, 0,0,1, 1,0,1, 1,1,1, 0,1,1], shape(xyz))
corners(:, 1) = [1, 2, 3, 4, 5, 6, 7, 8]
u = 0.25; v = 0; w = 0
call MPI_Init(status)
call insitu_tune_hook_create(MPI_COMM_WORLD, "insitu-tune.toml", hook, status)
call insitu_tune_hook_set_seeds(hook, reshape([0.5d0, 0.5d0, 0.5d0], [3, 1]), status)
call insitu_tune_hook_execute(hook, block, 0, 0d0, status)
found = insitu_tune_hook_result(hook)
print "(f4.2)", found%positions(1, 1)
call insitu_tune_hook_close(hook, status)
call MPI_Finalize(status)
end
"""


@pytest.mark.slow
def test_the_pages_programs(installed, tmp_path):
    whole, tetrahedra = code_blocks("c-and-fortran.md", "c")
    files = {
        "CMakeLists.txt": code_blocks("hosts.md", "cmake")[0]
        + "add_executable(cell cell.c)\ntarget_link_libraries(cell InsituTune::C MPI::MPI_C)",
        "simulation.c": whole,
        "cell.c": whole.split("int main")[0] + tetrahedra + _ONE_TETRAHEDRON,
        "simulation.f90": _ONE_HEXAHEDRON.format(*code_blocks("c-and-fortran.md", "fortran")),
        "insitu-tune.toml": code_blocks("c-and-fortran.md", "toml")[0],
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    built = build(tmp_path, tmp_path / "build", installed)

    def printed(ranks, program):
        return succeeded(run([*system_launcher(ranks), built / program], cwd=tmp_path)).stdout

    assert sorted(printed(2, "in_c").splitlines()) == ["x = 0.75"] * 2 + ["x = 1.75"] * 2
    assert [printed(1, program).strip() for program in ("cell", "in_fortran")] == ["0.75"] * 2

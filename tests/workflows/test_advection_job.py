"""`run_advection` and `run_ftle`, and the commands that call them."""

import os
from pathlib import Path
from time import perf_counter
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal

from insitu_tune import InputError, InsituTuneError, Settings
from insitu_tune.advection import Seeds, advect
from insitu_tune.files import load_field, write_result
from insitu_tune.files.output.results import check_spared
from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.workflows import advection_job, run_advection, run_ftle
from insitu_tune.workflows.time_schedule import TimeSchedule
from tests.cli.commands import on_all
from tests.support.flows import assert_same
from tests.support.jobs import on_ranks, succeeded
from tests.support.results import listed, read_vtk, values

SEEDS = [[0.3, 0.5, 0.5], [0.7, 0.4, 0.5]]
TANK = {"steps": 5, "step_size": 0.01}


def _both(comm, words, run, field, **keywords):
    """Run a command and the call that means the same, and compare their files and logs."""
    out = Path(words.split("--out ")[1].split()[0])
    done = succeeded(on_all(comm, *words.split(), "--log", f"{out}.log"))
    ours = Path("python", out)
    result = run(field, out=ours, log=f"{ours}.log", comm=comm, **keywords)
    comm.Barrier()
    files = [out] if out.suffix != ".pvd" else listed(out).values()
    for path in [*files, *out.with_suffix("").glob("*_?.vtp")]:
        assert path.read_bytes() == (ours.parent / path).read_bytes()
    keys = "name", "particles", "steps", "seeding", "flow_field", "imbalance", "work", "ranks"
    logs = [[[r[key] for key in keys] for r in read_cycle_log(f"{p}.log")] for p in (out, ours)]
    assert logs[0] == logs[1]
    return done.stdout, result, logs[0]


def _streamlines_and_their_plot(comm):
    words = "advect tokamak:16 --particles 20 --seeding region --steps 30 --step-size 0.02"
    words += " --direction both --record-every 10 --out a.pvtp --plot a.png"
    keywords = {"particles": 20, "seeding": "region", "steps": 30, "step_size": 0.02}
    keywords |= {"direction": "both", "record_every": 10, "plot": "b.png"}
    said, result, log = _both(comm, words, run_advection, "tokamak:16", **keywords)
    assert said.endswith("20 particles, 20 done, and backward 20 done, 140 points of paths\n")
    assert [row[:5] for row in log] == [["streamlines", 20, 30, "region", "tokamak"]]
    assert read_vtk("a.pvtp").GetNumberOfLines() == 20
    assert result.counters.steps == 1200
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert Path("a.png").read_bytes() == Path("b.png").read_bytes()


def _pathlines_through_a_files_time_steps_are_tuned_and_animated(comm):
    words = "advect flow.pvd --time all --seeds seeds.txt --step-size 0.03 --record-every 1"
    keywords = {"time": "all", "seeds": "seeds.txt", "step_size": 0.03, "record_every": 1}
    _, result, log = _both(comm, f"{words} --out p.pvd", run_advection, "flow.pvd", **keywords)
    assert [row[:3] for row in log] == [["pathlines", 1, 17], ["pathlines", 1, 34]]
    series = listed(Path("p.pvd"))
    assert list(series) == pytest.approx([1.5, 2.5])
    data = read_vtk([*series.values()][-1])
    times = values(data.GetPointData(), "time")
    xs = [data.GetPoint(n)[0] for n in range(52)]
    assert_allclose(xs, 1 + 0.01 * np.exp((times**2 - 1) / 2), atol=1e-6)
    if paths := result.gather_paths():
        assert paths.positions[:, 0].tolist() == xs


def _ftle_of_one_file_or_through_several(comm):
    flags = "--steps 40 --step-size 0.02 --lattice 5x3x2 --low 0.9,0,0 --high 1.1,1,1 --cycles 2"
    keywords = {"steps": 40, "step_size": 0.02, "lattice": (5, 3, 2), "cycles": 2}
    keywords |= {"low": np.array([0.9, 0, 0]), "high": (1.1, 1, 1)}
    for field, until, exponent, words in [
        ("1.vti", [], 1.5, "of a frozen field"),
        ("0.vti", ["1.vti", "2.vti"], 1.625, "accumulated"),
    ]:
        later, out = " ".join(["--until", *until] if until else []), f"f{len(until)}.vti"
        command = f"ftle {field} {later} {flags} --out {out}"
        said, result, log = _both(comm, command, run_ftle, Path(field), until=until, **keywords)
        assert words in said
        assert [(*row[:2], row[3]) for row in log] == [("ftle", 30, "region")] * (4 if until else 2)
        assert_allclose(values(read_vtk(out).GetPointData(), "ftle"), [exponent] * 30, atol=1e-6)
        if grid := result.gather():
            assert_allclose(grid.exponent, np.full((5, 3, 2), exponent), atol=1e-6)


def _seeds_of_any_kind_and_a_file_that_only_rank_0_names(comm):
    expected = advect(load_field("tank:8", comm=comm).domain, SEEDS, **TANK).gather()
    own = Seeds.local(SEEDS[comm.rank :: comm.size])
    for seeds in (SEEDS, None if comm.rank else SEEDS, own):
        cycles, out = [], None if comm.rank else "ends.npz"
        keywords = {"seeds": seeds, "out": out, "on_cycle": cycles.append, "batch_size": 2}
        assert_same(run_advection("tank:8", comm=comm, **keywords, **TANK).gather(), expected)
        ((number, workload, settings, _, steps),) = cycles
        assert (number, settings, steps) == (0, Settings(batch_size=2), 10)
        if expected is not None:
            assert workload.particles == 2
            assert_array_equal(np.load("ends.npz")["positions"], expected.positions)


def _bad_input_on_one_rank_raises_on_all(comm):
    for wrong in ({"step_size": 0}, {"steps": -1}, {"seeding": "all"}, {"launch_size": "few"}):
        keywords = TANK | (wrong if comm.rank == comm.size - 1 else {})
        with pytest.raises(InputError, match=next(iter(wrong)).replace("p_", "p ")):
            run_advection("tank:8", particles=2, comm=comm, **keywords)
    for wrong, cause in (
        ({"batchsize": 8}, "did you mean batch_size"),
        ({"until": "tank:8", "interval": -1}, "interval must be a positive|the same on every rank"),
        ({"on_cycle": lambda cycle: 1 / cycle.number}, "ZeroDivisionError"),
    ):
        keywords = TANK | (wrong if comm.rank == 0 else {})
        with pytest.raises(InsituTuneError, match=cause):
            run_advection("tank:8", particles=2, comm=comm, cycles=2, **keywords)


CASES = [
    _streamlines_and_their_plot,
    _pathlines_through_a_files_time_steps_are_tuned_and_animated,
    _ftle_of_one_file_or_through_several,
    _seeds_of_any_kind_and_a_file_that_only_rank_0_names,
    _bad_input_on_one_rank_raises_on_all,
]


@pytest.mark.parametrize("case", CASES)
def test_on_one_rank(case, levels, capsys):
    case(MPI.COMM_WORLD)
    assert capsys.readouterr().out == ""


def _every_case(comm):
    for case in CASES:
        case(comm)


@pytest.mark.mpi
def test_on_two_ranks(levels):
    assert on_ranks(2, _every_case).stdout == ""


def test_a_launcher_that_mpi_ignores_is_refused(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    for run in (run_advection, run_ftle):
        with pytest.raises(InputError, match="srun started 4 processes"):
            run("tank:8", **TANK)


def test_a_series_can_be_written_again_in_the_same_process(tmp_path, caplog):
    for steps in (1, 2):
        run_advection("tank:8", seeds=SEEDS, steps=steps, step_size=0.01, out=tmp_path / "a.pvd")
    (path,) = listed(tmp_path / "a.pvd").values()
    assert values(read_vtk(path).GetPointData(), "steps").tolist() == [2, 2]
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("run", "keywords", "cause"),
    [
        (run_advection, {"particles": 1, "seeds": SEEDS}, "either --particles"),
        (run_advection, {"particles": 1, "cycles": 0}, "cycles must be"),
        (run_advection, {"particles": 1, "interval": 1}, "an interval needs later files"),
        (run_advection, {"particles": 1, "until": "tank:8", "steps": 0}, "steps must be.* 1 or"),
        (run_advection, {"particles": 1, "out": "log"}, "the log must be a different file"),
        (run_advection, {"particles": 1, "kernel": "viskores:abacus"}, "viskores|abacus"),
        (run_advection, {"particles": 1, "kernel": "viskores", "until": "tank:8"}, "one time"),
        (run_ftle, {"direction": "both"}, "either forward or backward"),
        (run_advection, {"particles": 1, "colour": "red"}, "run_advection has no option 'colour'"),
        (run_advection, {"particles": 1, "step_size": "short"}, "the step size must be"),
        (run_advection, {"particles": 1, "out": 3}, "out must be a path, not 3"),
        (run_advection, {"particles": 1, "until": 3}, "a field must be a path, not 3"),
        (run_advection, {"particles": 1, "learn": "false"}, "learn must be true or false"),
        (run_advection, {"particles": 1, "on_cycle": 3}, "on_cycle must be a function"),
        (run_advection, {"particles": 1, "time": (1, 2, 3)}, "time must be an index"),
        (run_advection, {"particles": 1, "blocks": "2x2"}, "a count of blocks must be"),
        (run_ftle, {"record_every": 1}, "FTLE records no paths"),
        (run_ftle, {"steps": 0}, "at least one step"),
        (run_ftle, {"lattice": (1, 1, 1)}, "two points or more"),
    ],
)
def test_a_refusal_comes_before_the_log_is_touched(run, keywords, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InsituTuneError, match=cause):
        run("tank:8", log="log", **TANK | keywords)
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("output", "source"),
    [("s.csv", "./s.csv"), ("flow.pvd", "flow/flow_000000.vti"), ("data.pvti", "run.pvd")],
)
def test_no_output_takes_the_place_of_an_input(output, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run.pvd").write_text('<VTKFile><DataSet file="data/data_0.vti"/></VTKFile>')
    with pytest.raises(InputError, match="could overwrite"):
        check_spared(Path(output), [Path(source)])
    check_spared(Path("other.pvd"), [Path(source)])


@pytest.mark.parametrize(
    ("field", "options", "times"),
    [
        ("tank:8", {"steps": 2}, [None, None]),
        ("flow.pvd", {"steps": 2, "time": 1}, [1.5, 1.5]),
        ("flow.pvd", {"time": "all"}, [1.5, 2.5, 1.5, 2.5]),
    ],
)
def test_the_log_has_the_fields_time_and_all_of_the_runs(levels, field, options, times):
    spans = {}

    def timed(name, function):
        def call(*arguments, **keywords):
            started = perf_counter()
            returned = function(*arguments, **keywords)
            spans[name] = perf_counter() - started
            return returned

        return call

    with (
        mock.patch.object(advection_job, "TimeSchedule", timed("load", TimeSchedule)),
        mock.patch("insitu_tune.files.write_result", timed("write", write_result)),
    ):
        run = timed("run", run_advection)
        run(field, seeds=SEEDS, step_size=0.1, cycles=2, log="log", out="a.csv", **options)
    records = list(read_cycle_log("log"))
    assert [record["simulation_time"] for record in records] == pytest.approx(times)
    assert {(r["simulation_cycle"], r["busiest_rank"]) for r in records} == {(None, 0)}
    assert records[0]["setup_seconds"] > spans["load"]
    assert records[-1]["output_seconds"] > spans["write"]
    parts = "setup_seconds", "seconds", "output_seconds"
    assert sum(record[part] for record in records for part in parts) < spans["run"]

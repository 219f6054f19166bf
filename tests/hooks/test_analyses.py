"""Streamlines, pathlines and FTLE through the hook."""

import itertools
import sys

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose

from insitu_tune import InputError, Tuner
from insitu_tune.advection import Block, Result
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.hooks import AdvectionHook
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.flows import along_x, sampled, share
from tests.support.jobs import launcher, on_ranks, run
from tests.support.results import listed, read_vtk, values

SEED = [[0.1, 0.5, 0.5]]


def _drift(speed):
    return sampled(lambda x, y, z: (speed, 0, 0))


def _tracers_on_a_mesh_that_is_cut_anew(comm, folder):
    Result.gather = None  # nothing may be gathered
    options = {"seeds": SEED, "step_size": 0.03, "log": folder / "log", "model": None}
    with AdvectionHook(compute="pathlines", every=2, output=folder / "t.pvtp", **options) as hook:
        for cycle in range(9):
            time = cycle**2 / 40
            result = hook(share(_drift(time).cut((2 + cycle // 4, 1, 1), 0), comm), cycle, time)
            assert (result is None) == (cycle % 2 or not cycle)
            for position in result.local.positions if result else ():
                assert position[0] == pytest.approx(0.1 + time**2 / 2)
    assert len(result.local) == (comm.rank == 0)  # x = 1.38 is in the third of four blocks


@pytest.mark.mpi
def test_tracers_live_on_where_they_are_and_are_tuned(tmp_path):
    on_ranks(2, _tracers_on_a_mesh_that_is_cut_anew, tmp_path)
    records = list(read_cycle_log(tmp_path / "log"))
    assert [(r["name"], r["steps"]) for r in records] == [("pathlines", n) for n in (4, 10, 17, 24)]
    assert read_vtk(tmp_path / "t_000008.pvtp").GetPoint(0) == pytest.approx((1.38, 0.5, 0.5))


def test_a_window_of_pathlines_is_written_whole_and_a_restart_keeps_the_series(tmp_path):
    options = {"compute": "pathlines", "seeds": SEED, "steps": 2, "record_every": 1, "window": 2}
    for cycles in (range(7), range(4, 9)):
        with AdvectionHook(output=tmp_path / "a & b.pvd", **options) as hook:
            results = [hook(_drift(1).block(), cycle, cycle / 4) for cycle in cycles]
    assert [bool(result) for result in results] == [False, False, True, False, True]
    assert_allclose(results[-1].paths.times, np.linspace(1.5, 2, 5))
    series = listed(tmp_path / "a & b.pvd")
    assert list(series) == [0.5, 1.0, 1.5, 2.0]
    assert read_vtk(series[2.0]).GetPoint(4) == pytest.approx((0.6, 0.5, 0.5))


def _xs(calls, **options):
    """Where a tracer is after each call, which is a cycle, a time and the grid's left face."""
    values = sampled(along_x).velocity
    with AdvectionHook(compute="pathlines", seeds=SEED, model=None, **options) as hook:
        made = [hook(Block(values, (left, 0, 0), 0.1), cycle, time) for cycle, time, left in calls]
    return [result and round(result.local.positions[0, 0], 9) for result in made]


def test_without_a_time_the_steps_say_how_far_apart_cycles_are():
    assert _xs([(None, None, 0)] * 3, steps=2, step_size=0.1) == [None, 0.3, 0.5]
    with pytest.raises(InputError, match="does not know the time between cycles"):
        _xs([(None, None, 0)] * 2, steps=2)


@pytest.mark.parametrize(
    ("calls", "xs", "warning"),
    [
        ([(0, 0, 0), (0, 0, 0), (1, 0.1, 0), (2, 0.2, 0)], [None, None, None, 0.3], ""),
        ([(1, 1, 0), (2, 1.5, 0), (3, 1.2, 0), (4, 1.3, 0)], [None, 0.6, None, 0.2], "went back"),
        ([(1, 1, 0), (2, 1.5, -0.5), (3, 1.7, -0.5)], [None, None, 0.3], "grid changed"),
        ([(0, 0, 0), (1, 0, -8e-5), (2, 1, -16e-5), (3, 2, -16e-5)], [None] * 3 + [1.1], "grid"),
        ([(0, None, 0), (1, 0.1, 0), (2, 0.2, 0)], [None, None, 0.2], "time appeared"),
        ([(0, 0, 0), (1, 1, 0), (2, 1, 0), (3, 1, 0)], [None, 1.1, None, None], "stays at 1"),
        ([(0, 0, 0), (1, 5, 0)], [None, 1.6], "every tracer has left"),
        ([(0, 0, 0)], [None], "before the first result, due in cycle 1"),
    ],
)
def test_time_is_never_invented_and_trouble_is_told(calls, xs, warning, caplog):
    assert _xs(calls, steps=10, step_size=0.5) == xs
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("jobs", "shown"),
    [
        ([[(None, 0), (None, 1), (None, 2)], [(None, 2), (None, 3)]], {0: 0, 1: 1, 2: 3, 3: 4}),
        ([[(0, 0), (1, 1)], [(0, 2), (1, 3)]], {0: 0, 1: 1, 2: 2, 3: 3}),  # it counts anew
        ([[(0, 0), (5, 0)], [(9, 0)]], {0: 0, 5: 1, 9: 2}),  # it has no time
        ([[(0, 0), (1, 0), (2, 0.5), (3, 0.5)]], {0: 0, 0.5: 3}),  # it repeats a time
    ],
)
def test_a_series_goes_on_by_time(tmp_path, jobs, shown):
    """`shown` has, for each time, the number of the call whose result is there."""
    calls, path = itertools.count(), tmp_path / "a.pvd"
    for job in jobs:
        with AdvectionHook(seeds=SEED, steps=1, step_size=0.1, output=path, model=None) as hook:
            for cycle, time in job:
                hook(_drift(next(calls)).block(), cycle, time)
    found = {time: round(10 * read_vtk(f).GetPoint(0)[0]) - 1 for time, f in listed(path).items()}
    assert found == shown


def test_the_simulations_own_series_is_left_alone(tmp_path):
    (path := tmp_path / "a.pvd").write_text('<VTKFile><DataSet file="u_1.vti"/></VTKFile>')
    with pytest.raises(InputError, match="not ours"):
        AdvectionHook(seeds=SEED, steps=1, step_size=0.1, output=path)


_INTERRUPTED = """
import signal
from mpi4py import MPI
from insitu_tune.hooks import AdvectionHook
with AdvectionHook(particles=1, steps=1, step_size=1, model=None) as hook:
    if MPI.COMM_WORLD.rank:
        signal.default_int_handler(signal.SIGINT, None)
    hook(None)
"""


@pytest.mark.mpi
def test_ctrl_c_on_one_rank_ends_a_plain_python_job():
    done = run([*launcher(2), sys.executable, "-c", _INTERRUPTED], timeout=60)
    assert done.returncode
    assert "KeyboardInterrupt" in done.stderr
    assert "KeyboardInterrupt" in done.stderr


def test_memory_that_runs_short_in_mid_run_does_not_end_it(monkeypatch, caplog):
    block, rooms = Block(np.zeros((100, 100, 100, 3))), iter([10**9, 10**9, 10**6, 10**9, 10**9])
    monkeypatch.setattr("insitu_tune.core.memory._node_rooms", lambda: [next(rooms)])
    with AdvectionHook(compute="pathlines", seeds=SEED, steps=1, model=None) as hook:
        assert [bool(hook(block, time=n)) for n in range(5)] == [False, True, False, False, True]
    assert ["tracers start again" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("window", "exponents"), [(None, [0, 0.1, 0.2, 0.3, 0.4]), (2, [0.1, 0.3])]
)
def test_ftle_of_each_frozen_field_or_over_a_window(tmp_path, window, exponents):
    options = {"lattice": (4, 3, 2), "region": [[0.9, 0, 0], [1.1, 1, 1]], "window": window}
    options |= {"output": tmp_path / "f.npz", "steps": 10, "step_size": 0.1}
    with AdvectionHook(compute="ftle", **options) as hook:
        grids = (sampled(lambda x, y, z, n=n: (n / 10 * (x - 1), 0, 0)) for n in range(5))
        made = filter(None, [hook(grid.block()) for grid in grids])
    assert_allclose([each.local.exponent.mean() for each in made], exponents, atol=1e-7)
    assert np.load(tmp_path / "f_000004.npz")["frozen"] == (window is None)


def test_accumulated_ftle_is_filed_at_the_start_of_its_window(tmp_path):
    options = {"lattice": (2, 2, 2), "window": 2, "steps": 1, "output": tmp_path / "f.pvd"}
    with AdvectionHook(compute="ftle", model=None, **options) as hook:
        for cycle in range(5):
            hook(_drift(0).block(), cycle, cycle / 4)
    said = {
        t: values(read_vtk(f).GetFieldData(), "start_time")
        for t, f in listed(tmp_path / "f.pvd").items()
    }
    assert said == {0: 0, 0.5: 0.5}


@pytest.mark.parametrize("compute", ["ends", "streamlines", "pathlines"])
def test_compiling_is_left_out_of_the_timed_cycle(compute, kernel, monkeypatch):
    if (compute, kernel) == ("pathlines", "viskores"):
        kernel = "cpu"
    kind, events = find_kernel(kernel)[0], []

    def note(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: events.append(name) or real(*given))

    note(kind, "compile")
    note(Tuner, "cycle")
    options = {"seeds": SEED, "steps": 1, "step_size": 0.1, "model": None, "kernel": kernel}
    comm = MPI.COMM_SELF.Dup()  # on which nothing has been compiled
    with AdvectionHook(compute=compute, comm=comm, **options) as hook:
        assert [hook(_drift(1).block()) for _ in range(2)][-1].counters.steps == 1
    comm.Free()
    assert [name for name, _ in itertools.groupby(events)] == ["compile", "cycle"]


def test_streamlines_and_their_picture(tmp_path, kernel):
    options = {"seeds": SEED, "steps": 3, "step_size": 0.08, "direction": "both", "kernel": kernel}
    with AdvectionHook(output=tmp_path / "a.csv", plot=tmp_path / "a.png", **options) as hook:
        hook(_drift(1).block())
    table = np.genfromtxt(tmp_path / "a_000000.csv", delimiter=",", names=True)
    assert_allclose(table["x"], 0.1 + 0.08 * np.arange(-1, 4), atol=1e-6)
    assert_allclose(table["time"], table["x"] - 0.1, atol=1e-6)
    assert (tmp_path / "a_000000.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"compute": "streaks"}, "compute must be"),
        ({"compute": "ftle"}, "seeds is for compute = ends or"),
        ({"window": 5}, "window is for compute = pathlines or ftle"),
        ({"compute": "pathlines", "step_size": -1}, "only go forward"),
        ({"compute": "pathlines", "kernel": "viskores"}, "one time level only"),
        ({"compute": "pathlines", "steps": None, "step_size": None}, "steps or step_size"),
        ({"steps": None}, "needs steps"),
        ({"compute": "ftle", "seeds": None, "output": "f.csv"}, "must end in .npz or .vti"),
        ({"compute": "ftle", "seeds": None, "lattice": "9x9"}, "count for each axis"),
        ({"output": "{cycle}.pvd"}, "one file for all cycles"),
        ({"plot": "a.jpg"}, "must end in .png"),
    ],
)
def test_bad_options_are_refused_at_once(options, cause):
    with pytest.raises(InputError, match=cause):
        AdvectionHook(**{"seeds": SEED, "steps": 1, "step_size": 0.1} | options)

"""A restarted hook goes on from its checkpoints."""

import os
import pickle
import runpy
import signal
import sys
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_equal

from insitu_tune import InputError
from insitu_tune.advection import Tracers
from insitu_tune.hooks import AdvectionHook
from tests.support import meshes
from tests.support.flows import share
from tests.support.jobs import ROOT, job_command, on_ranks, run
from tests.support.restarts import SEEDS, arrays_of, blocks_of
from tests.support.results import listed

PATHS = {"compute": "pathlines", "seeds": SEEDS, "record_every": 2, "steps": 3, "model": None}
FTLE = {"compute": "ftle", "lattice": [5, 4, 3], "step_size": 0.02, "window": 5, "model": None}
KINDS = "uniform", "refined", "curvilinear", "mixed", "cells"
CASES = {kind: (kind, PATHS | {"window": 5}) for kind in KINDS}
CASES |= {"ftle": ("uniform", FTLE), "ftle of cells": ("mixed", FTLE)}
CASES |= {"pieces": ("uniform", PATHS | {"output": "paths.pvd"})}
CASES |= {"sampled": ("uniform", PATHS | {"sample": ["speed"], "stop": ["x=0.5"], "window": 5})}


def _simulate(comm, folder, killed_in=None):
    """The flow follows an oscillator, whose state is dumped in cycle 2, and read back if it can be.

    Half of the hooks are called again in the dump's cycle.
    """
    os.chdir(folder)
    first, state = (
        (2, np.load("dump.npy")) if os.path.exists("dump.npy") else (0, np.array([0, 1.0]))
    )
    results = {}
    with ExitStack() as stack:
        hooks = {
            name: stack.enter_context(
                AdvectionHook(
                    comm=comm, checkpoint=name, checkpoint_every=2, strict=True, **options
                )
            )
            for name, (_, options) in CASES.items()
        }
        for cycle in range(first, 8):
            if cycle > first:
                state = state + 0.11 * np.array([state[1], -state[0]])
            if cycle == killed_in and comm.rank == 1:
                _die_while_writing()
            for number, (name, hook) in enumerate(hooks.items()):
                if not (first and cycle == first and number % 2):
                    mesh = share(blocks_of(CASES[name][0], state[0], comm.size), comm)
                    if result := hook(mesh, cycle, 0.05 * cycle):
                        results[name, cycle] = arrays_of(result)
            if cycle == 2 and not first and comm.rank == 0:
                np.save("dump.npy", state)
    if comm.rank == 0:
        (folder / "results.pickle").write_bytes(pickle.dumps(results))


def _die_while_writing():
    write, calls = np.lib.format.write_array, count()

    def dying(*given, **options):
        if next(calls) == 8:
            os.kill(os.getpid(), signal.SIGKILL)
        write(*given, **options)

    np.lib.format.write_array = dying


@pytest.mark.mpi
def test_a_killed_simulation_goes_on_to_the_bit_on_more_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (whole := tmp_path / "whole").mkdir()
    _simulate(MPI.COMM_SELF, whole)
    assert run(job_command(2, _simulate, tmp_path, 6)).returncode
    assert [path.suffix for path in tmp_path.glob("uniform/tracers-000006/*")].count(".json") == 0
    assert [*tmp_path.glob("uniform/tracers-000006/part-*-00001.npz")]
    assert Tracers.load(tmp_path / "uniform/tracers-000004").time == pytest.approx(0.2)

    warnings = on_ranks(3, _simulate, tmp_path).stderr
    expected, found = (pickle.loads((f / "results.pickle").read_bytes()) for f in (whole, tmp_path))
    assert_equal(found, {key: arrays for key, arrays in expected.items() if key[1] > 2})
    assert {name for name, _ in found} == {*CASES}
    assert np.isfinite(found["ftle of cells", 5]["exponent"]).any()
    assert [*listed(tmp_path / "paths.pvd")] == [*listed(whole / "paths.pvd")]
    assert "tracers are new" not in warnings
    assert _names(tmp_path / "mixed") == [f"tracers-00000{n}" for n in (2, 4, 6)]


@pytest.fixture
def job(tmp_path, caplog):
    """Run these cycles, and return their results. `caplog` has the last job's warnings."""

    def job(cycles, kind="uniform", timed=True, then=None, before=None, **options):
        caplog.clear()
        options = PATHS | {"checkpoint": tmp_path, "checkpoint_every": 2} | options
        with AdvectionHook(**options) as hook:
            before and before(hook)
            found = {}
            for cycle in cycles:
                mesh = blocks_of(kind, cycle / 10, 2)
                if result := hook(mesh, cycle, cycle / 20 if timed else None):
                    found[cycle] = arrays_of(result)
                then and then(hook, cycle)
        return found

    return job


def _names(folder):
    return sorted(path.name for path in folder.iterdir())


def _from(cycle, results):
    return {key: result for key, result in results.items() if key >= cycle}


@pytest.mark.parametrize("first", [6, 7, 8, 9])
@pytest.mark.parametrize("timed", [True, False])
def test_a_restart_between_due_cycles(job, first, timed, tmp_path, caplog):
    options = {"every": 3, "checkpoint_every": 7, "step_size": 0.04, "timed": timed}
    expected = job(range(13), **options)
    assert _names(tmp_path) == ["tracers-000000", "tracers-000006", "tracers-000012"]
    assert_equal(job(range(first, 13), **options), _from(9, expected))
    assert caplog.messages == []


def test_a_host_that_calls_in_some_cycles_only_has_missed_none(job, caplog):
    expected = job([0, 10, 20, 30], timed=False, step_size=0.01)
    assert_equal(job([30], timed=False, step_size=0.01, checkpoint_every=None), {})
    assert_equal(job([20, 30], timed=False, step_size=0.01), _from(30, expected))
    job([20], timed=False, step_size=0.01, then=lambda hook, _: hook.checkpoint())
    assert_equal(job([30], timed=False, step_size=0.01), _from(30, expected))
    assert caplog.messages == []


def test_old_ones_are_pruned_and_those_of_a_future_that_was_left_are_kept(job, tmp_path, caplog):
    (tmp_path / "restart.h5").touch()
    job(range(11), checkpoint_keep=4)
    assert _names(tmp_path) == ["restart.h5", *(f"tracers-{n:06d}" for n in (4, 6, 8, 10))]
    job(range(5, 7))
    assert _names(tmp_path) == ["older-1", "restart.h5", "tracers-000004", "tracers-000006"]
    assert _names(tmp_path / "older-1") == ["tracers-000008", "tracers-000010"]
    assert "does not go on from tracers-000008, tracers-000010" in caplog.text


@pytest.mark.parametrize("first", [0, 1])
def test_a_rerun_in_another_field_takes_nothing_from_the_last(job, first, caplog):
    expected = job(range(first, 4), "stretched", checkpoint=None, checkpoint_every=None)
    job(range(first, 4), checkpoint_every=1, checkpoint_keep=9)
    assert_equal(job(range(first, 4), "stretched"), expected)
    assert "does not go on from" in caplog.text


def test_a_restart_without_one_warns(job, caplog):
    assert job([7, 8])[8]["start_time"] == 0.35
    assert "no usable checkpoint of cycle 7 or before, so the tracers are new" in caplog.text
    job([5], checkpoint_every=None)
    assert "the next is of cycle 8" in caplog.text
    assert "no checkpoint was written" in caplog.text
    job([7], checkpoint=None, checkpoint_every=None)
    assert "starts in cycle 7, with new tracers" in caplog.text


@pytest.mark.parametrize("fault", ["damaged", "unfinished"])
def test_the_one_before_a_bad_one_is_used_with_a_warning(job, fault, tmp_path, caplog):
    options = {"timed": False, "step_size": 0.01}
    expected = job(range(6), **options)
    if fault == "damaged":
        next(tmp_path.glob("tracers-000004/part-*")).write_text("?")
        with pytest.raises(InputError, match="tracers-000004 is damaged"):
            job([5], strict=True, **options)
    else:
        (tmp_path / "tracers-000004/tracers.json").unlink()
    found = job([5], **options)
    assert found[5]["duration"] == pytest.approx(expected[5]["duration"])
    bad, gap = caplog.messages[:2]
    assert f"tracers-000004 {'is damaged' if fault == 'damaged' else 'was not finished'}" in bad
    assert "tracers-000002; the tracers cross the cycles between as one interval" in gap


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"kind": "stretched"}, "is of another mesh"),
        ({"record_every": 3}, "record_every = 2, not 3"),
        ({"seeds": SEEDS[1:]}, "other seeds"),
        ({"sample": ["speed"]}, "written with sample = "),
    ],
)
def test_a_foreign_one_is_named_and_kept(job, other, cause, tmp_path, caplog):
    job(range(1, 3))
    with pytest.raises(InputError, match=cause):
        job([3], strict=True, **other)
    assert job([3, 4], **other)[4]["start_time"] == 0.15
    assert cause in caplog.messages[0]
    assert "the tracers are new" in caplog.text
    assert _names(tmp_path / "older-1") == ["tracers-000002"]


def test_a_full_disk_warns_once_and_leaves_the_last_one(job, tmp_path, caplog, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    expected = job(range(7), checkpoint_every=100)
    monkeypatch.setattr(np.lib.format, "write_array", full)
    assert_equal(job(range(1, 7)), expected)
    (warning,) = caplog.messages
    assert "No space left on device; the run goes on without a checkpoint of cycle 2" in warning
    assert _names(tmp_path) == ["tracers-000000"]
    with pytest.raises(InputError, match="No space left"):
        job(range(1, 7), strict=True)


@pytest.mark.parametrize("sets_again", [False, True])
def test_the_hosts_seeds_go_on_and_serve_later_windows(job, sets_again, tmp_path):
    def set_seeds(hook):
        hook.set_seeds(SEEDS, np.arange(60)[::-1])

    def ask(hook, cycle):
        assert cycle != 2 or hook.checkpoint() == tmp_path / "tracers-000002"

    options = {"seeds": None, "set_seeds": True, "window": 3, "checkpoint_every": None}
    expected = job(range(7), before=set_seeds, then=ask, **options)
    assert_equal(job(range(3, 7), before=sets_again and set_seeds, **options), expected)
    assert [*expected] == [3, 6]


def test_bad_options_are_refused(tmp_path):
    (tmp_path / "file").touch()
    for options, cause in (
        ({"checkpoint_every": 5}, "needs checkpoint"),
        ({"checkpoint": tmp_path, "checkpoint_every": 0}, "checkpoint_every must be"),
        ({"checkpoint": tmp_path, "checkpoint_keep": 0}, "checkpoint_keep must be"),
        ({"checkpoint": True}, "a folder's path"),
        ({"checkpoint": tmp_path / "file"}, "cannot write"),
        ({"checkpoint": tmp_path, "compute": "streamlines"}, "for pathlines and windows"),
    ):
        with pytest.raises(InputError, match=cause):
            AdvectionHook(**PATHS | options)
    with AdvectionHook(**PATHS) as hook, pytest.raises(InputError, match="no folder"):
        hook.checkpoint()
    with AdvectionHook(checkpoint=tmp_path, **PATHS) as hook:
        assert hook.checkpoint() is None


def test_ascents_extract_goes_on_through_its_options_alone(tmp_path, monkeypatch, caplog):
    more = 'compute = "pathlines"\nmodel = "none"\ncheckpoint = "saved"\ncheckpoint_every = 2\n'
    config = f'seeds = {meshes.SEEDS}\nsteps = 25\noutput = "ends.npz"\n{more}'
    (tmp_path / "a.toml").write_text(config)
    monkeypatch.setenv("INSITU_TUNE_CONFIG", str(tmp_path / "a.toml"))
    for cycles in (range(3), range(2, 4)):
        comm = MPI.COMM_SELF.Dup()
        for cycle in cycles:
            state = {"state": {"cycle": cycle, "time": float(cycle)}}
            mesh = [meshes.blueprint(half) | state for half in (0, 1)]
            host = SimpleNamespace(ascent_mpi_comm_id=comm.py2f, ascent_data=mesh.copy)
            monkeypatch.setitem(sys.modules, "ascent_extract", host)
            runpy.run_path(ROOT / "adaptors/ascent/insitu_tune_extract.py")
        comm.Free()
    with np.load(tmp_path / "ends_000003.npz") as ends:
        assert_allclose(ends["positions"], meshes.expected_ends(), atol=1e-6)
    assert caplog.messages == []

import ctypes
import platform
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.hooks import AdvectionHook
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.jobs import ROOT, on_ranks, run, succeeded
from tests.support.meshes import (
    OPTIONS,
    SEEDS,
    assert_ends,
    assert_written,
    blueprint,
    vtk_grid,
    write_config,
)
from tests.support.pages import code_blocks, page


def _on_part_of_the_job(world, folder):
    """World rank 0 takes no part, and the hook's own rank 0 has no mesh."""
    comm = world.Split(world.rank > 0)
    if world.rank > 0:
        with AdvectionHook(folder / "insitu-tune.toml", comm=comm) as hook:
            for cycle in range(3, 9):
                mesh = blueprint(comm.rank - 1) | {"state": {"cycle": cycle}} if comm.rank else {}
                assert (hook(mesh) is None) == cycle % 2
    world.Barrier()


@pytest.mark.mpi
def test_it_tunes_advects_logs_and_writes_on_a_sub_communicator(tmp_path):
    write_config(tmp_path, 'model = "none"')
    assert on_ranks(4, _on_part_of_the_job, tmp_path).stderr == ""
    assert_written(tmp_path, [4, 6, 8])
    records = list(read_cycle_log(tmp_path / "cycles.jsonl"))
    assert [(r["ranks"], r["particles"], r["work"]) for r in records] == [(3, 3, 300)] * 3


def _one_rank_has_a_bad_mesh(comm):
    (bare := vtk_grid(1)).GetPointData().RemoveArray("velocity")
    with AdvectionHook(comm=comm, **OPTIONS) as hook:
        with pytest.raises(InputError, match=r"rank 1: .*no vectors") as caught:
            hook([vtk_grid(0), bare][comm.rank])
        assert len(set(comm.allgather(str(caught.value)))) == 1
        assert_ends(hook(vtk_grid(comm.rank)))
    with pytest.raises(InputError, match=r"absent\.toml"):
        AdvectionHook("absent.toml", comm=comm)


@pytest.mark.mpi
def test_an_error_is_the_same_on_every_rank_and_the_run_can_go_on():
    on_ranks(2, _one_rank_has_a_bad_mesh)


def test_a_file_as_windows_saves_it_with_paths_from_its_own_folder(tmp_path):
    np.savetxt(tmp_path / "my seeds.csv", SEEDS, delimiter=";", header="x;y;z")
    text = 'Seeds = "my seeds.csv"\nsteps = 1e2\nstep-size = 0.03\nmodel = "none"\n'
    text += 'output = "{x}/at {cycle:3}.npz"\nperiod = [0, 0, 0]'
    (tmp_path / "a.toml").write_text(text, "utf-16", newline="\r\n")
    with AdvectionHook(tmp_path / "a.toml", every=10) as hook:
        due = [cycle for cycle in (5, 15, 17, 25) if hook([blueprint(0), blueprint(1)], cycle)]
    assert due == [15, 25]
    assert len(np.load(tmp_path / "{x}/at  25.npz")["ids"]) == 3


def test_particles_are_scattered_in_a_region_and_launch_size_is_tuned_too():
    options = {"particles": 500, "region": [[0.9, 0.4, 0.1], [1.1, 0.6, 0.2]], "seeds": None}
    with AdvectionHook(**OPTIONS | options) as hook:
        results = [hook([blueprint(0), blueprint(1)]).gather() for _ in range(25)]
    assert all(np.array_equal(each.positions, results[0].positions) for each in results)
    assert np.ptp(results[0].positions[:, 2]) == pytest.approx(0.1, abs=0.01)
    assert hook.tuner._knobs.free == {"batch_size", "launch_size"}  # what it tries depends on times


@pytest.mark.parametrize(
    ("text", "arguments", "settings"),
    [
        ("", {"batch_size": 10}, (10, True, None)),
        ("", {"delay_send": False}, (None, False, None)),
        ('batch-size = "ALL"', {}, (None, True, None)),
        ("batch_size = 1e1\ndelay_send = false\nlaunch_size = 2", {}, (10, False, 2)),
        ("batch_size = 5\nlaunch_size = 2", {"batch_size": "all"}, (None, True, 2)),
    ],
)
def test_a_setting_that_is_given_is_fixed(tmp_path, text, arguments, settings):
    with AdvectionHook(write_config(tmp_path, text), every=1, output=None, **arguments) as hook:
        for _ in range(12):
            assert_ends(result := hook([blueprint(0), blueprint(1)]))
    names = "batch_size", "delay_send", "launch_size", "reason"
    logged = [tuple(map(r.get, names)) for r in read_cycle_log(tmp_path / "cycles.jsonl")]
    assert logged == [(*settings, "fixed")] * 12
    assert (result.counters.launches >= 10) == (settings[0] == 10)


@pytest.mark.parametrize("columns", ['"c,b,a"', '["c", "b", "a"]', "[3, 2, 1]"])
def test_columns_pick_the_seeds_from_a_file(tmp_path, columns):
    np.savetxt(tmp_path / "s.csv", np.fliplr(SEEDS), delimiter=",", header="a,b,c", comments="")
    (path := tmp_path / "a.toml").write_text(f'seeds = "s.csv"\ncolumns = {columns}')
    for seeds in ({}, {"seeds": SEEDS}):  # other seeds drop the file's columns
        with AdvectionHook(path, steps=100, step_size=0.03, model=None, **seeds) as hook:
            assert_ends(hook([blueprint(0), blueprint(1)]))


def _modules_beyond(extras):
    """The top-level modules of what only the project's other extras install."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    optional = project["optional-dependencies"]

    def names(*lists):
        return {re.match(r"[\w-]+", line)[0].lower().replace("_", "-") for line in chain(*lists)}

    had = names(project["dependencies"], ["insitu-tune"], *(optional[name] for name in extras))
    absent = names(*optional.values()) - had
    return [
        module for module, owners in packages_distributions().items() if names(owners) <= absent
    ]


_WITHOUT_MODULES = "import sys; sys.modules.update(dict.fromkeys(sys.argv[1:]))\n"


@pytest.mark.parametrize(("mention", "suffix"), [(0, ".vtp"), (1, ".csv")])
def test_the_pages_first_example_needs_only_the_extras_that_it_names(tmp_path, mention, suffix):
    named = re.findall(r"the extras? `(\w+)`(?: and `(\w+)`)?", page("hook.md"))[mention]
    extras = [*filter(None, named)]
    absent = _modules_beyond(extras)
    assert "matplotlib" in absent
    assert ("vtkmodules" in absent) == (suffix == ".csv")
    options = code_blocks("hook.md", "toml")[0].replace("100_000", "100").replace(".vtp", suffix)
    (tmp_path / "insitu-tune.toml").write_text(options)
    program = _WITHOUT_MODULES + code_blocks("hook.md", "python")[0]
    done = succeeded(run([sys.executable, "-c", program, *absent], cwd=tmp_path))
    assert "insitu-tune[" not in done.stderr
    written = sorted(path.name for path in tmp_path.glob("ends_*"))
    assert written == [f"ends_000000{suffix}", f"ends_000010{suffix}"]


def test_output_that_fails_in_mid_run_gives_one_warning(tmp_path, caplog):
    with AdvectionHook(**OPTIONS, output=tmp_path / "out/ends.csv") as hook:
        (tmp_path / "out").touch()
        for _ in range(2):
            assert_ends(hook([blueprint(0), blueprint(1)]))
    assert ["cannot write" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"evry": 2}, "did you mean every"),
        ({"every": 0}, "every must be"),
        ({"particles": 5}, "either particles"),
        ({"seeds": [[1, 2, 3, 4]]}, "list of points"),
        ({"region": [[0, 0, 0], [1, 1, 1]]}, "region must be"),
        ({"output": "ends.txt"}, "must end in"),
        ({"kernel": "abacus"}, "kernel"),
        ({"period": 1.0}, "period must"),
        ({"learn": "no"}, "true or false"),
        ({"batch_size": 0}, "batch_size must be a whole number, 1 or more"),
        ({"launch_size": "auto"}, 'launch_size must be a whole number or "all"'),
        ({"delay_send": "off"}, "delay_send must be True or False"),
        ({"batch_size": 10, "model": "nn-c"}, "either a model or a fixed batch_size"),
        ({"balance": "yes"}, "balance must be True or False"),
        ({"budget": 5}, "budget must be over 0 and at most 1"),
        ({"budget": "5%"}, "budget must be"),
        ({"budget": float("nan")}, "budget must be"),
        ({"time_limit": 0}, "time_limit must be a positive number"),
        ({"time_limit": True}, "time_limit must be"),
        ({"threads": 0}, "threads must be"),
        ({"spare_memory": -1}, "spare_memory must be"),
        ({"columns": "a,b,c"}, "columns is for seeds that are in a file"),
        ({"seeds": "seeds.csv", "columns": 3}, "columns must be names or positions"),
    ],
)
def test_bad_options_are_refused_at_once(options, cause):
    with pytest.raises(InputError, match=cause):
        AdvectionHook(**OPTIONS | options)


def test_a_cycle_number_that_stands_still_overwrites_nothing(tmp_path):
    with AdvectionHook(write_config(tmp_path), model=None) as hook:
        for _ in range(5):
            hook([blueprint(0), blueprint(1)], 0)
    assert_written(tmp_path, [0, 2, 4])


def _with_traps(comm):
    libm, invalid_and_zero = ctypes.CDLL("libm.so.6"), 5 if platform.machine() == "x86_64" else 0
    meshes = [blueprint(0), blueprint(1)]
    libm.feenableexcept(invalid_and_zero)
    with AdvectionHook(particles=1_000, steps=100, step_size=0.01, strict=True) as hook:
        assert [len(hook(meshes).local) for _ in range(6)] == [1_000] * 6
    assert libm.fedisableexcept(invalid_and_zero) == invalid_and_zero


def test_a_hosts_floating_point_traps_are_not_sprung():
    on_ranks(1, _with_traps)


_TRAPS_THEN_NO_MPI = """
import ctypes, platform, numpy, pytest
from mpi4py import MPI
ctypes.CDLL("libm.so.6").feenableexcept(13 if platform.machine() == "x86_64" else 0)
from insitu_tune.hooks import AdvectionHook
MPI.Finalize()
with pytest.raises(ValueError) as caught:
    AdvectionHook(particles=1, steps=1, step_size=1)
print(caught.value)
"""


def test_it_imports_under_traps_and_says_when_mpi_is_over():
    assert "MPI is not running" in succeeded(run([sys.executable, "-c", _TRAPS_THEN_NO_MPI])).stdout


def test_sub_steps_of_one_cycle_advect_once_and_lost_seeds_get_a_warning(caplog):
    with AdvectionHook(**OPTIONS | {"seeds": [[9, 9, 9]]}, every=10) as hook:
        due = [cycle for cycle in (8, 8, 8, 9, 9, 10, 10, 11, 20) if hook(blueprint(0), cycle)]
    assert due == [10, 20]
    assert ["no particle moved" in message for message in caplog.messages] == [True]

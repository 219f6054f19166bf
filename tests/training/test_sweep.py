import itertools
import shutil
from collections import Counter
from zlib import crc32

import numpy as np
import pytest

from insitu_tune import InputError, Settings, Workload
from insitu_tune.cli.main import app
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.corpus.runs import MEASURES
from insitu_tune.training.corpus.samples import select_samples
from insitu_tune.training.timing import budgeted_runner, engine_runner, open_runner, sweep
from insitu_tune.training.timing.fields import load_alone
from insitu_tune.training.timing.plan import plan_groups, plan_workloads, shard_of, trial_settings
from tests.files.test_coordinates import ocean
from tests.support.corpora import NoisyRunner
from tests.support.jobs import FIXTURES, on_ranks

ALL = {"batch_size", "delay_send", "launch_size"}


def _trials(path):
    runs = read_corpus([path]).runs
    return Counter((run.workload, run.settings) for run in runs if run.settings != Settings())


def test_trials_cover_the_batch_sizes_with_either_delay_send():
    trials = [trial_settings(Workload(100, 1000), number) for number in range(12)]
    for delay_send in (False, True):
        sizes = sorted(trial.batch_size for trial in trials if trial.delay_send == delay_send)
        assert len(sizes) == 6
        assert all(1 <= b / a < 6 for a, b in itertools.pairwise([2, *sizes, 2000]))


def test_every_count_that_the_user_gives_is_planned():
    assert {w.particles for w in plan_workloads("f", particles=[10**9])} == {10**9}
    assert {w.steps for w in plan_workloads("f", steps=[10**8])} == {10**8}


def test_the_plan_is_the_one_that_released_sweeps_began():
    groups = plan_groups(plan_workloads("tank", [100, 10_000], [10, 1_000]), ALL, 12)
    trials = [(w.particles, w.steps, w.seeding, str(t)) for w, own in groups for t in own]
    assert (len(groups), len(trials), crc32(repr(trials).encode())) == (28, 156, 278238872)


def _command(line):
    app(line.split(), standalone_mode=False)


def test_trials_are_interleaved_with_default_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    what = "--field tank:12 --field tokamak:12 --particles 50 --particles 2e2 --steps 40"
    _command(f"sweep {what} --gaps 0 --launch-trials 0 --trials 6 --cut-off 1e6 --out c.csv")
    assert capsys.readouterr().out == "c.csv: 72 runs added; 48 of 48 trials done\n"
    runs = read_corpus([tmp_path / "c.csv"]).runs
    assert "".join("D" if run.settings == Settings() else "t" for run in runs) == "DtttDtttD" * 8
    assert {run.setup[1:4] for run in runs} == {(1, "cpu", "12x12x12")}
    assert len(select_samples(runs).runs) == 48


@pytest.mark.parametrize("command", ["sweep --out runs.csv", "validate --model nn-c --out ."])
def test_a_file_is_read_as_its_flags_say(tmp_path, monkeypatch, command):
    """The second time step is twice as fast as the first."""
    monkeypatch.chdir(tmp_path)
    field = np.zeros((2, 3, 4, 5, 6))
    field[0, 0], field[1, 0] = 1, 2
    np.save("f.npy", field)
    what = "--field f.npy --axes tczyx --origin -1,0,0 --particles 5 --steps 2 --seeding whole"
    for flags in ("--time 0", "--time -1", "--time 0 --spacing 4,4,4"):
        _command(f"{command} {what} {flags}")
    setups = list(dict.fromkeys(run.setup for run in read_corpus([tmp_path / "runs.csv"]).runs))
    assert [setup.step_size for setup in setups] == [0.5, 0.25, 2]
    assert len({setup.grid for setup in setups}) == 3
    assert all(setup.grid.startswith("6x5x4 ") for setup in setups)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sweep --field tank:8 --particles 10 --particles 1e15", r"would need about \d"),
        ("validate --model nn-c --field tank:8 --particles 1e15", r"would need about \d"),
        ("sweep --field tank:8 --shard 4/3", "no shard 4"),
        ("sweep --field tank:8 --trials 0 --balance-trials 3", "nothing to time"),
        ("sweep --field absent.vtk --array u", "absent.vtk"),
        ("sweep --field tank:8 --axes zyxc", "no field is a file"),
    ],
)
def test_what_cannot_be_timed_is_refused_at_the_start(tmp_path, command, cause):
    with pytest.raises(InputError, match=cause):
        _command(f"{command} --out {tmp_path}/out")
    assert not list(tmp_path.iterdir())


def test_the_default_step_on_a_geographic_grid_is_half_a_cell_in_metres(tmp_path):
    path = ocean(tmp_path / "sea.nc", [0, 1, 2, 3], speed=2.0, units="m/s")
    (swept,) = load_alone([str(path)], None, {}).values()
    narrowest = 111_000 * np.cos(np.radians(67.5))
    assert 0.3 < swept.step_size * 2 / narrowest < 0.6


@pytest.mark.parametrize("line_end", [b"\n", b"\r"])
def test_a_sweep_that_was_cut_short_goes_on_where_it_was(tmp_path, line_end):
    def run():
        return sweep.Sweep(out, runner=NoisyRunner(), particles=[50, 200], steps=[40]).run()

    out = tmp_path / "corpus.csv"
    planned = run().planned
    unbroken, before = _trials(out), out.read_bytes()[:5000].replace(b"\n", line_end)
    out.write_bytes(before)
    assert run().done == planned
    assert out.read_bytes().startswith(before[: before.rfind(line_end)])
    assert _trials(out) == unbroken
    assert not any("no default" in note for note in select_samples(read_corpus([out]).runs).notes)
    assert run().rows_written == 0


def test_it_keeps_to_its_budget(tmp_path, monkeypatch):
    clock, advect = [0.0], engine_runner.advect

    def a_second_for_100_steps(domain, seeds, steps, *arguments, **options):
        clock[0] += steps / 100
        return advect(domain, seeds, 1, *arguments, **options)

    monkeypatch.setattr(engine_runner, "advect", a_second_for_100_steps)
    for module in (budgeted_runner, engine_runner):
        monkeypatch.setattr(module, "perf_counter", lambda: clock[0])
    out = tmp_path / "corpus.csv"
    planned = sweep.Sweep(out, fields=["tank:8"], particles=[9], steps=[100, 10**4], gaps=0)
    clock[0] = 0.0
    progress = planned.run(30)
    assert clock[0] <= 30
    assert 0 < progress.done < progress.planned
    assert {run.workload.steps for run in read_corpus([out]).runs} == {100}


def _logarithms(groups):
    return np.log([(w.particles, w.steps, t.batch_size) for w, trials in groups for t in trials])


def test_gaps_are_filled_largest_first_and_within_the_grid():
    workloads = [w for field in "ab" for w in plan_workloads(field, [10, 10**4], [10, 10**3])]
    grid = plan_groups(workloads, ALL, 6, launch_trials=0, gaps=0)
    filled = plan_groups(workloads, ALL, 6, launch_trials=0, gaps=40)
    assert filled[: len(grid)] == grid
    gaps, old = filled[len(grid) :], _logarithms(grid)
    new = _logarithms(gaps)
    assert len(np.unique(new, axis=0)) == 40
    assert 150 < gaps[0].workload.particles < 700  # midway, on a log scale
    assert (old.min(axis=0) <= new).all()
    assert (new <= old.max(axis=0)).all()
    assert len({(w.flow_field, w.seeding, trials[0].delay_send) for w, trials in gaps}) == 8

    def widest_hole(points):
        probes = np.random.default_rng(0).uniform(old.min(axis=0), old.max(axis=0), (2000, 3))
        probes = probes[probes[:, 2] < probes[:, 1]]
        return np.linalg.norm(probes[:, None] - points, axis=2).min(axis=1).max()

    assert widest_hole(np.vstack([old, new])) < 0.5 * widest_hole(old)


@pytest.mark.parametrize("first", [0, 1])
def test_shards_make_each_group_once_and_take_about_as_long(first):
    groups = plan_groups(plan_workloads("f"), ALL, 12, gaps=10)
    shards = [shard_of(groups, index, 3) for index in range(first, first + 3)]
    assert sorted(id(group) for shard in shards for group in shard) == sorted(map(id, groups))
    work = [sum(w.particles * w.steps * len(trials) for w, trials in shard) for shard in shards]
    assert max(work) < 1.5 * min(work)


@pytest.mark.mpi
def test_a_terrible_setting_is_cut_off_and_recorded(tmp_path):
    on_ranks(2, _cut_off, out := tmp_path / "corpus.csv")
    default, terrible, after = read_corpus([out]).runs
    assert [run.cut_off for run in (default, terrible, after)] == [False, True, False]
    assert terrible.seconds > 2 * default.seconds
    assert after.measures.keys() == set(MEASURES)
    assert 0 < after.measures["idle_share"] < 1


def _cut_off(comm, out):
    runs = budgeted_runner.BudgetedRunner(open_runner(["tokamak:12"], comm=comm), out, cut_off=2)
    for settings in (Settings(), Settings(1, False, 1), Settings()):
        runs.run(Workload(5_000, 500, "region", "tokamak"), settings, "id")


def _add_balance_trials(comm, out):
    what = {"fields": ["tank:8"], "particles": [50], "steps": [40], "cut_off": 1e6}
    assert sweep.Sweep(out, trials=0, balance_trials=3, **what).run().done == 6


def test_trials_of_balance_are_added_to_a_released_corpus(tmp_path):
    before = read_corpus([shutil.copy(FIXTURES / "corpus-1.csv", out := tmp_path / "c.csv")]).runs
    on_ranks(2, _add_balance_trials, out)
    runs = read_corpus([out]).runs
    assert runs[: len(before)] == before
    added = [run.settings for run in runs[len(before) :] if run.settings != Settings()]
    assert [settings.balance for settings in added] == [True] * 6
    assert added.count(Settings(balance=True)) == 2

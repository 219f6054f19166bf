import itertools
import signal
import time
from collections import Counter

from insitu_tune import Settings, Workload
from insitu_tune.training import sweep
from insitu_tune.training.corpus import read_corpus
from insitu_tune.training.plan import plan_workloads, trial_settings
from insitu_tune.training.samples import paper_samples
from tests.support.jobs import PROGRAM, cli, started, succeeded

SMALL = ["--field", "tank:12", "tokamak:12", "--particles", "50", "2e2", "--steps", "40"]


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


def test_trials_are_interleaved_with_default_runs(tmp_path):
    out = tmp_path / "corpus.csv"
    done = succeeded(cli("sweep", *SMALL, "--trials", "6", "--ranks", "2", "--out", out))
    assert done.stdout == f"{out}: 72 runs added; 48 of 48 trials done\n"
    runs = read_corpus([out]).runs
    assert "".join("D" if run.settings == Settings() else "t" for run in runs) == "DtttDtttD" * 8
    assert {run.setup[1:4] for run in runs} == {(2, "cpu", "12x12x12")}
    assert len(paper_samples(runs).runs) == 48
    again = succeeded(cli("sweep", *SMALL, "--trials", "6", "--out", out, ranks=2))
    assert "0 runs added" in again.stdout


def test_a_killed_sweep_goes_on_where_it_was(tmp_path):
    out, flags = tmp_path / "corpus.csv", [*SMALL, "--trials", "200", "--out"]
    with started([*PROGRAM, "sweep", *flags, out]) as process:
        while process.poll() is None and not (out.exists() and out.stat().st_size > 5000):
            time.sleep(0.002)
        process.send_signal(signal.SIGKILL)
    before = out.read_bytes()
    assert sum(_trials(out).values()) < 1600
    out.write_bytes(before + b"tank,whole,50,4")
    succeeded(cli("sweep", *flags, out))
    succeeded(cli("sweep", *flags, tmp_path / "unbroken.csv"))
    assert out.read_bytes().startswith(before)
    assert _trials(out) == _trials(tmp_path / "unbroken.csv")
    assert paper_samples(read_corpus([out]).runs).notes == []


def test_it_keeps_to_its_budget(tmp_path, monkeypatch):
    clock, advect = [0.0], sweep.advect

    def a_second_for_100_steps(domain, seeds, steps, *arguments, **options):
        clock[0] += steps / 100
        return advect(domain, seeds, 1, *arguments, **options)

    monkeypatch.setattr(sweep, "advect", a_second_for_100_steps)
    monkeypatch.setattr(sweep, "perf_counter", lambda: clock[0])
    out = tmp_path / "corpus.csv"
    progress = sweep.Sweep(out, fields=["tank:8"], particles=[9], steps=[100, 10**4]).run(30)
    assert clock[0] <= 30
    assert 0 < progress.done < progress.planned
    assert {run.workload.steps for run in read_corpus([out]).runs} == {100}

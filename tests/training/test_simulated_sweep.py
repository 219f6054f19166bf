"""`sweep --simulate`, and how its rows stay apart from real ones."""

from collections import Counter
from dataclasses import replace

import pytest
from mpi4py import MPI

from insitu_tune import CorpusError, InputError, Settings
from insitu_tune.core.folders import shipped
from insitu_tune.files.loading import load_field
from insitu_tune.prediction import Replay, load_costs
from insitu_tune.reports.report import write_report
from insitu_tune.training import Assessment, Sweep, Validation, open_replays, read_corpus
from insitu_tune.training.corpus.samples import rank_seconds, select_samples
from insitu_tune.training.timing import budgeted_runner
from tests.support.corpora import NoisyRunner
from tests.support.jobs import cli

WHAT = {"fields": ["tokamak:16"], "particles": [10**7], "steps": [200], "seedings": ["region"]}
WHAT |= {"trials": 8, "gaps": 0}
FLAGS = "--field tokamak:16 --particles 1e7 --steps 200 --seeding region --trials 8 --gaps 0"


def _swept(path, **more):
    Sweep(path, simulate=True, **WHAT | more).run()
    return read_corpus([path]).runs


def test_its_rows_are_the_replays_own_with_one_default_run_a_workload(command, tmp_path):
    flags = f"sweep --simulate --ranks 4 --ranks 64 --costs gpu {FLAGS} --out c.csv"
    assert command(*flags.split()) == "c.csv: 30 simulated runs added; 28 of 28 trials done\n"
    runs = read_corpus([tmp_path / "c.csv"]).runs
    assert {(run.setup.simulated, run.setup.kernel) for run in runs} == {(True, "cuda")}
    assert Counter(r.setup.ranks for r in runs if r.settings == Settings()) == {4: 1, 64: 1}
    field = load_field("tokamak:16", comm=MPI.COMM_SELF)
    last = runs[-1]
    replay = Replay(field, last.workload, last.setup.step_size, 64, load_costs("gpu"))
    for run in (run for run in runs if run.setup.ranks == 64 and not run.cut_off):
        again = replay.run(run.settings)
        assert (run.seconds, run.measures["idle_share"]) == pytest.approx(again[:2], rel=1e-5)
        assert (run.settings.launch_size or 0) <= replay.imbalance * 10**7 / 64 * 3
    assert runs == _swept(tmp_path / "python.csv", ranks=[4, 64], costs="gpu")


def test_it_goes_on_where_it_was_but_not_with_other_costs_or_ranks(tmp_path):
    whole = _swept(out := tmp_path / "c.csv", ranks=[2, 8])
    out.write_bytes(out.read_bytes()[:1200])
    assert sorted(map(repr, _swept(out, ranks=[2, 8]))) == sorted(map(repr, whole))
    costs = load_costs("cpu")
    replace(costs, seconds=costs.seconds._replace(latency=1e-3)).save(tmp_path / "slow.json")
    assert len(_swept(out, ranks=8, costs=tmp_path / "slow.json")) == len(whole) * 3 // 2
    assert len(_swept(out, ranks=[8, 16])) == len(whole) * 2


def test_the_cut_off_is_in_simulated_time_and_the_budget_in_real_time(tmp_path, monkeypatch):
    default, *trials = _swept(tmp_path / "c.csv", ranks=8, particles=[500], cut_off=1.01)
    cut = [run.seconds for run in trials if run.cut_off]
    assert cut
    assert cut == pytest.approx([1.01 * default.seconds] * len(cut), rel=1e-4)
    monkeypatch.setattr(budgeted_runner, "perf_counter", lambda: 0.0)
    long = WHAT | {"particles": [10**9]}
    progress = Sweep(out := tmp_path / "long.csv", simulate=True, ranks=2, **long).run(budget=1)
    assert progress.done == progress.planned
    assert min(run.seconds for run in read_corpus([out]).runs) > 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--simulate", "needs --ranks"),
        ("--simulate --ranks 4 --kernel cuda", "--kernel is for real runs"),
        ("--simulate --ranks 4 --threads 2", "--threads is for real runs"),
        ("--simulate --ranks 4 --command true", "--command is for real runs"),
        ("--simulate --ranks 4 --costs absent.json", "absent.json"),
        ("--simulate --ranks 4 --ranks 1e6", "at most"),
        ("--simulate --ranks 4 --particles 1e15", "at most"),
        ("--simulate --ranks 4 --steps 1e7", "at most"),
        ("--costs gpu", "is for --simulate"),
        ("--ranks 2 --ranks 4", "several need --simulate"),
    ],
)
def test_bad_flags_are_refused_at_the_start(command, tmp_path, flags, cause):
    with pytest.raises(InputError, match=cause):
        command(*f"sweep {FLAGS} --out c.csv {flags}".split())
    assert not list(tmp_path.iterdir())


@pytest.mark.mpi
def test_it_refuses_a_launcher(tmp_path):
    done = cli("sweep", "--simulate", "--ranks", 8, "--out", tmp_path / "c.csv", ranks=2)
    assert (done.returncode, done.stderr.count("runs on one process")) == (2, 1)


def test_a_validation_takes_no_replay(tmp_path):
    with pytest.raises(InputError, match="times real runs"):
        Validation(open_replays(["tank:8"], ranks=4)[0], tmp_path, ["default"])


@pytest.fixture
def mixed(tmp_path):
    """Real and simulated rows that agree in all else. The real speedups are all near 2."""
    rows = ["flow_field,seeding,particles,steps,batch_size,delay_send,seconds,ranks,simulated"]
    for simulated, default in (("no", 2), ("yes", 100)):
        rows.append(f"a,whole,9,99,all,1,{default},2,{simulated}")
        rows += [f"a,whole,9,99,{n},1,{1 + n / 1000},2,{simulated}" for n in range(2, 14)]
    (path := tmp_path / "mixed.csv").write_text("\n".join(rows) + "\n")
    return path


def test_a_run_is_compared_only_with_default_runs_of_its_own_kind(mixed):
    runs = read_corpus([mixed]).runs
    samples = select_samples(runs)
    assert samples.speedups.tolist() == pytest.approx([2] * 12 + [100] * 12, rel=0.02)
    assert samples.notes == ["12 of the 24 samples are simulated"]
    assert rank_seconds(runs) == pytest.approx(2 * 14.09)
    with pytest.raises(CorpusError, match="real or simulated"):
        select_samples([runs[0], *runs[14:]])


def test_assessments_validations_and_reports_keep_them_apart(mixed, tmp_path):
    assessment = Assessment([mixed], ["linear"])
    scores = assessment.run()
    assert [(s.simulated, s.samples, s.best) for s in scores] == [(0, 12, 1), (1, 12, 1)]
    assessment.write(scores, tmp_path)
    write_report([mixed, assessment.path(tmp_path)], page := tmp_path / "report.html")
    for text in ("Coverage<", "Coverage: simulated runs", "linear (simulated runs)"):
        assert text in page.read_text()
    what = {"particles": [9], "steps": [99], "seedings": ["whole"], "grid": False}
    result = Validation(NoisyRunner(fields="a"), tmp_path, ["nn-c"], corpora=[mixed], **what).run()
    assert max(result["workloads"][0]["corpus_speedups"]) < 2
    assert "13 simulated runs are left out" in result["notes"][0]


def test_an_idle_share_in_percent_is_refused(mixed):
    text = mixed.read_text().replace("ranks", "idle share")
    mixed.write_text(text)
    with pytest.raises(CorpusError, match="line 2, column idle_share: it must be a share"):
        read_corpus([mixed])


def test_the_shipped_simulated_corpus_is_what_its_script_makes():
    from benchmarks.simulated_corpus import runs_of_flow

    shipped_runs = read_corpus([shipped("models") / "simulated.csv"]).runs
    assert all(run.setup.simulated for run in shipped_runs)
    kept, made = [run for run in shipped_runs if run.run_id == "0"], list(runs_of_flow(0))
    assert [run[:2] for run in kept] == [run[:2] for run in made]
    # After a larger change to the replay or its costs, the corpus must be made again.
    assert [r.seconds for r in kept] == pytest.approx([r.seconds for r in made], rel=0.5)

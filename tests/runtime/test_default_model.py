"""The shipped default model, which saw real runs on two CPU ranks and replays of the rest."""

import itertools
import json

import pytest

from insitu_tune import ENGINE_KNOBS, Settings, Tuner, Workload
from insitu_tune.cli.main import app
from insitu_tune.core.features import device_of
from insitu_tune.core.folders import shipped
from insitu_tune.reports.report import write_report
from insitu_tune.runtime.broadcast import CycleTime
from insitu_tune.runtime.controller import Controller
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import LastCycle, Oracle
from insitu_tune.runtime.surrogate.waiting import WaitingHistory

LARGE, SMALL = Workload(10**8, 1_000, "region"), Workload(10_000, 1_000, "region")
SIMULATED = "the model's answer rests on simulated runs"
both_forms = pytest.mark.parametrize("name", ["default", shipped("models") / "table.json"])


def _oracle(name="default", knobs=ENGINE_KNOBS, **job):
    return Oracle(load_model(name), knobs=Knobs(knobs), **job)


@both_forms
def test_it_scores_all_of_the_papers_workloads_and_warns_of_none(name):
    oracle = _oracle(name, None, ranks=64, kernel="cuda")
    for power, steps, seeding in itertools.product(range(3, 9), (100, 10**4), ("whole", "region")):
        decision = oracle.decide(workload := Workload(10**power, steps, seeding))
        assert decision.predicted_speedup >= 1
        assert (decision.settings.launch_size, decision.settings.balance) == (None, False)
        assert decision.caveat == SIMULATED
        assert not oracle.merits_warning(workload, decision.caveat)


@both_forms
def test_its_answer_depends_on_the_ranks_and_the_device(name):
    speedups = [_oracle(name, ranks=n, kernel="cpu").decide(LARGE)[2] for n in (2, 64, 6400)]
    assert 1.2 < speedups[0] < speedups[1] / 1.5 < speedups[2] / 1.5
    few = Workload(10**5, 1_000, "region")  # they leave most of a GPU's lanes idle in any case
    cpu, gpu = (_oracle(name, ranks=64, kernel=k).decide(few)[2] for k in ("cpu", "cuda"))
    assert cpu > 1.2 * gpu


@pytest.mark.parametrize(
    ("job", "workload", "caveat"),
    [
        ({}, SMALL, None),
        ({"ranks": 2, "kernel": "cpu"}, SMALL, None),
        ({"ranks": 2, "kernel": "viskores:openmp"}, SMALL, None),
        ({"ranks": 2, "kernel": "viskores:cuda"}, SMALL, SIMULATED),
        ({"ranks": 2}, LARGE, SIMULATED),
        ({"ranks": 3}, SMALL, SIMULATED),
        ({"ranks": 1}, SMALL, "2 to 4,096 ranks, not on 1, so its predictions may not hold"),
        ({"ranks": 6400}, LARGE, f"not on 6,400, so its predictions may not hold; {SIMULATED}"),
    ],
)
def test_it_says_when_its_answer_rests_on_simulation(job, workload, caveat):
    oracle = _oracle(**job)
    said = oracle.decide(workload).caveat
    assert said.endswith(caveat) if caveat else said is None
    assert not oracle.merits_warning(workload, said)


def test_what_it_saw_only_in_simulation_is_trusted_less_and_what_it_never_saw_least():
    oracle = _oracle()
    (machine,) = oracle.card.real_machine["processor"]
    assert [oracle.trust(machine, n, "cpu") for n in (2, 100, 10**5)] == [1, 0.75, 0.5]
    assert [oracle.trust(None, 2, kernel) for kernel in (None, "cuda", "mine")] == [1, 0.75, 0.5]


def test_it_expects_more_where_the_ranks_waited():
    oracle, whole = _oracle(ranks=64, kernel="cpu"), Workload(10**7, 1_000)
    busy, idle = (LastCycle(Settings(), share) for share in (0.05, 0.8))
    assert oracle.decide(whole, busy).predicted_speedup < 1.2
    assert oracle.decide(whole, idle).predicted_speedup > 1.5
    assert oracle.speedups(whole, [Settings(), Settings(balance=True)], idle).tolist()[0] == 1
    assert oracle.speedups(whole, [Settings(balance=True)], idle) > 1.5


def test_listed_values_and_fixed_settings_are_kept():
    knobs = {"batch_size": [None, 50], "launch_size": [None, 7_000], "balance": [True]}
    for power in range(3, 10):
        settings = _oracle(knobs=knobs, ranks=64).decide(Workload(10**power, 500, "region"))[0]
        assert all(getattr(settings, name) in values for name, values in knobs.items())
        assert settings.delay_send


def _run(idle_share, cycles, log=None):
    """Return the settings of an imitated job of 64 ranks that does not learn."""
    controller = Controller(Knobs(ENGINE_KNOBS), "default", log, "II", False, 64, "cpu", 0, True)
    chosen = []
    for cycle in range(cycles):
        chosen.append(controller.decide(Workload(10**7, 1_000)))
        controller.finish_cycle(CycleTime(1.0, idle_seconds=idle_share(cycle, chosen[-1])))
    controller.close()
    assert controller.notices.take_error() is None
    return chosen


def test_without_learning_it_is_told_of_the_waiting_and_then_holds_still(tmp_path, caplog):
    def curable(cycle, settings):
        return (0.05 if cycle else 0.8) + 0.04 * (-1) ** cycle + 0.5 * (cycle % 7 == 6)

    first, *rest = _run(curable, 40, log := tmp_path / "log.jsonl")
    told = LastCycle(first, 0.84)
    assert set(rest) == {_oracle(ranks=64, kernel="cpu").decide(Workload(10**7, 1_000), told)[0]}
    assert rest[0] != first
    assert not caplog.messages
    write_report([log], page := tmp_path / "report.html")
    assert "answer rests on simulated runs" in page.read_text()


def test_only_a_lasting_shift_in_the_waiting_replaces_the_cycle_that_is_told():
    history, told = WaitingHistory(), []
    for share in (0.9, 0.1, 0.15, 0.6, 0.6, 0.1, 0.6, 0.6, 0.7, 0.3, 0.3, 0.3, 0.3):
        history.add(SMALL, LastCycle(Settings(), share))
        told.append(history.last(SMALL).idle_share)
    assert told == [0.9] * 8 + [0.7] * 5
    history.add(Workload(0, 0), LastCycle(Settings(), 0.5))
    others = LARGE, Workload(0, 0), Workload(10_000, 1_000, "region", name="other")
    assert list(map(history.last, others)) == [None] * 3


def test_a_tuner_on_one_rank_ignores_the_waiting():
    with Tuner(learn=False, strict=True, knobs=ENGINE_KNOBS) as tuner:
        first = tuner.choose(SMALL)
        tuner.record(1.0, idle=0.9)
        assert tuner.choose(SMALL) == first
        assert SIMULATED not in tuner.decision.caveat


def test_suggest_labels_a_simulated_answer(capsys):
    def suggest(flags):
        words = f"suggest --particles 1e5 --steps 1000 --balance {flags}".split()
        assert not app(words, standalone_mode=False)
        out, err = capsys.readouterr()
        assert not err
        return out

    assert suggest("--ranks 64 --kernel cuda").endswith(", from simulated runs\n")
    assert "simulated" not in suggest("--ranks 2 --kernel cpu")
    busy, idle = (json.loads(suggest(f"--ranks 64 --json --idle-share {n}")) for n in (0.1, 0.8))
    assert (busy["simulated"], idle["balance"]) == (True, True)
    assert busy["predicted_speedup"] < idle["predicted_speedup"]


def test_a_kernels_name_gives_its_device():
    names = "cuda", "Viskores:CUDA", "my-gpu-code", "cpu", "viskores:tbb", "viskores", "ship", None
    assert list(map(device_of, names)) == ["gpu"] * 3 + ["cpu"] * 2 + [None] * 3

from dataclasses import replace

import pytest

from benchmarks.choosers import BalancingModel
from insitu_tune import ENGINE_KNOBS, InputError, ModelError, Settings, Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import Oracle
from tests.support.jobs import FIXTURES
from tests.support.models import SEEN, broken_models, peaked_model

USUAL = Workload(10_000, 1_000)


@pytest.fixture
def oracle(tmp_path):
    def make(variant="II", knobs=None, **shape):
        return Oracle(load_model(peaked_model(tmp_path / "m.onnx", **shape)), variant, Knobs(knobs))

    return make


def test_takes_the_best_candidate(oracle):
    settings, reason, speedup, caveat = oracle().decide(USUAL)
    assert 61 <= settings.batch_size <= 67
    assert (settings.delay_send, settings.launch_size, reason, caveat) == (
        False,
        None,
        "model",
        None,
    )
    assert speedup == pytest.approx(1.5, abs=0.01)


def test_keeps_the_default_when_nothing_beats_it(oracle):
    assert oracle(gain=0.99).decide(USUAL) == (Settings(), "no_gain", 1.0, None)


def test_oracle_ii_rejects_the_best_and_does_not_take_the_next(oracle):
    assert oracle("I", batch=5000).decide(USUAL).settings.batch_size > 1000
    assert oracle("II", batch=5000).decide(USUAL)[:3] == (Settings(), "batch_not_under_steps", 1.0)
    assert oracle(knobs={"batch_size": [None, 1000]}, batch=1000).decide(USUAL)[0] == Settings()


def test_oracle_ii_accepts_all_without_delay_send(oracle):
    seen = replace(SEEN, batch_size=None, batch_all=True)
    assert oracle(batch=1000, ranges=seen).decide(USUAL).settings == Settings(None, False)


def test_candidates_stay_within_what_the_model_saw(oracle):
    seen = replace(SEEN, batch_size=(4, 32), delay_send=(True,))
    assert oracle(batch=500, gain=3, ranges=seen).decide(USUAL).settings == Settings(32, True)


def test_batches_further_over_the_steps_than_it_saw_are_not_scored(oracle):
    seen = replace(SEEN, batch_per_step=2)
    decision = oracle("I", batch=5000, gain=3, ranges=seen).decide(Workload(1000, 10))
    assert decision.settings.batch_size == 20


def test_near_the_range_it_says_so_and_far_from_it_does_not_score(oracle):
    near, far = (oracle().decide(Workload(count, 1000)) for count in (3 * 10**6, 10**9))
    assert near.reason == "model"
    assert "outside the range" in near.caveat
    assert far[:3] == (Settings(), "out_of_range", None)
    assert oracle().decide(Workload(0, 0)).settings == Settings()


@pytest.mark.parametrize(
    "name", [FIXTURES / "model-1-wide.onnx", "nn-c", FIXTURES / "table-1-wide.json"]
)
def test_every_kind_of_model_says_what_ranks_it_saw(name):
    model, usual = load_model(name), Workload(30_000, 100)
    for ranks in (None, 2):
        assert Oracle(model, ranks=ranks).decide(usual).caveat is None
    for ranks, warns in ((1, False), (3, False), (20, False), (21, True), (6400, True)):
        oracle = Oracle(model, ranks=ranks)
        if name != "nn-c":  # the range of `wide` is of particles a rank
            usual = replace(usual, particles=15_000 * ranks)
        assert f"only runs on 2 ranks, not on {ranks:,}," in oracle.decide(usual).caveat
        assert (oracle.merits_warning(usual), oracle.merits_warning(Workload(3, 10))) == (
            warns,
            False,
        )


def test_unknown_fields_and_seedings_are_not_scored(oracle):
    sensitive = oracle(fields=("tank", "tokamak"))
    assert sensitive.decide(replace(USUAL, flow_field="Tank")).reason == "model"
    for name in ("astro", None):
        decision = sensitive.decide(replace(USUAL, flow_field=name))
        assert decision[:3] == (Settings(), "unknown_flow_field", None)
        assert "tank, tokamak" in decision.caveat
    assert oracle().decide(replace(USUAL, flow_field="astro")).reason == "model"
    assert (
        oracle(ranges=replace(SEEN, seeding=("region",))).decide(USUAL).reason == "unknown_seeding"
    )


def test_only_listed_values_are_returned(oracle):
    knobs = {"batch_size": [16, None, 128, 10**8], "threads": [2, 4]}
    assert Knobs(knobs).baseline == Settings(extra={"threads": 2})
    assert oracle(knobs=knobs).decide(USUAL).settings == Settings(128, extra={"threads": 2})
    # Without the default, the first value is the one to beat.
    assert oracle(knobs={"batch_size": [8, 64]}, gain=0.9).decide(USUAL).settings == Settings(64)
    assert oracle(knobs={"batch_size": [64, 8]}).decide(USUAL)[:2] == (Settings(64), "no_gain")


@pytest.mark.parametrize(
    "knobs", [{"batch_size": []}, {"batch_size": [0]}, {"a": "bc"}, {"a": 1}, [1]]
)
def test_bad_knobs(knobs):
    with pytest.raises(InputError):
        Knobs(knobs)


def test_unusable_models_raise_one_line(tmp_path):
    for path in [*broken_models(tmp_path), tmp_path]:
        with pytest.raises(ModelError, match=r"^.*model.*\Z"):
            Oracle(load_model(path)).decide(USUAL)


def test_balance_is_chosen_only_as_a_knob_and_on_several_ranks():
    def balances(knobs, ranks):
        oracle = Oracle(BalancingModel(1.7), knobs=Knobs(knobs), ranks=ranks)
        return oracle.decide(USUAL).settings.balance

    assert balances(ENGINE_KNOBS, 2)
    assert balances({"balance": [False, True]}, 64)
    assert not balances(None, 2)
    assert not balances(ENGINE_KNOBS, 1)
    assert balances({"balance": [True], "delay_send": "auto"}, 1)


@pytest.mark.parametrize(
    "name", ["model-1.onnx", "model-1-wide.onnx", "table-1.json", "table-1-wide.json"]
)
def test_a_released_model_chooses_the_same_with_balance_as_a_knob(name):
    model, three = load_model(FIXTURES / name), {n: "auto" for n in ENGINE_KNOBS if n != "balance"}
    region = Workload(model.card.ranges.particles[1], model.card.ranges.steps[1], "region")
    decision = Oracle(model, knobs=Knobs(ENGINE_KNOBS)).decide(region)
    assert decision.predicted_speedup is not None
    assert not decision.settings.balance
    assert decision == Oracle(model, knobs=Knobs(three)).decide(region)


@pytest.mark.parametrize("values", [["static", "dynamic"], [0, 1], [0.1, 0.5]])
def test_a_knob_called_balance_that_is_no_switch_stays_the_users_own(values):
    knobs = Knobs({"balance": iter(values)})
    assert knobs.baseline == Settings(extra={"balance": values[0]})
    assert knobs.values("balance") == [False]

"""A field added to `Settings` reaches the whole tuner, with no other edit."""

import sys

import pytest

from insitu_tune import Tuner, Workload
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.jobs import launcher, run, succeeded

pytestmark = pytest.mark.mpi

_PROGRAM = """
import importlib.util, struct, sys
from pathlib import Path

FIELDS = '''
    spin: bool = field(default=False, kw_only=True, metadata={"help": "x"})
    tile: int | None = field(
        default=None, kw_only=True, metadata={"help": "x", "counts": "particles"}
    )
    def __post_init__'''
spec = importlib.util.find_spec("insitu_tune.core.settings")
module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
exec(Path(spec.origin).read_text().replace("    def __post_init__", FIELDS), vars(module))

from mpi4py import MPI
from insitu_tune import ENGINE_KNOBS, Settings, Tuner, Workload

comm, workload = MPI.COMM_WORLD, Workload(10_000, 1_000, "region")
new = {name: ENGINE_KNOBS[name] for name in ("spin", "tile")}  # a search of six may miss one
for count, knobs in ((200, new), (1, ENGINE_KNOBS)):
    with Tuner(log="cycles.jsonl", knobs=knobs, strict=True) as tuner:
        for _ in range(count):
            settings = tuner.choose(workload)
            assert comm.allgather(settings) == [settings] * 2
            tuner.record((0.6 if settings.spin else 1) * (0.7 if settings.tile else 1))

for model in ("default", "nn-c"):  # which know neither, and so leave both at their baselines
    with Tuner(model, knobs={**ENGINE_KNOBS, "spin": [True], "tile": [7]}, learn=False) as tuner:
        settings = tuner.choose(Workload(2_000, 2_000, "region"))
        assert (settings.spin, settings.tile) == (True, 7)
        assert comm.rank or tuner.decision.reason == "model"

if comm.rank == 0:
    from insitu_tune.reports.report import write_report
    from insitu_tune.runtime.embedded import Decider

    write_report([Path("cycles.jsonl")], Path("report.html"))
    decider = Decider(1)  # C's struct has no such setting, so there it is the caller's own knob
    for knob in ((b"batch_size", 1, 7), (b"spin", 1, 5), (b"threads", 1, 4)):
        decider.list_value(*knob)
    decider.start(None, None, None, 2, 2, 1, 1, 0)
    reply = decider.choose(1, 100, 10, 1, None, None, 0.0)
    assert struct.unpack_from("=6q", reply) == (0, 7, 1, 0, 5, 4)
"""


def test_a_new_switch_and_size_are_broadcast_learned_logged_resumed_and_reported(tmp_path):
    with Tuner(None, log=(log := tmp_path / "cycles.jsonl")) as tuner:  # a line without them
        tuner.choose(Workload(10_000, 1_000, "region"))
        tuner.record(1.0)
    log.write_text(log.read_text().replace('"ranks": 1', '"ranks": 2'))
    command = [*launcher(2), sys.executable, "-m", "mpi4py", "-c", _PROGRAM]
    assert "insitu-tune" not in succeeded(run(command, cwd=tmp_path)).stderr
    old, *_, last = read_cycle_log(log)
    assert [key for key in last if key not in old] == ["spin", "tile"]
    assert (last["reason"], last["seconds"]) == ("resumed", pytest.approx(0.6 * 0.7))
    assert f"spin on, tile {last['tile']}" in (tmp_path / "report.html").read_text()

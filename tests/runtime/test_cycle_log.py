import os
import shutil
import signal
import sys
import time
import tracemalloc
from types import SimpleNamespace

import pytest

from insitu_tune import LogError, Settings, Tuner, Workload
from insitu_tune.runtime.cycle_log import read_cycle_log, writer
from insitu_tune.runtime.cycle_log.reader import cycles_of
from insitu_tune.runtime.cycle_log.schema import Cycle, LineEncoder
from tests.support.jobs import FIXTURES, run, started, succeeded


def _log_cycles(path, count):
    with Tuner(None, log=path) as tuner:
        for _ in range(count):
            with tuner.cycle(Workload(1, 1, name='a "b"\n\u00e9')):
                pass


def test_a_line_has_the_keys_of_format_1_in_order_and_is_read_back_as_written(tmp_path):
    workload = Workload(10, 20, "region", "tank", name='a "b"', imbalance=1.5)
    settings = Settings(3, False, extra={"mode": ("a", 1)})
    run = "r", "m", 2, None, "default", 7, "t"
    full = Cycle(*run, workload, settings, False, "model", "\u00e9", 1.25, 0.5, 9.0, False, 4.5e-5)
    full = Cycle(*full[: Cycle._fields.index("idle_share")], 0.25, 1, 40, -0.5, 0.125, 2.0)
    cycles = [
        full,
        Cycle(skipped=True),
        Cycle(failed=True, baseline=True),
        full,
        full._replace(work=None),
    ]
    (path := tmp_path / "log").write_bytes(b"".join(map(LineEncoder().encode, cycles)))
    assert path.read_text().splitlines()[0] == (
        '{"format": 1, "run_id": "r", "machine": "m", "ranks": 2, "kernel": null, '
        '"model": "default", "cycle": 7, "timestamp": "t", "particles": 10, "steps": 20, '
        '"seeding": "region", "flow_field": "tank", "name": "a \\"b\\"", "imbalance": 1.5, '
        '"batch_size": 3, "delay_send": false, "launch_size": null, "balance": false, '
        '"extra": {"mode": ["a", 1]}, '
        '"baseline": false, "reason": "model", "caveat": "\\u00e9", "predicted_speedup": 1.25, '
        '"seconds": 0.5, "work": 9.0, "failed": false, "decision_seconds": 0.0000450, '
        '"idle_share": 0.25, "busiest_rank": 1, "simulation_cycle": 40, "simulation_time": -0.5, '
        '"setup_seconds": 0.125, "output_seconds": 2.0, "cut_off": false, "skipped": false}'
    )
    records = list(read_cycle_log(path))
    assert (list(records[1]), records[1]["particles"]) == (list(records[0]), None)
    assert list(cycles_of(records)) == cycles


def test_a_line_torn_anywhere_costs_only_itself(tmp_path):
    path = tmp_path / "new" / "cycles.jsonl"
    _log_cycles(path, 2)
    whole = path.read_bytes()
    for length in range(whole.index(b"\n") + 1, len(whole) - 1, 23):
        path.write_bytes(whole[:length])
        _log_cycles(path, 2)
        records = list(read_cycle_log(path))
        assert [record["cycle"] for record in records] == [0, 0, 1]
        assert records[2]["name"] == 'a "b"\n\u00e9'
        assert records[0]["run_id"] != records[1]["run_id"]


_FOREVER = """
import sys
from insitu_tune import Tuner, Workload
tuner = Tuner(None, log=sys.argv[1])
while True:
    with tuner.cycle(Workload(1, 1)):
        pass
"""


def test_a_killed_run_keeps_every_finished_line(tmp_path):
    path = tmp_path / "cycles.jsonl"
    with started([sys.executable, "-c", _FOREVER, path]) as process:
        while process.poll() is None and not (path.exists() and path.stat().st_size > 50_000):
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    finished = path.read_bytes().count(b"\n")
    _log_cycles(path, 1)
    cycles = [record["cycle"] for record in read_cycle_log(path)]
    assert finished > 50
    assert cycles == [*range(finished), 0]


def test_a_log_saved_by_an_editor_reads_the_same(tmp_path):
    path = tmp_path / "cycles.jsonl"
    _log_cycles(path, 3)
    expected = list(read_cycle_log(path))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert list(read_cycle_log(path)) == expected


def test_torn_lines_are_counted_and_a_record_that_follows_one_is_kept(tmp_path, caplog):
    _log_cycles(path := tmp_path / "cycles.jsonl", 5)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text(lines[0] + lines[1][:90] + "\n" + lines[2][:40] + lines[3] + lines[4][:9])
    assert [record["cycle"] for record in read_cycle_log(path)] == [0, 3]
    assert caplog.messages == [
        f"insitu-tune: warning: {path}: passed over 2 torn lines, from line 2"
    ]


@pytest.mark.parametrize(
    "content",
    [
        *((FIXTURES / name).read_bytes() for name in ("corpus-1.csv", "model-1.onnx")),
        *((FIXTURES / name).read_bytes() for name in ("table-1.json", "assessment-1.json")),
        b'{"step": 1, "loss": 0.5}\n',
        b'{"format": 1, "kind": "mine"}',
        b"{" + b'"a": 1, ' * 200_000,
    ],
    ids=len,
)
def test_a_file_that_is_no_log_is_left_alone(content, tmp_path, caplog):
    (path := tmp_path / "cycles.jsonl").write_bytes(content)
    _log_cycles(path, 2)
    assert len(caplog.records) == 1
    assert "is not a cycle log" in caplog.text
    with pytest.raises(LogError, match="is not a cycle log"):
        Tuner(None, log=path, strict=True)
    assert path.read_bytes() == content


@pytest.mark.parametrize("content", [b"", b"\n", b"\0" * 600, b"{", b'{"format": 1, "run_id": "r'])
def test_a_log_that_lost_its_only_line_is_continued(content, tmp_path, caplog):
    (path := tmp_path / "cycles.jsonl").write_bytes(content)
    _log_cycles(path, 2)
    assert not caplog.records
    assert [record["cycle"] for record in read_cycle_log(path)] == [0, 1]


def test_the_log_may_share_a_batch_jobs_output(tmp_path):
    (path := tmp_path / "job.out").write_text("started\n")
    code = "from tests.runtime.test_cycle_log import _log_cycles; _log_cycles('/dev/stdout', 2)"
    succeeded(run(["sh", "-c", '"$0" -c "$1" >> "$2"', sys.executable, code, path]))
    assert path.read_text().count('"cycle"') == 2


def test_a_restart_holds_neither_the_log_nor_the_workloads_that_it_has_dropped(tmp_path):
    def peak(count):
        path.write_text("".join(line.replace("NAME", str(n // 2)) for n in range(count)))
        tracemalloc.start()
        try:
            Tuner(None, log=path).close()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with Tuner(None, log=(path := tmp_path / "cycles.jsonl")) as tuner:
        tuner.choose(Workload(1, 1, name="NAME"))
        tuner.record(1.0)
    line = path.read_text()
    assert peak(900) - peak(300) < 600 * 2 * len(line)


def test_only_a_regular_file_in_a_known_format_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "table").write_text("x,y\n")
    (tmp_path / "newer").write_text('{"format": 2}\n')
    causes = {"pipe": "regular", "table": "line 1", "newer": "format 2", "absent": "No such"}
    for name, cause in causes.items():
        with pytest.raises(LogError, match=cause):
            list(read_cycle_log(tmp_path / name))


def _rotate(path):
    path.rename(path.with_name("rotated"))
    path.touch()


_MISHAPS = {
    "deleted": os.remove,
    "folder deleted": lambda path: shutil.rmtree(path.parent),
    "renamed": lambda path: path.rename(path.with_name("rotated")),
    "rotated": _rotate,
}


def _cycles_in(path):
    return [record["cycle"] for record in read_cycle_log(path)] if path.exists() else []


def _a_cycle(tuner):
    with tuner.cycle(Workload(1, 1)):
        pass


@pytest.fixture
def clock(monkeypatch):
    """The log's clock, which moves by `tick` at each reading."""
    clock = SimpleNamespace(now=0.0, tick=0.0)

    def read():
        clock.now += clock.tick
        return clock.now

    monkeypatch.setattr(writer, "perf_counter", read)
    return clock


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("mishap", _MISHAPS)
@pytest.mark.usefixtures("clock")
def test_a_log_that_goes_in_mid_run_is_opened_anew(mishap, strict, tmp_path, caplog):
    with Tuner(None, log=(path := tmp_path / "out/log"), strict=strict) as tuner:
        for cycle in range(6):
            if cycle in (2, 4):
                _MISHAPS[mishap](path)
            _a_cycle(tuner)
        assert _cycles_in(path) == [4, 5]
    assert _cycles_in(path.with_name("rotated")) == ([] if "deleted" in mishap else [2, 3])
    assert ["removed or replaced" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("mishap", _MISHAPS)
def test_a_slow_file_system_is_seldom_asked_and_no_later_line_is_lost(
    mishap, clock, tmp_path, monkeypatch
):
    clock.tick, asked, stat = 0.001, [], os.stat
    with Tuner(None, log=(path := tmp_path / "out/log")) as tuner:
        _a_cycle(tuner)
        _MISHAPS[mishap](path)
        with monkeypatch.context() as patch:
            patch.setattr(os, "stat", lambda name, **how: asked.append(name) or stat(name, **how))
            for _ in range(20):
                _a_cycle(tuner)
    assert path not in asked
    found = _cycles_in(path.with_name("rotated")) + _cycles_in(path)
    assert found == [*range("deleted" in mishap, 21)]


@pytest.mark.usefixtures("clock")
def test_lines_wait_while_another_file_has_the_logs_name(tmp_path, caplog):
    with Tuner(None, log=(path := tmp_path / "log")) as tuner:
        path.unlink()
        path.write_text("x,y\n")
        _a_cycle(tuner)
        assert path.read_text() == "x,y\n"
        assert "has taken its place" in caplog.text
        path.unlink()
    assert _cycles_in(path) == [0]


def test_a_log_stays_where_it_is_when_the_program_changes_its_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    with Tuner(None, log="log") as tuner:
        os.mkdir("inner")
        os.chdir("inner")
        _a_cycle(tuner)
    assert (_cycles_in(tmp_path / "log"), os.listdir(), caplog.messages) == ([0], [], [])

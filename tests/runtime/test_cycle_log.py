import os
import signal
import sys
import time
import tracemalloc

import pytest

from insitu_tune import LogError, Tuner, Workload
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.jobs import FIXTURES, run, started, succeeded


def _log_cycles(path, count):
    with Tuner(None, log=path) as tuner:
        for _ in range(count):
            with tuner.cycle(Workload(1, 1, name='a "b"\n\u00e9')):
                pass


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
    assert len(list(read_cycle_log(path))) == 2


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

import os
import signal
import sys
import time

import pytest

from insitu_tune import LogError, Tuner, Workload
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.jobs import started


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


def test_only_a_regular_file_in_a_known_format_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "table").write_text("x,y\n")
    (tmp_path / "newer").write_text('{"format": 2}\n')
    causes = {"pipe": "regular", "table": "line 1", "newer": "format 2", "absent": "No such"}
    for name, cause in causes.items():
        with pytest.raises(LogError, match=cause):
            list(read_cycle_log(tmp_path / name))

import json
import re
import sys
from html.parser import HTMLParser

import pytest

from insitu_tune import InsituTuneError, Tuner, Workload
from insitu_tune.reports.report import write_report
from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.runtime.cycle_log.schema import LineEncoder
from tests.reports.logs import ran, skipped
from tests.support.jobs import FIXTURES, launcher, run, succeeded

NASTY = '<script>alert(1)</script> "$\\frac$" {{7*7}} 流れ'


class _Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "srcset", "href")]

    def handle_data(self, data):
        self.text += data


def _report(source, folder):
    write_report([source], folder / "report.html")
    page = _Page(folder / "report.html")
    assert all(re.match("data:image/png|#", link) for link in page.links)
    assert not page.tags & {"script", "link"}
    return page


def test_a_log_shows_its_saving_and_users_text_stays_text(tmp_path):
    with Tuner(None, log=tmp_path / "cycles.jsonl", kernel=NASTY) as tuner:
        for cycle in range(80):
            settings = tuner.choose(Workload(1_000, 1_000, flow_field=NASTY, name=NASTY))
            tuner.record((1 if settings.delay_send else 0.5) + 0.01 * (cycle % 3))
        tuner.choose(Workload(0, 0))  # and never recorded
    page = _report(tmp_path, tmp_path)
    assert page.text.count(NASTY) >= 3
    assert str(tuner.summary()).partition("or ")[2][:5] in page.text
    assert all(word in page.text for word in ("Predicted against", "learned", "1 more failed"))


def test_a_log_without_baseline_cycles_says_that_it_cannot_tell(tmp_path):
    with Tuner(log=tmp_path / "cycles.jsonl", knobs={"batch_size": [8]}) as tuner:
        tuner.choose(Workload(5, 50))
        tuner.record(1)
    log = tmp_path / "cycles.jsonl"
    log.write_text(log.read_text().replace('"baseline": true', '"baseline": false'))
    assert "Cannot tell" in _report(log, tmp_path).text


@pytest.mark.parametrize(
    ("name", "word"), [("corpus-1.csv", "Coverage"), ("cycles-1.jsonl", "Reasons")]
)
def test_files_of_format_1_have_reports(tmp_path, name, word):
    page = _report(FIXTURES / name, tmp_path)
    assert word in page.text
    assert page.text.count("Speedup over the default by batch size") == name.endswith(".csv")
    assert "img" in page.tags
    assert ("does not say how long the ranks waited" in page.text) == name.endswith(".jsonl")


_HOOKED = """
import numpy as np
from mpi4py import MPI
from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook

block = Block(np.full((5, 5, 5, 3), 0.01), origin=(4 * MPI.COMM_WORLD.rank, 0, 0), spacing=1)
task = {"particles": 50, "steps": 9, "step_size": 0.1, "every": 10, "output": "ends.csv"}
for cycles, budget in ((range(40), None), (range(20, 60), 1e-9)):
    with AdvectionHook(**task, budget=budget, log="cycles.jsonl", strict=True) as hook:
        for cycle in cycles:
            hook(block, cycle, cycle / 4)
"""


@pytest.mark.mpi
def test_a_hooks_log_shows_its_parts_its_restart_and_its_skipped_cycles(tmp_path):
    succeeded(run([*launcher(2), sys.executable, "-m", "mpi4py", "-c", _HOOKED], cwd=tmp_path))
    text = _report(tmp_path, tmp_path).text
    parts = r"5 cycles took (\S+) (m?s): (\d+)% set-up, (\d+)% stepping, (\d+)% waiting and (\d+)%"
    whole, unit, *shares = re.search(parts, text).groups()
    keys = "setup_seconds", "seconds", "output_seconds"
    logged = sum(r[key] or 0 for r in read_cycle_log(tmp_path / "cycles.jsonl") for key in keys)
    assert float(whole) / (1e3 if unit == "ms" else 1) == pytest.approx(logged, rel=0.01)
    assert sum(map(int, shares)) == pytest.approx(100, abs=2)
    assert "restarted once: at cycle 20, having reached 30" in text
    assert "skipped 3 of 8 due cycles, to keep its budget" in text
    assert "failed" not in text


def _written(folder, cycles):
    (folder / "cycles.jsonl").write_bytes(b"".join(map(LineEncoder().encode, cycles)))
    return folder


def test_a_long_log_gives_a_short_page_that_still_names_its_slowest_cycle(tmp_path):
    cycles = [ran(n, run_id=f"run {n // 50}", seconds=1 + n % 7 / 5) for n in range(3_000)]
    cycles[1_234] = ran(1_234, run_id="run 24", output_seconds=900.0)
    text = _report(_written(tmp_path, cycles), tmp_path).text
    assert re.search(r"12,340 \(t = 617\)\s*15 min\s*output took longer", text)
    assert "restarted 59 times." in text
    assert len(text) < 12_000


_NEW_KEYS = "idle_share", "busiest_rank", "simulation_cycle", "simulation_time"
_NEW_KEYS += "setup_seconds", "output_seconds"


@pytest.mark.filterwarnings("error")
def test_nulls_and_absurd_figures_in_the_keys_for_waiting_give_a_page(tmp_path):
    lines = [json.loads(LineEncoder().encode(ran(n))) for n in range(20)]
    for n, key in enumerate(_NEW_KEYS):
        lines[n][key] = None
        lines[6 + n][key] = 2**63 - 1 if key.endswith(("rank", "cycle")) else 1e308
    lines[0] |= {"simulation_cycle": None, "cycle": NASTY}
    (tmp_path / "cycles.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    text = _report(tmp_path, tmp_path).text
    assert "20 cycles took 23.6 s" in text  # four figures of 0.1 s are missing
    assert not re.search(r"\b(nan|inf|None)\b", text)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cycle", "words"),
    [(skipped(0), "1 more was skipped"), (ran(0, seconds=None, failed=True), "1 cycle failed")],
)
def test_a_log_in_which_nothing_ran_says_so(tmp_path, cycle, words):
    assert words in _report(_written(tmp_path, [cycle]), tmp_path).text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ('{"a": 1}\n', "not a line of a cycle log"),
        ('{"format": 1, "cycle": 3}\n', "cycle 3 is damaged"),
        ('{\n "kind": "validation",\n "form', "not a whole"),
        ('{"kind": "validation", "format": 1}', "damaged"),
        ('{"kind": "assessment", "format": 7}', "format 7"),
    ],
)
def test_other_files_are_refused(tmp_path, content, cause):
    (source := tmp_path / "file").write_text(content)
    with pytest.raises(InsituTuneError, match=cause):
        write_report([source], tmp_path / "report.html")
    with pytest.raises(InsituTuneError, match="another file"):
        write_report([source], source)

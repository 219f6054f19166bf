import re
from html.parser import HTMLParser

import pytest

from insitu_tune import InsituTuneError, Tuner, Workload
from insitu_tune.reports.report import write_report
from tests.support.jobs import FIXTURES

NASTY = '<script>alert(1)</script> "$\\frac$" {{7*7}} 流れ'


class _Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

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

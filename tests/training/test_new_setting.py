"""A field added to `Settings` reaches the corpus, templates and reports with no other edit."""

import csv
import json
import shutil
import sys

from tests.support.jobs import FIXTURES, ROOT, run, succeeded

FIELDS = """\
    prefetch: bool = field(default=False, kw_only=True, metadata={"help": "x"})
    queue_size: int | None = field(
        default=None, kw_only=True, metadata={"help": "x", "counts": "particles"}
    )
"""
SCRIPT = """
import json
from dataclasses import replace
from pathlib import Path
from insitu_tune.reports.report import write_report
from insitu_tune.training import Assessment, Sweep, open_runner, read_corpus
from insitu_tune.training.corpus.writer import CorpusWriter

path = Path("corpus.csv")
old = read_corpus([path]).runs
template = "echo seconds={queue_size}{prefetch:1/2} {batch_size}"
Sweep(path, runner=open_runner(command=template), particles=[7], steps=[99], gaps=0).run()
runs = read_corpus([path]).runs
assert runs[: len(old)] == old
for change in ({"prefetch": True}, {"queue_size": 5}):
    changed = runs[-1]._replace(settings=replace(runs[-1].settings, **change))
    CorpusWriter(path).append(changed)
    assert read_corpus([path]).runs[-1] == changed
write_report([path], Path("report.html"))
print(json.dumps([Assessment([path], [name]).notes for name in ("nn-c", "wide")]))
"""


def test_an_old_corpus_is_continued_and_no_model_trains_on_what_it_cannot_read(tmp_path):
    package = tmp_path / "insitu_tune"
    shutil.copytree(ROOT / "insitu_tune", package)
    source, end = (package / "core/settings.py").read_text(), "\n    def __post_init__("
    (package / "core/settings.py").write_text(source.replace(end, FIELDS + end))
    old = shutil.copy(FIXTURES / "corpus-1.csv", tmp_path / "corpus.csv").read_text().splitlines()
    done = succeeded(run([sys.executable, "-c", SCRIPT], cwd=tmp_path))

    rows = list(csv.DictReader((tmp_path / "corpus.csv").read_text().splitlines()))
    values = [(row["prefetch"], row["queue_size"]) for row in rows]
    assert values == [("false", "all")] * (len(rows) - 2) + [("true", "all"), ("false", "5")]
    assert {row["seconds"] for row in rows[len(old) - 1 :]} == {"72.0"}
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in (">prefetch</th>", "queue size over particles"))
    for notes in json.loads(done.stdout):
        for name in ("prefetch", "queue_size"):
            assert f"1 of the runs left out: they set {name}, which the models do not have" in notes

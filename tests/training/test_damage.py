"""Random damage to a file gives a result or one of our errors, never a traceback or a warning.

`INSITU_TUNE_TEST_DAMAGE_CASES=2000` tries more than the few that every run has time for.
"""

import json
import os
import random
import re
from contextlib import suppress

import pytest

from insitu_tune import InsituTuneError, Tuner, Workload
from insitu_tune.core.features import WideFeatures
from insitu_tune.reports.report import write_report
from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.corpus.samples import select_samples
from insitu_tune.training.evaluation.assessment import Assessment
from insitu_tune.training.evaluation.validation import Validation
from insitu_tune.training.timing.sweep import Sweep
from tests.support.corpora import NoisyRunner

pytestmark = pytest.mark.filterwarnings("error")

COUNT = int(os.environ.get("INSITU_TUNE_TEST_DAMAGE_CASES", 100))
WHAT = {"particles": [100], "steps": [20]}
VALUE = re.compile(rb'"[^"\n]*"(?!:)|(?<![\w"])-?\w[\w.+-]*(?=[,\n}\]])|(?<=,)(?=,)|\[[^][]*\]')
ODD = b"""0 -1 0.5 1e308 1e-320 1e999 NaN -Infinity 9223372036854775807 null true all [] {} [[1]]
{"a":{}} "" "x" "\\ud800" " \xff \x00 , \n""".split(b" ")


def _damaged(content, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 1, 5, 200])
        if rng.random() < 0.7 and (values := list(VALUE.finditer(content))):
            (start, end), new = rng.choice(values).span(), rng.choice(ODD)
        elif rng.random() < 0.2:
            end, new = len(content), b""
        else:
            new = rng.choice([b"", rng.randbytes(3), content[start:end] * 2, bytes(end - start)])
        content = content[:start] + new + content[end:]
    return content


def _sweep(folder):
    return Sweep(
        folder / "corpus.csv", runner=NoisyRunner(fields="a"), trials=6, gaps=0, **WHAT
    ).run()


def _validate(folder):
    options = {"corpora": [folder / "corpus.csv"], "repeats": 2, **WHAT}
    Validation(NoisyRunner(fields="a"), folder, ["nn-c"], **options).run()


def _read(path):
    samples = select_samples(read_corpus([path]).runs, WideFeatures.settings)
    samples.encode(WideFeatures())
    samples.encode(samples.features(sensitive=True))
    samples.ranges()


def _report(path):
    write_report([path], path.with_name("report.html"))


USES = {
    "read": _read,
    "report": _report,
    "sweep": lambda path: _sweep(path.parent),
    "validate": lambda path: _validate(path.parent),
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    _sweep(folder)
    _validate(folder)
    assessment = Assessment([folder / "corpus.csv"], ["linear"])
    assessment.write(assessment.run(), folder)
    with Tuner(log=folder / "cycles.jsonl") as tuner:
        for cycle in range(25):
            settings = tuner.choose(Workload(2_000, 1_000, "region", imbalance=2))
            tuner.record(1 + settings.delay_send + 0.01 * (cycle % 3), work=1e6)
    # So that a seed does the same damage in every run.
    fixed = {"machine": "m", "run_id": "r", "timestamp": "2025-01-01", "decision_seconds": 1e-4}
    records = [json.dumps(record | fixed) for record in read_cycle_log(folder / "cycles.jsonl")]
    (folder / "cycles.jsonl").write_text("\n".join(records) + "\n")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "use"),
    [
        *(("corpus.csv", use) for use in USES),
        ("cycles.jsonl", "read"),
        ("cycles.jsonl", "report"),
        ("runs.csv", "validate"),
        ("assessment.json", "report"),
        ("validation.json", "report"),
    ],
)
def test_damage_gives_no_traceback(originals, tmp_path, name, use):
    path = tmp_path / name
    (tmp_path / "corpus.csv").write_bytes(originals["corpus.csv"])
    path.write_bytes(originals[name])
    USES[use](path)
    for seed in range(COUNT // {"report": 30, "validate": 5}.get(use, 1)):  # those are slow
        path.write_bytes(_damaged(originals[name], random.Random(seed)))
        print("seed", seed)
        with suppress(InsituTuneError):
            USES[use](path)


@pytest.mark.parametrize("figure", [b"1e308", b"1e-320"])
def test_a_time_that_nothing_measured_is_refused_or_a_failed_cycle(originals, tmp_path, figure):
    (corpus := tmp_path / "corpus.csv").write_bytes(
        originals["corpus.csv"] + b"a,whole,1,1,1,0,all,0,%b,,,,,,,,,,,,1\n" % figure
    )
    with pytest.raises(InsituTuneError, match="column seconds"):
        _read(corpus)
    (log := tmp_path / "cycles.jsonl").write_bytes(
        re.sub(rb'"seconds": [\d.]+', b'"seconds": ' + figure, originals["cycles.jsonl"], count=3)
    )
    assert "3 of the cycles left out: they failed" in read_corpus([log]).notes[0]

"""Programs written against a release keep working. Its record is in fixtures/interface-VERSION.

Never edit a record to make these pass: restore what was lost, and add the new thing beside it.
"""

import json
import os
import shutil
import struct
import sys
from pathlib import Path

import pytest

from insitu_tune import Tuner, Workload
from insitu_tune.hooks.hosted import default_config
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support import interface
from tests.support.jobs import FIXTURES, ROOT, cli, run, succeeded, system_launcher

RECORD = FIXTURES / "interface-0.1.0"
SYSTEM = {"PATH": "/usr/local/bin:/usr/bin:/bin"}  # not the mpich wheel, which has no Fortran


def test_python_names_flags_and_hook_options():
    describe = [sys.executable, "-P", interface.__file__, ROOT / "docs/python.md"]
    today = json.loads(succeeded(run(describe)).stdout)
    assert not [*interface.breaks(json.loads((RECORD / "facts.json").read_text()), today)]


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ({"g": [], "g(a)": ["required"], "f(c)": ["default 1"]}, []),
        ({"f(a)": ["at 0", "default 1"]}, []),
        ({"f(b)": None}, ["f(b) is gone"]),
        ({"f(b)": ["at 1", "default 2"]}, ["f(b) has lost ['default 1']"]),
        ({"f(a)": ["at 1", "required"]}, ["f(a) has lost ['at 0']"]),
        ({"f(c)": ["required"]}, ["f(c) is newly required"]),
    ],
)
def test_only_additions_are_compatible(change, broken):
    recorded = {"f": [], "f(a)": ["at 0", "required"], "f(b)": ["at 1", "default 1"]}
    today = {name: known for name, known in (recorded | change).items() if known is not None}
    assert [text.partition(";")[0] for text in interface.breaks(recorded, today)] == broken


@pytest.mark.parametrize(
    "name", ["INSITU_TUNE_MACHINE", "NERSC_HOST", "LMOD_SYSTEM_NAME", "SLURM_CLUSTER_NAME"]
)
def test_environment_variables_of_python(name, tmp_path, monkeypatch):
    given = {name: "site", "INSITU_TUNE": "off", "INSITU_TUNE_CONFIG": "run.toml"}
    for other in ("INSITU_TUNE_MACHINE", "NERSC_HOST", "LMOD_SYSTEM_NAME", "INSITU_TUNE_CONFIG"):
        monkeypatch.delenv(other, raising=False)
    assert default_config() == "insitu-tune.toml"
    for variable in given.items():
        monkeypatch.setenv(*variable)
    with Tuner(log=tmp_path / "log") as tuner, tuner.cycle(Workload(1, 1)):
        assert default_config() == "run.toml"
    (record,) = read_cycle_log(tmp_path / "log")
    assert (record["reason"], record["machine"].split()[0]) == ("off", "site")


@pytest.mark.parametrize(
    ("host", "script", "words"),
    [
        ("ascent", "insitu_tune_extract.py", []),
        ("catalyst", "insitu_tune_pipeline.py", ["--config", "--channel", "INSITU_TUNE_CHANNEL"]),
    ],
)
def test_the_hosts_scripts(host, script, words):
    text = Path(succeeded(cli("adaptor", "path", host)).stdout.strip(), script).read_text()
    assert [word for word in words if f'"{word}"' not in text] == []


def test_what_a_built_c_library_calls_in_python(tmp_path):
    """It passes everything by position, and copies each reply into a struct of this layout."""
    from insitu_tune.runtime.embedded import Decider

    def call(method, *arguments):
        *numbers, text = struct.unpack("=12q512s", getattr(decider, method)(*arguments))
        return numbers[:5], text.rstrip(b"\0")

    decider, log = Decider(1), bytes(tmp_path / "log")
    for knob in ((b"batch_size", 1, 7), (b"delay_send", 1, 1), (b"launch_size", 1, 9)):
        call("list_value", *knob)
    call("list_value", b"threads", 1, 4)
    assert call("start", b"default", log, b"mine", 3, 2, 1, 1, 0) == ([0, 7, 1, 9, 4], b"")
    assert call("choose", 1, 100, 10, 1, b"tank", b"lines", 1.5) == ([0, 7, 1, 9, 4], b"")
    call("finish", 2.0, 5.0, 0)
    assert call("summary")[1]
    assert call("choose", 0, 0, 0, 0, None, None, 0.0)[0][0] == 1
    assert call("close")[0][0] == 0
    (record,) = read_cycle_log(tmp_path / "log")
    assert record.items() >= (_LOGGED | {"ranks": 3, "seconds": 2, "work": 5}).items()
    for model, log, status in ((b"absent.onnx", None, 2), (None, bytes(tmp_path), 3)):
        decider = Decider(1)
        assert call("start", model, log, None, 1, 2, 1, 1, 0)[0][0] == status


_LOGGED = {"particles": 100, "steps": 10, "seeding": "region", "flow_field": "tank"}
_LOGGED |= {"name": "lines", "imbalance": 1.5, "kernel": "mine", "extra": {"threads": 4}}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The record's programs, built against today's C interface."""
    for tool in ("cmake", "mpicc", "mpifort", "gfortran"):
        if not shutil.which(tool, path=SYSTEM["PATH"]):
            pytest.skip(f"the system has no {tool}")
    folder = tmp_path_factory.mktemp("released")
    done = cli("adaptor", "build", "c", env=SYSTEM | {"INSITU_TUNE_CACHE": str(folder)})
    prefix = Path(succeeded(done).stdout.strip())
    assert prefix.is_relative_to(folder)
    assert (prefix / "lib/libinsitu_tune.so.1").exists()  # the name that built programs load
    succeeded(run(["cmake", "-S", RECORD, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}"], SYSTEM))
    succeeded(run(["cmake", "--build", folder], SYSTEM))
    return folder


def test_c(built):
    command = [*system_launcher(1), built / "in_c"]
    assert succeeded(run(command)).stdout == "default 0 2 1 0 0 -1\n"
    assert "/absent.so" in run(command, {"INSITU_TUNE_LIBPYTHON": "/absent.so"}).stderr
    bare = {"INSITU_TUNE_PYTHON": os.path.realpath(sys.executable), "PYTHONPATH": ""}
    assert "No module" in run(command, bare).stderr


def test_fortran(built, tmp_path):
    succeeded(run([*system_launcher(1), built / "in_fortran"], cwd=tmp_path))
    records = list(read_cycle_log(tmp_path / "log"))
    assert [{key: record[key] for key in _LOGGED} for record in records] == [_LOGGED] * 6
    assert [(r["seconds"], r["work"]) for r in records] == [(2, 5), (2, 5), (None, None)] * 2

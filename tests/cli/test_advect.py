import csv
import itertools

import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from insitu_tune.core.settings import SETTINGS, Settings, Size
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.cli.commands import here, in_one_job
from tests.support.jobs import assert_one_line_error, cli, succeeded
from tests.support.models import peaked_model

USUAL = "tokamak:16 --steps 200 --step-size 0.02 --particles 300"


def _rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def _points(rows, prefix=""):
    return np.array([[row[prefix + axis] for axis in "xyz"] for row in rows], float)


@pytest.mark.parametrize("kernel", ["cpu", "viskores"], indirect=True)
def test_end_points_agree_with_visit(real_fields, tmp_path, kernel):
    table, commands, expected = _rows(real_fields / "end-points.csv"), [], {}
    for name, group in itertools.groupby(table, lambda row: row["file"]):
        rows = list(group)
        seeds, out = (tmp_path / f"{kind}-{len(commands)}.csv" for kind in ("seeds", "ends"))
        np.savetxt(seeds, _points(rows, "seed_"), delimiter=",")
        flags = [
            f"--{key.replace('_', '-')}={rows[0][key]}" for key in ("array", "steps", "step_size")
        ]
        flags += ["--seeds", seeds, "--blocks", "2x2x2", "--kernel", kernel, "--out", out]
        commands.append(["advect", real_fields / name, *flags])
        expected[out] = _points(rows, "end_")
    assert len(expected) >= 3
    for done, (out, ends) in zip(in_one_job(2, commands), expected.items(), strict=True):
        succeeded(done)
        assert np.linalg.norm(_points(_rows(out)) - ends, axis=1).max() < 1e-3


@pytest.mark.parametrize("name", ["carotid.vtk", "office.binary.vtk"])
def test_other_real_files_need_no_array_name(real_fields, tmp_path, name):
    flags = ["--steps", "20", "--step-size", "0.05", "--particles", "200"]
    succeeded(here("advect", real_fields / name, *flags, "--out", tmp_path / "ends.npz"))
    assert np.load(tmp_path / "ends.npz")["steps"].mean() > 5


def test_every_way_of_running_and_writing_gives_the_same_particles(tmp_path):
    log, model = tmp_path / "cycles.jsonl", peaked_model(tmp_path / "model.onnx")
    start = ["advect", *USUAL.split(), "--log", log, "--out"]
    fixed = ["--batch-size", "7", "--no-delay-send", "--launch-size", "all", "--blocks", "2x3x1"]
    succeeded(here(*start, tmp_path / "a.csv", "--delay-send"))
    succeeded(cli(*start, tmp_path / "a.npz", *fixed, ranks=3))
    done = succeeded(cli(*start, tmp_path / "a.vtp", "--model", model, "--cycles", 2, "--ranks", 2))
    first, second, last = done.stdout.splitlines()

    rows, archive = _rows(tmp_path / "a.csv"), np.load(tmp_path / "a.npz")
    for number, line in enumerate((first, second)):
        assert line.startswith(f"cycle {number}: {archive['steps'].sum():,} steps in ")
    counts = zip(*np.unique(archive["status"], return_counts=True), strict=True)
    assert last == f"{tmp_path}/a.vtp: 300 particles" + "".join(f", {n} {s}" for s, n in counts)
    assert done.stderr.count("2 cycles took") == 1
    assert list(rows[0]) == ["id", "x", "y", "z", "steps", "status"]
    assert [int(row["id"]) for row in rows] == list(range(300))
    assert [row["status"] for row in rows] == archive["status"].tolist()
    assert (_points(rows) == archive["positions"]).all()
    reader = vtkXMLPolyDataReader()
    reader.SetFileName(str(tmp_path / "a.vtp"))
    reader.Update()
    assert (vtk_to_numpy(reader.GetOutput().GetPoints().GetData()) == archive["positions"]).all()
    assert reader.GetOutput().GetNumberOfVerts() == 300

    records = list(read_cycle_log(log))
    reasons = [(record["ranks"], record["reason"]) for record in records]
    assert reasons == [(1, "fixed"), (3, "fixed"), (2, "model"), (2, "measure")]
    assert (records[1]["batch_size"], records[1]["delay_send"]) == (7, False)
    assert {record["work"] for record in records} == {archive["steps"].sum()}


BAD_INPUT = [  # what is replaced in the usual flags, by what, and the cause that is named
    ("tokamak:16", "absent.vtk", "no such file"),
    ("300", "-5", "--particles"),
    ("300", "300 --batch-size 0", "--batch-size"),
    ("0.02", "0", "step size"),
    ("0.02", "nan", "step size"),
    ("0.02", "fast", "--step-size"),
    ("--particles 300", "--seeds absent.csv", "absent.csv"),
    ("--particles 300", "", "either --particles (a count) or --seeds"),
    ("300", "300 --columns a,b,c", "--columns is for a file of --seeds"),
    ("300", "300 --blocks 99x1x1", "cannot be cut"),
    ("300", "300 --model absent.onnx", "absent.onnx"),
    ("300", "300 --model a --batch-size 2", "not both"),
    ("300", "300 --out ends.txt", "must end in"),
    ("300", "300 --out /dev/null/ends.csv", "cannot write"),
    ("300", "300 --colour red", "--colour"),
]


def _advect(old, new):
    return ["advect", "--out", "ends.csv", "--log", "log", *USUAL.replace(old, new).split()]


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_bad_input_gets_one_line_and_no_file(tmp_path, ranks):
    cases = BAD_INPUT + [("300", "300 --ranks 4", "leave out --ranks")] * (ranks > 1)
    ends = in_one_job(ranks, [_advect(old, new) for old, new, _ in cases], cwd=tmp_path)
    for done, (*_, cause) in zip(ends, cases, strict=True):
        assert_one_line_error(done, cause)
        assert (done.returncode, done.stdout) == (2, "")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.mpi
def test_the_line_is_printed_before_a_launcher_ends_the_job(tmp_path):
    done = cli(*_advect("300", "300 --batch-size 0"), ranks=4, cwd=tmp_path)
    assert_one_line_error(done, "--batch-size")
    assert (done.stdout, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("command", [f"advect {USUAL}", "ftle tank:4 --steps 1 --step-size 0.01"])
def test_each_setting_has_a_flag_that_fixes_it(tmp_path, command, name):
    setting, word = SETTINGS[name], name.replace("_", "-")
    if isinstance(setting, Size):
        value, flag = 7, f"--{word}=7"
    else:
        value, flag = not setting.default, f"--no-{word}" if setting.default else f"--{word}"
    succeeded(here(*command.split(), flag, "--out=a.npz", "--log=log", cwd=tmp_path))
    (record,) = read_cycle_log(tmp_path / "log")
    assert record.items() >= (Settings(**{name: value}).by_name() | {"reason": "fixed"}).items()


def test_a_command_needs_somewhere_to_write():
    assert_one_line_error(here("advect", *USUAL.split()), "give --out, or --plot")

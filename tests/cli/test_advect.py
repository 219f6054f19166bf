import csv
import itertools

import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from insitu_tune.runtime.cycle_log import read_cycle_log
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
    seeds, out = tmp_path / "seeds.csv", tmp_path / "ends.csv"
    table = _rows(real_fields / "end-points.csv")
    assert table
    for name, group in itertools.groupby(table, lambda row: row["file"]):
        rows = list(group)
        np.savetxt(seeds, _points(rows, "seed_"), delimiter=",")
        flags = [
            f"--{key.replace('_', '-')}={rows[0][key]}" for key in ("array", "steps", "step_size")
        ]
        flags += ["--seeds", seeds, "--blocks", "2x2x2", "--kernel", kernel, "--out", out]
        succeeded(cli("advect", real_fields / name, *flags, ranks=2))
        assert np.linalg.norm(_points(_rows(out)) - _points(rows, "end_"), axis=1).max() < 1e-3


@pytest.mark.parametrize("name", ["carotid.vtk", "office.binary.vtk"])
def test_other_real_files_need_no_array_name(real_fields, tmp_path, name):
    flags = ["--steps", "20", "--step-size", "0.05", "--particles", "200"]
    succeeded(cli("advect", real_fields / name, *flags, "--out", tmp_path / "ends.npz"))
    assert np.load(tmp_path / "ends.npz")["steps"].mean() > 5


def test_every_way_of_running_and_writing_gives_the_same_particles(tmp_path):
    log, model = tmp_path / "cycles.jsonl", peaked_model(tmp_path / "model.onnx")
    start = ["advect", *USUAL.split(), "--log", log, "--out"]
    fixed = ["--batch-size", "7", "--no-delay-send", "--launch-size", "all", "--blocks", "2x3x1"]
    succeeded(cli(*start, tmp_path / "a.csv", "--delay-send"))
    succeeded(cli(*start, tmp_path / "a.npz", *fixed, ranks=3))
    done = succeeded(cli(*start, tmp_path / "a.vtp", "--model", model, "--cycles", 2, "--ranks", 2))
    assert len(done.stdout.splitlines()) == 3

    rows, archive = _rows(tmp_path / "a.csv"), np.load(tmp_path / "a.npz")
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


@pytest.mark.parametrize(
    ("old", "new", "cause", "ranks"),
    [
        ("tokamak:16", "absent.vtk", "no such file", 1),
        ("tokamak:16", "absent.vtk", "no such file", 3),
        ("300", "-5", "--particles", 2),
        ("300", "300 --batch-size 0", "--batch-size", 4),
        ("0.02", "0", "step size", 2),
        ("0.02", "nan", "step size", 1),
        ("0.02", "fast", "--step-size", 2),
        ("--particles 300", "--seeds absent.csv", "absent.csv", 3),
        ("--particles 300", "", "--particles or --seeds", 2),
        ("300", "300 --blocks 99x1x1", "cannot be cut", 2),
        ("300", "300 --model absent.onnx", "absent.onnx", 2),
        ("300", "300 --model a --batch-size 2", "not both", 1),
        ("300", "300 --ranks 3", "leave out --ranks", 2),
        ("300", "300 --out ends.txt", "must end in", 2),
        ("300", "300 --out /dev/null/ends.csv", "cannot write", 2),
        ("300", "300 --colour red", "--colour", 2),
    ],
)
@pytest.mark.mpi
def test_bad_input_gets_one_line_and_no_file(tmp_path, old, new, cause, ranks):
    words = ["advect", "--out", "ends.csv", *USUAL.replace(old, new).split()]
    done = cli(*words, ranks=ranks if ranks > 1 else None, cwd=tmp_path)
    assert_one_line_error(done, cause)
    assert (done.stdout, list(tmp_path.iterdir())) == ("", [])

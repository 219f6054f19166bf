"""The commands on mesh files, and where they are given no step size."""

import csv
import itertools
import re
import zipfile

import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy

from insitu_tune.advection import advect
from insitu_tune.files import load_field
from insitu_tune.workflows import run_advection
from tests.cli.commands import here, in_one_job
from tests.files import mesh_writers
from tests.files.mesh_writers import LATER, exact, lattice, unstructured
from tests.files.writers import image, write
from tests.support.jobs import assert_one_line_error, succeeded
from tests.support.results import read_vtk

SEEDS = np.array([[0.4, 0.35, 0.5], [0.6, 0.6, 0.45]])


def _rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def _points(rows, prefix=""):
    return np.array([[row[prefix + axis] for axis in "xyz"] for row in rows], float)


def _advect(field, seeds, out, *flags):
    np.savetxt(table := out.with_suffix(".txt"), seeds)
    return ["advect", field, "--seeds", table, "--out", out, *flags]


def _chosen_step(done):
    return float(re.search(r"the step size is (\S+):", succeeded(done).stderr)[1])


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.mpi)])
def test_end_points_agree_with_vtks_interpolation(real_fields, tmp_path, ranks):
    table, commands, expected = _rows(real_fields / "mesh-end-points.csv"), [], []
    pieces = [row for row in table if row["file"].endswith(".pvtu")]
    table += [
        row | {"file": "dolfinx/cavity3d.vtkhdf", "array": "u", "scalar": ""} for row in pieces
    ]
    for name, group in itertools.groupby(table, lambda row: row["file"]):
        rows, out = list(group), tmp_path / f"{len(commands)}.csv"
        flags = [f"--{k.replace('_', '-')}={rows[0][k]}" for k in ("array", "steps", "step_size")]
        flags += [f"--sample={rows[0]['scalar']}"] * bool(rows[0]["scalar"])
        commands.append(_advect(real_fields / name, _points(rows, "seed_"), out, *flags))
        expected.append((out, rows))
    assert len(commands) >= 5
    for done, (out, rows) in zip(in_one_job(ranks, commands), expected, strict=True):
        assert "warning" not in succeeded(done).stderr
        errors = np.linalg.norm(_points(_rows(out)) - _points(rows, "end_"), axis=1)
        assert (errors < [float(row["tolerance"]) for row in rows]).all(), rows[0]["file"]
        if scalar := rows[0]["scalar"]:
            found = [float(row[scalar]) for row in _rows(out)]
            np.testing.assert_allclose(found, [float(row["scalar_at_end"]) for row in rows], 1e-4)


def test_streamlines_stay_within_a_cell_of_openfoams_own(real_fields):
    from scipy.spatial import KDTree

    mesh, theirs = (
        read_vtk(real_fields / f"pitzDaily{end}") for end in (".vtu", "-streamlines.vtp")
    )
    points, lines = vtk_to_numpy(theirs.GetPoints().GetData()), theirs.GetLines()
    rows, offsets = map(vtk_to_numpy, (lines.GetConnectivityArray(), lines.GetOffsetsArray()))
    tracks = np.split(points[rows], offsets[1:-1])
    assert len(tracks) == 10
    corners = vtk_to_numpy(mesh.GetCells().GetConnectivityArray()).reshape(-1, 8)
    cells = vtk_to_numpy(mesh.GetPoints().GetData())[corners][..., :2]
    centres, widths = KDTree(cells.mean(axis=1)), np.ptp(cells, axis=1).max(axis=1)
    domain = load_field(real_fields / "pitzDaily.vtu").domain
    paths = advect(domain, [track[0] for track in tracks], 30_000, 5e-6, record_every=1).paths
    for number, track in enumerate(tracks):
        distances, _ = KDTree(paths[number][:, :2]).query(track[:, :2])
        assert (distances < widths[centres.query(track[:, :2])[1]]).all(), number


def test_particles_circle_in_openfoams_cavity_and_rest_on_its_walls(real_fields, tmp_path):
    zipfile.ZipFile(real_fields / "openfoam-cavity.zip").extractall(tmp_path)
    case, out = tmp_path / "OpenFOAM/cavity", tmp_path / "ends.csv"
    seeds = [[0.05, 0.05, 0.005], [0.05, 0.09, 0.005], [0.05, 0, 0.005]]
    succeeded(here(*_advect(case / "case.foam", seeds, out, "--time=-1", "--steps=3000")))
    assert [row["status"] for row in _rows(out)] == ["done", "done", "stalled"]
    moved = np.linalg.norm(_points(_rows(out)) - seeds, axis=1)
    assert moved[2] == 0 < 1e-3 < moved[:2].min()
    assert load_field(case, time=0).times == (0, 0.5, 1, 1.5, 2, 2.5)


def test_pathlines_through_steps_files_and_solutions(tmp_path):
    """The speed doubles over the time, so particles turn by 1.5 times that."""
    grid = mesh_writers.plot3d(tmp_path / "a.xyz")
    mesh_writers.plot3d(grid, tmp_path / "b.q", speed=2)
    for field, *flags in [
        (mesh_writers.pvd(tmp_path / "a.pvd"), "--time", "all"),
        (mesh_writers.exodus(tmp_path / "a.exo"), "--time", "0:1"),
        (tmp_path / "step1.pvtu", "--until", tmp_path / "step2.pvtu", "--interval", LATER),
        (grid, "--solution", tmp_path / "a.q", "--until", tmp_path / "b.q", "--interval", LATER),
    ]:
        assert 0.02 < _chosen_step(here(*_advect(field, SEEDS, tmp_path / "e.csv", *flags))) < 0.1
        found = _points(_rows(tmp_path / "e.csv"))
        np.testing.assert_allclose(found, exact(SEEDS, 1.5 * LATER), atol=1e-5)


def test_a_moving_mesh_is_refused_by_name(tmp_path):
    still, moved, other = (
        write(tmp_path / f"{n}.vtu", unstructured(points))
        for n, points in enumerate([lattice(), lattice(0.05), lattice()[1:]])
    )
    flags = "--particles=5", "--interval=1", "--out", tmp_path / "e.csv"
    done = here("advect", still, "--until", moved, *flags)
    assert_one_line_error(done, "1.vtu", "its points have moved", "a moving mesh")
    assert_one_line_error(here("advect", still, "--until", other, *flags), "its cells or pieces")
    assert_one_line_error(here("advect", still, "--until", "tank", *flags), "not on the grid")


def test_a_step_size_is_chosen_and_said(tmp_path):
    flags = "--particles=5", "--steps=3", "--out", tmp_path / "e.csv"
    flow = np.zeros((9, 6, 5, 3))
    resting = write(tmp_path / "0.vti", data := image(), v=flow)
    moving = write(tmp_path / "1.vti", data, v=flow + np.array([2, 0, 0]))
    done = here("advect", moving, *flags, "--direction=backward")
    assert 0.9 * 0.0625 < (step := _chosen_step(done)) <= 0.0625  # cells of 0.25, and a speed of 2
    assert "half a cell" in done.stderr
    ends = run_advection(moving, seeds=[[2, 2.5, 3.5]], steps=3, direction="backward").gather()
    assert ends.positions[0, 0] == pytest.approx(2 - 6 * step)
    assert _chosen_step(here("advect", resting, "--until", moving, "--interval=1", *flags)) == step
    done = here("advect", resting, "--until", moving, "--interval=0.01", *flags)
    assert (_chosen_step(done), "warning" in done.stderr) == (0.01, False)
    assert_one_line_error(here("advect", resting, *flags), "at rest", "--step-size")
    assert_one_line_error(here("advect", moving, "--until", moving, *flags), "and a step size")


def test_ftle_and_pictures_of_a_mesh(tmp_path):
    field, out = write(tmp_path / "a.vtu", unstructured(lattice())), tmp_path / "f.npz"
    box = "--low=0.4,0.4,0.4", "--high=0.6,0.6,0.6", "--lattice=3x3x3"
    done = here("ftle", field, *box, "--steps=5", "--out", out, "--plot", tmp_path / "f.png")
    time = 5 * _chosen_step(done)
    assert "--courant" in done.stderr
    stretch = np.linalg.norm(exact(0.5 + np.eye(3), time) - 0.5, 2)
    np.testing.assert_allclose(np.load(out)["exponent"], np.log(stretch) / time, rtol=1e-3)
    succeeded(here("advect", field, "--particles=9", "--steps=5", "--plot", tmp_path / "e.png"))
    assert [(tmp_path / f"{n}.png").read_bytes()[1:4] for n in "ef"] == [b"PNG"] * 2


def test_a_mesh_is_swept_and_validated_but_not_replayed(tmp_path):
    field, corpus = mesh_writers.plot3d(tmp_path / "a.xyz", tmp_path / "q"), tmp_path / "runs.csv"
    workload = "--field", field, "--solution", tmp_path / "q", "--particles=50", "--steps=10"
    workload += ("--seeding=whole",)
    succeeded(here("sweep", *workload, "--trials=2", "--out", corpus))
    assert {row["flow_field"] for row in _rows(corpus)} == {"a"}
    succeeded(here("validate", *workload, "--model=default", "--out", tmp_path / "checked"))
    done = here("sweep", *workload, "--simulate", "--ranks=4", "--out", corpus)
    assert_one_line_error(done, "curvilinear, unstructured or refined", "--simulate")
    field = write(tmp_path / "a.vtu", unstructured(lattice()))
    done = here("predict", field, "--particles=9", "--steps=5", "--step-size=0.1", "--ranks=4")
    assert_one_line_error(done, "curvilinear, unstructured or refined", "predict")

"""Samples, sections and wrapped positions, read back from each format."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from vtkmodules.util.numpy_support import vtk_to_numpy

from insitu_tune import InputError
from insitu_tune.advection import Plane, advect, ftle, poincare
from insitu_tune.files import Series, draw_result, read_seeds, write_result
from insitu_tune.files.output.results import check_outputs
from tests.files import scenes
from tests.support.jobs import on_ranks
from tests.support.results import listed, read_vtk, values

SEEDS = [[1.05, 0.11, 0.25], [9, 9, 9], [2.55, 0.31, 0.5]]  # the second is outside
SUFFIXES = "csv", "npz", "vtp", "pvtp", "pvd"


def _read(path):
    """Return the positions and the arrays that have a value for each."""
    if path.suffix == ".npz":
        return (arrays := dict(np.load(path)))["positions"], arrays
    if path.suffix == ".csv":
        names, *rows = csv.reader(path.read_text("utf-8").splitlines())
        columns = {name: np.array([row[n] for row in rows]) for n, name in enumerate(names)}
        columns = {n: c if n == "status" else c.astype(float) for n, c in columns.items()}
        return np.stack([columns[axis] for axis in "xyz"], axis=1), columns
    data = _vtk(path)
    names = map(data.GetPointData().GetArrayName, range(data.GetPointData().GetNumberOfArrays()))
    arrays = {name: values(data.GetPointData(), name) for name in names}
    return vtk_to_numpy(data.GetPoints().GetData()), arrays


def _vtk(path):
    return read_vtk(*listed(path).values()) if path.suffix == ".pvd" else read_vtk(path)


def _cells(data):
    """Each cell's id, with the rows of its points."""
    for cell, path in enumerate(values(data.GetCellData(), "id")):
        members = data.GetCell(cell).GetPointIds()
        yield path, [members.GetId(n) for n in range(members.GetNumberOfIds())]


def _write_all(comm, folder):
    """The ranks outnumber the lines of the section, and only the last has a block."""
    box, tokamak = scenes.box(comm=comm), scenes.tokamak(comm)
    lines = {"record_every": 1, "direction": "both", "sample": ["T", "speed"]}
    results = {
        "ends": advect(box, SEEDS, 50, 0.1, sample=["T", "speed"]),
        "paths": advect(box, SEEDS, 50, 0.1, **lines),
        "section": poincare(tokamak, [[3.3, 0, 0], [3.6, 0, 0]], crossings=20, sample=["T"]),
    }
    for name, result in results.items():
        for suffix in SUFFIXES:
            write_result(folder / suffix / f"{name}.{suffix}", result)
            write_result(folder / suffix / f"wrapped-{name}.{suffix}", result, wrap=not comm.rank)
    draw_result(folder / "section.png", results["section"], domain=tokamak)
    with pytest.raises(InputError, match="on every rank, or on none"):
        draw_result(folder / "no.png", results["ends"], domain=box if comm.rank else None)
    with pytest.raises(InputError, match="cannot be coloured by 'q'"):
        draw_result(folder / "no.png", results["ends"], domain=box, colour_by="q")
    clashing = advect(scenes.box(["time"], comm), SEEDS, 1, 0.1, sample=["time"])
    with pytest.raises(InputError, match="a sample named 'time'"):
        write_result(folder / "no.pvtp", clashing)
    with pytest.raises(InputError, match="a sample named 'time'"):
        Series(folder / "no.pvd").add(clashing)


@pytest.mark.mpi
def test_three_ranks_write_samples_sections_and_wrapped_paths_in_every_format(tmp_path):
    on_ranks(3, _write_all, tmp_path)
    assert not list(tmp_path.glob("no*"))
    for suffix in SUFFIXES:
        folder = tmp_path / suffix
        for name, count in (("ends", 3), ("paths", 203)):
            (free, _), (boxed, arrays) = (
                _read(folder / f"{prefix}{name}.{suffix}") for prefix in ("", "wrapped-")
            )
            inside = free[:, 2] < 9
            assert (len(free), inside.sum()) == (count, count - 1)
            assert_allclose(arrays["T"], np.where(inside, 7 * free[:, 2], np.nan))
            assert_allclose(arrays["speed"], np.where(inside, np.hypot(1, 0.25), np.nan))
            assert free[inside, 0].max() == pytest.approx(7.55)
            assert_allclose(boxed[:, :2], (free[:, :2] - (1, 0)) % (2, 1) + (1, 0), atol=1e-12)
        _check_section(*_read(folder / f"section.{suffix}"), suffix)
        if suffix not in ("csv", "npz"):
            _check_broken_lines(_vtk(folder / f"wrapped-paths.{suffix}"))
    assert (tmp_path / "csv/section.csv").read_text().startswith("id,crossing,x,y,z,time,q,T\n0,1,")
    assert (tmp_path / "csv/ends.csv").read_text().startswith("id,x,y,z,steps,status,T,speed\n")
    assert np.load(tmp_path / "npz/wrapped-paths.npz")["ids"].tolist() == [0, 1, 2]
    assert (tmp_path / "section.png").read_bytes().startswith(b"\x89PNG")


def _check_section(positions, arrays, suffix):
    ids, numbers, times = (
        ("ids", "numbers", "times") if suffix == "npz" else ("id", "crossing", "time")
    )
    assert_array_equal(arrays[ids], np.repeat([0, 1], 20))
    assert_array_equal(arrays[numbers], np.tile(np.arange(1, 21), 2))
    minor = np.repeat([0.3, 0.6], 20)
    assert_allclose(positions[:, 0], 3 + minor * np.cos(arrays[times]), atol=1e-4)
    assert_array_equal(positions[:, 1], 0)
    assert_allclose(arrays["q"], 5 / np.sqrt(9 - minor**2), rtol=0.01)
    assert_allclose(arrays["T"], 10 * positions[:, 0])


def _check_broken_lines(data):
    """Every point is in one cell, no line leaps, and no path is broken where it does not wrap."""
    points, cells = vtk_to_numpy(data.GetPoints().GetData()), list(_cells(data))
    assert sorted(row for _, rows in cells for row in rows) == list(range(203))
    for path, rows in cells:
        assert_array_equal(points[rows, 2], SEEDS[path][2])
        assert_allclose(np.diff(points[rows], axis=0) - (0.1, 0.025, 0), 0, atol=1e-12)
    assert np.bincount([path for path, _ in cells]).tolist() == [9, 1, 8]
    assert values(data.GetCellData(), "backward_status").tolist().count(0) == 17


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_awkward_names_stay_text(suffix, tmp_path):
    names = ["a,b", "=1+1", "θ (°C)", "it's > 1", "a/b", "q", "X"]
    names += ['"<T> & co"'] * (suffix in ("csv", "npz"))
    check_outputs(path := tmp_path / f"a.{suffix}", None, False, samples=names)
    write_result(path, advect(scenes.box(names), SEEDS[:1], 1, 0.1, sample=names))
    arrays = _read(path)[1]
    names[1] = "'=1+1" if suffix == "csv" else names[1]
    assert list(arrays)[-len(names) :] == names
    assert_allclose([arrays[name] for name in names], 1.75)


@pytest.mark.parametrize(
    ("file", "name"),
    [("a.csv", name) for name in ("x", "id", "time", "status", "q", "", "a\nb", "\udcff")]
    + [("a.npz", name) for name in ("positions", "file", "allow_pickle", "ids.npy")]
    + [("a.vtp", "a<b"), ("a.pvtp", "a&b"), ("a.pvd", 'a"b'), ("a.vtp", "vtkGhostType")],
)
def test_a_name_that_a_file_cannot_hold_is_refused_before_the_work(file, name, tmp_path):
    with pytest.raises(InputError, match="cannot write a sample named") as refusal:
        check_outputs(tmp_path / file, None, False, is_section=True, samples=["T", name])
    assert repr(name) in str(refusal.value)


def test_stopped_end_points_with_samples_say_so_and_serve_as_seeds(tmp_path):
    result = advect(scenes.box(), SEEDS, 50, 0.1, sample=["T"], stop=[Plane((2, 0, 0), (1, 0, 0))])
    for suffix in ("csv", "npz", "vtp"):
        write_result(path := tmp_path / f"a.{suffix}", result)
        status = _read(path)[1]["status"].tolist()
        if suffix == "vtp":
            status = [*map(read_vtk(path).GetFieldData().GetAbstractArray(0).GetValue, status)]
        assert status == ["stopped", "outside", "stopped"]
        assert_array_equal(read_seeds(path), result.gather().positions)


def test_an_axisymmetric_angle_and_a_flow_map_are_wrapped(tmp_path):
    result = advect(scenes.tokamak(), [[3, 0, 0], [np.nan, np.inf, 0]], 100, 0.06)
    write_result(tmp_path / "a.npz", result, wrap=True)
    assert_allclose(_read(tmp_path / "a.npz")[0][:, 1], [10 - 2 * np.pi, np.inf])
    write_result(tmp_path / "a.npz", ftle(scenes.box(), (3, 2, 2), 25, 0.1), wrap=True)
    assert_allclose(np.load(tmp_path / "a.npz")["flow_map"][:, 0, 0, 0], [1.5, 2.5, 1.5])


def test_a_series_lists_a_cartesian_section_for_each_time(tmp_path):
    series, plane = Series(tmp_path / "a.pvd", wrap=True), Plane((0, 0, 0), (1, 0, 0))
    for cycle in (2, 3):
        section = poincare(scenes.box(), SEEDS[:1], section=plane, crossings=cycle, step_size=0.1)
        series.add(section, cycle, cycle / 2)
    files = listed(tmp_path / "a.pvd")
    positions, arrays = _read(files[1.5])
    assert (list(files), list(arrays)) == ([1, 1.5], ["id", "crossing", "time"])
    assert_allclose(positions, [[2, y, 0.25] for y in (0.3475, 0.8475, 0.3475)], atol=1e-6)

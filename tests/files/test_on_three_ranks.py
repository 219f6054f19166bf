"""One job of three ranks loads each format, and writes results for VTK and ParaView to read."""

import json
import resource
import shutil
import signal

import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy

from insitu_tune import InputError
from insitu_tune.advection import Domain, advect, ftle
from insitu_tune.files import Series, load_field, write_result
from insitu_tune.files.output import series as series_module
from tests.files.writers import GRID, every_format, write_pieces
from tests.support.flows import assert_same, sampled, scattered, share, swirl
from tests.support.jobs import on_ranks, run, succeeded
from tests.support.results import listed, read_vtk, values


def _load_all(comm, files, broken):
    """The ranks agree with one process."""
    from mpi4py import MPI

    seeds = scattered(50, (1, 2, 3), (3, 3, 4))
    for path in files:
        shared, alone = load_field(path, comm=comm), load_field(path, comm=MPI.COMM_SELF)
        assert shared.checksum == alone.checksum
        assert_same(*(advect(field.domain, seeds, 20, 0.02).gather() for field in (shared, alone)))
    assert load_field(path, blocks=(1, 1, 1), comm=comm).checksum == alone.checksum
    with pytest.raises(InputError, match=r"rank \d: .*its piece a_3.vti"):
        load_field(broken, comm=comm)


def _write_all(comm, folder):
    domain = Domain(share(sampled(swirl).cut((2, 1, 1)), comm), comm=comm)
    seeds = np.vstack([[9, 9, 9], scattered(40)])
    lines = advect(domain, seeds, 20, 0.05, record_every=3)
    grid = ftle(domain, (9, 6, 4), 5, -0.05)
    for result, kind in ((lines, "vtp"), (grid, "vti")):
        for suffix in ("npz", kind, f"p{kind}"):
            write_result(folder / f"{kind}.{suffix}", result)
        series = Series(folder / f"{kind}-series.pvd")
        for cycle, series_module._MOST_GATHERED in enumerate((10**6, 10)):
            series.add(result, cycle, cycle / 2)
    write_result(folder / "none.pvtp", advect(domain, np.empty((0, 3)), 1, 0.1, record_every=1))

    before = {path: path.read_bytes() for path in folder.glob("vtp/*")}
    if comm.rank == 1:  # its disk is full
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, -1))
    with pytest.raises(InputError, match="rank 1: cannot write"):
        write_result(folder / "vtp.pvtp", advect(domain, seeds, 30, 0.05, record_every=1))
    comm.Barrier()
    assert before == {path: path.read_bytes() for path in folder.glob("vtp/*")}


def _load_and_write(comm, files, broken, folder):
    _load_all(comm, files, broken)
    _write_all(comm, folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    fields, folder = map(tmp_path_factory.mktemp, ("fields", "results"))
    files, broken = every_format(fields), write_pieces(fields / "a.pvti", *GRID, (4, 1, 1))
    (fields / "a_3.vti").write_bytes(b"")
    names = "plain.npz", "chunked.h5", "four.nc", "classic.nc", "packed.vti", "lines.pvtr"
    assert on_ranks(3, _load_and_write, [files[n] for n in names], broken, folder).stderr == ""
    return folder


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["vtp.vtp", "vtp.pvtp"])
def test_each_cell_is_the_path_of_its_id(folder, name):
    data, expected = read_vtk(folder / name), np.load(folder / "vtp.npz")
    ids, points = values(data.GetCellData(), "id"), vtk_to_numpy(data.GetPoints().GetData())
    assert sorted(ids) == list(range(41))
    for cell, path in enumerate(ids):
        members = data.GetCell(cell).GetPointIds()
        rows = [members.GetId(n) for n in range(members.GetNumberOfIds())]
        own = slice(*expected["offsets"][path : path + 2])
        assert (points[rows] == expected["positions"][own]).all()
        assert (values(data.GetPointData(), "time")[rows] == expected["times"][own]).all()
    assert read_vtk(folder / "none.pvtp").GetNumberOfPoints() == 0


@pytest.mark.parametrize("name", ["vti.vti", "vti.pvti"])
def test_the_grid_is_whole_and_says_what_it_is(folder, name):
    data, expected = read_vtk(folder / name), np.load(folder / "vti.npz")
    assert data.GetBounds() == pytest.approx((0, 2, 0, 1, 0, 1))
    found = values(data.GetPointData(), "ftle").reshape(4, 6, 9).T
    np.testing.assert_array_equal(found, expected["exponent"])
    said = data.GetFieldData().GetAbstractArray("description").GetValue(0)
    assert said == expected["description"] == "backward FTLE of a frozen field, over a time of 0.25"


def test_a_series_has_small_results_whole_and_large_ones_in_pieces(folder):
    for kind, points in (("vti", 9 * 6 * 4), ("vtp", len(np.load(folder / "vtp.npz")["times"]))):
        files = listed(folder / f"{kind}-series.pvd")
        assert {time: path.suffix for time, path in files.items()} == {
            0: f".{kind}",
            0.5: f".p{kind}",
        }
        assert [read_vtk(path).GetNumberOfPoints() for path in files.values()] == [points] * 2


_IN_PARAVIEW = """
import json, sys
from paraview.simple import OpenDataFile
found = {}
for name in sys.argv[1:]:
    reader = OpenDataFile(name)
    for time in reader.TimestepValues or [0]:
        reader.UpdatePipeline(time)
        size = reader.GetDataInformation().GetNumberOfPoints()
        found[f"{name} {time}"] = size, sorted(reader.PointData.keys())
print(json.dumps(found))
"""


@pytest.mark.slow
def test_paraview_opens_a_series_of_whole_files_and_pieces(folder):
    if not shutil.which("pvbatch"):
        pytest.skip("there is no pvbatch")
    (folder / "open.py").write_text(_IN_PARAVIEW)
    names = "vtp-series.pvd", "vti-series.pvd"
    done = succeeded(run(["pvbatch", "open.py", *names], {"PYTHONPATH": ""}, cwd=folder))
    lines = [len(np.load(folder / "vtp.npz")["times"]), ["time"]]
    grid = [9 * 6 * 4, ["flow_map", "ftle", "status"]]
    assert list(json.loads(done.stdout.splitlines()[-1]).values()) == [lines, lines, grid, grid]

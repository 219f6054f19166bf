"""Output of several ranks, as VTK and ParaView read it."""

import json
import resource
import shutil
import signal

import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy

from insitu_tune import InputError
from insitu_tune.advection import Domain, advect, ftle
from insitu_tune.files import Series, draw_result, write_result
from insitu_tune.files.output import series as series_module
from tests.support.flows import sampled, scattered, share, swirl
from tests.support.jobs import on_ranks, run, succeeded
from tests.support.results import listed, read_vtk, values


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


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    assert not on_ranks(3, _write_all, folder).stderr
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


def test_paraview_opens_a_series_of_whole_files_and_pieces(folder):
    if not shutil.which("pvbatch"):
        pytest.skip("there is no pvbatch")
    assert [path.suffix for path in listed(folder / "vti-series.pvd").values()] == [".vti", ".pvti"]
    (folder / "open.py").write_text(_IN_PARAVIEW)
    names = "vtp-series.pvd", "vti-series.pvd"
    done = succeeded(run(["pvbatch", "open.py", *names], {"PYTHONPATH": ""}, cwd=folder))
    lines = [len(np.load(folder / "vtp.npz")["times"]), ["time"]]
    grid = [9 * 6 * 4, ["flow_map", "ftle", "status"]]
    assert list(json.loads(done.stdout.splitlines()[-1]).values()) == [lines, lines, grid, grid]


def test_every_kind_of_result_can_be_drawn(tmp_path):
    from matplotlib.image import imread

    domain = Domain([sampled(swirl).block()])
    for result, shows_data in [
        (advect(domain, scattered(300), 9, 0.1), True),
        (advect(domain, scattered(30), 9, 0.1, record_every=1), True),
        (ftle(domain, (6, 5, 4), 2, 0.1), True),
        (ftle(domain, (2, 2, 1), 1, 1e9), False),
        (advect(domain, [[np.nan, 0, 0]], 9, 0.1, record_every=1), False),
        (advect(domain, [], 9, 0.1), False),
    ]:
        draw_result(tmp_path / "a.png", result)
        coloured = (np.ptp(imread(tmp_path / "a.png")[..., :3], axis=-1) > 0.2).mean()
        assert coloured > 0.001 or not shows_data

import shutil
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkIOLegacy import vtkDataSetWriter
from vtkmodules.vtkIOXML import vtkXMLImageDataWriter

from insitu_tune import InputError
from insitu_tune.files.output.results import check_spared
from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.workflows.time_schedule import TimeSchedule
from tests.support.flows import sampled
from tests.support.jobs import cli, succeeded
from tests.support.results import listed, read_vtk, values

TIMES = 1.0, 1.5, 2.5


@pytest.fixture
def levels(tmp_path, monkeypatch):
    """Stretching along x at a rate equal to the time, in three files and as their series."""
    monkeypatch.chdir(tmp_path)
    for n, time in enumerate(TIMES):
        velocity = sampled(lambda x, y, z, rate=time: (rate * (x - 1), 0, 0)).velocity
        (data := vtkImageData()).SetDimensions(21, 11, 11)
        data.SetSpacing(0.1, 0.1, 0.1)
        (array := numpy_to_vtk(velocity.swapaxes(0, 2).reshape(-1, 3))).SetName("v")
        data.GetPointData().AddArray(array)
        (writer := vtkXMLImageDataWriter()).SetInputData(data)
        writer.SetFileName(f"{n}.vti")
        writer.Write()
        (stamp := numpy_to_vtk([time])).SetName("TimeValue")
        data.GetFieldData().AddArray(stamp)
        for stamped, suffix in ((vtkXMLImageDataWriter(), "vti"), (vtkDataSetWriter(), "vtk")):
            stamped.SetInputData(data)
            stamped.SetFileName(f"at-{n}.{suffix}")
            stamped.Write()
    entries = "".join(f'<DataSet timestep="{t}" file="{n}.vti"/>' for n, t in enumerate(TIMES))
    text = f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>'
    (tmp_path / "flow.pvd").write_text(text)
    (tmp_path / "seeds.txt").write_text("1.01 0.5 0.5\n")
    return tmp_path


def test_streamlines_and_their_plot(tmp_path):
    words = "tokamak:16 --particles 20 --seeding region --steps 30 --step-size 0.02 --ranks 2"
    words += " --direction both --record-every 10 --out a.pvtp --plot a.png"
    done = succeeded(cli("advect", *words.split(), cwd=tmp_path))
    assert done.stdout.endswith(
        "20 particles, 20 done, and backward 20 done, 140 points of paths\n"
    )
    assert read_vtk(tmp_path / "a.pvtp").GetNumberOfLines() == 20
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_pathlines_through_a_files_time_steps_are_tuned_and_animated(levels):
    words = "flow.pvd --time all --seeds seeds.txt --step-size 0.03 --record-every 1 --out p.pvd"
    succeeded(cli("advect", *words.split(), "--log", "log", ranks=2))
    assert [record["steps"] for record in read_cycle_log(levels / "log")] == [17, 34]
    series = listed(levels / "p.pvd")
    assert list(series) == pytest.approx([1.5, 2.5])
    data = read_vtk([*series.values()][-1])
    times = values(data.GetPointData(), "time")
    xs = [data.GetPoint(n)[0] for n in range(52)]
    assert_allclose(xs, 1 + 0.01 * np.exp((times**2 - 1) / 2), atol=1e-6)


@pytest.mark.parametrize(
    ("words", "exponent", "said"),
    [("1.vti", 1.5, "of a frozen field"), ("0.vti --until 1.vti 2.vti", 1.625, "accumulated")],
)
def test_ftle_of_one_file_or_through_several(levels, words, exponent, said):
    words += " --steps 40 --step-size 0.02 --lattice 5x3x2 --low 0.9,0,0 --high 1.1,1,1 --out f.vti"
    assert said in succeeded(cli("ftle", *words.split(), ranks=2)).stdout
    assert_allclose(values(read_vtk("f.vti").GetPointData(), "ftle"), [exponent] * 30, atol=1e-6)


@pytest.mark.parametrize(
    ("steps", "step_size", "interval", "legs"),
    [
        (None, -0.25, None, [(1, 4, -0.25, 1.0), (0, 2, -0.25, 0.5)]),
        (3, 0.25, None, [(1, 2, 0.25, 0.5), (2, 1, 0.25, 1.0)]),
        (5, 0.1, None, [(1, 5, 0.1, 0.5)]),
        (99, 2.0, 3.0, [(1, 2, 1.5, 3.0), (2, 2, 1.5, 3.0)]),
    ],
)
def test_steps_are_fitted_between_the_levels(levels, steps, step_size, interval, legs):
    route = TimeSchedule(["flow.pvd"], steps, step_size, interval=interval, time=(0, -1))
    route.start(MPI.COMM_SELF)
    assert [(leg.level.step, *leg[1:]) for leg in route.legs] == legs
    assert bool(route.remarks) == bool(steps)


@pytest.mark.parametrize(
    ("sources", "how", "cause"),
    [
        (["0.vti"], {}, "give --steps"),
        (["0.vti", "1.vti"], {}, "no times; give --interval"),
        (["0.vti", "tank"], {"interval": 1}, "not on the grid of 0.vti"),
        (["0.vti", "absent.vti"], {"interval": 1}, "absent.vti"),
        (["at-1.vti", "at-0.vtk"], {"interval": 1}, "at 1.5 is followed by at-0.vtk at 1"),
        (["0.vti"], {"time": (0, -1)}, "two time steps or more"),
        (["flow.pvd"], {"time": (2, 0)}, "the earlier one first"),
        (["flow.pvd"], {"time": (0, 1), "direction": "both"}, "one way"),
    ],
)
def test_a_route_that_cannot_be_travelled_is_refused_before_the_work(levels, sources, how, cause):
    with pytest.raises(InputError, match=cause):
        TimeSchedule(sources, None, 0.1, **how).start(MPI.COMM_SELF)


def test_files_that_state_their_times_need_no_interval(levels):
    route = TimeSchedule(["at-0.vti", "at-1.vtk", "at-2.vti"], None, 1.0)
    route.start(MPI.COMM_SELF)
    assert (route.start_time, [leg.interval for leg in route.legs]) == (1.0, [0.5, 1.0])


def test_files_as_a_shell_lists_them_are_travelled_in_order_and_backward_from_the_last(levels):
    shutil.copy("2.vti", "10.vti")
    route = TimeSchedule(["0.vti", "0.vti", "1.vti", "10.vti", "2.vti"], None, -1.0, interval=1)
    assert route.start(MPI.COMM_SELF).name == "10"
    assert [leg.level.source for leg in route.legs] == ["2.vti", "1.vti", "0.vti"]
    assert route.remarks == ["the levels are taken in this order: 0.vti 1.vti 2.vti 10.vti"]
    names = [shutil.copy("0.vti", f"u_{time}.vti") for time in (0.0, 0.25, 0.5, 1.0)]
    (route := TimeSchedule(names, None, 1.0, interval=1)).start(MPI.COMM_SELF)
    assert [leg.level.source for leg in route.legs] == names[1:]


@pytest.mark.parametrize(
    ("output", "source"),
    [("s.csv", "./s.csv"), ("flow.pvd", "flow/flow_000000.vti"), ("data.pvti", "run.pvd")],
)
def test_no_output_takes_the_place_of_an_input(output, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run.pvd").write_text('<VTKFile><DataSet file="data/data_0.vti"/></VTKFile>')
    with pytest.raises(InputError, match="could overwrite"):
        check_spared(Path(output), [Path(source)])
    check_spared(Path("other.pvd"), [Path(source)])

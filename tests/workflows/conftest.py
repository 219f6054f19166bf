import pytest
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkIOLegacy import vtkDataSetWriter
from vtkmodules.vtkIOXML import vtkXMLImageDataWriter

from tests.support.flows import sampled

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

"""Read our output back with VTK."""

from xml.etree import ElementTree

from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader


def read_vtk(path):
    reader = vtkXMLGenericDataObjectReader()
    reader.SetFileName(str(path))
    reader.Update()
    return reader.GetOutputDataObject(0)


def values(holder, name):
    return vtk_to_numpy(holder.GetArray(name))


def listed(series):
    """The files of a .pvd, by their times."""
    entries = ElementTree.parse(series).iter("DataSet")
    return {float(each.get("timestep")): series.parent / each.get("file") for each in entries}

"""Particles, boundaries and other parts beside the grid."""

import numpy as np
import pytest
from vtkmodules import vtkCommonCore
from vtkmodules import vtkCommonDataModel as model
from vtkmodules.util.numpy_support import numpy_to_vtk

from insitu_tune import InputError
from insitu_tune.hooks import AdvectionHook, to_blocks
from tests.support.meshes import OPTIONS, assert_ends, blueprint, vtk_grid

_POINT_ELEMENTS = {"type": "unstructured", "elements": {"shape": "point", "connectivity": [0]}}


def particles(values, vector=None, topology=None):
    """A Blueprint domain of points, perhaps with a vector of that name."""
    coordset = {"type": "explicit", "values": dict.fromkeys("xyz", values)}
    field = {"association": "vertex", "topology": "dust", "values": dict.fromkeys("uvw", values)}
    return {
        "coordsets": {"places": coordset},
        "topologies": {"dust": (topology or {"type": "points"}) | {"coordset": "places"}},
        **({"fields": {vector: field}} if vector else {}),
    }


def _cells(kind, corners, vector=None, data=model.vtkUnstructuredGrid):
    """A VTK data set of one cell, or of none."""
    (part := data()).SetPoints(points := vtkCommonCore.vtkPoints())
    for corner in np.eye(4, 3):
        points.InsertNextPoint(corner)
    if kind:
        part.Allocate(1)
        part.InsertNextCell(kind, corners, range(corners))
    if vector:
        (array := numpy_to_vtk(np.ones((4, 3)), deep=True)).SetName(vector)
        part.GetPointData().AddArray(array)
    return part


def composite(*parts):
    whole = model.vtkMultiBlockDataSet()
    for place, part in enumerate(parts):
        whole.SetBlock(place, part)
    return whole


def _merged(first, second):
    return {name: first.get(name, {}) | second.get(name, {}) for name in {*first, *second}}


@pytest.mark.parametrize("field", [None, "velocity"])
@pytest.mark.parametrize("vector", [None, "momentum", "velocity"])
def test_particles_are_passed_over(field, vector, caplog):
    with AdvectionHook(field=field, **OPTIONS) as hook:
        for topology in (None, _POINT_ELEMENTS):
            for count in (0, 1, 5):
                dust = particles(np.ones(count), vector, topology)
                assert_ends(hook({"a": dust, "b": blueprint(0), "c": blueprint(1)}))
                assert_ends(hook([_merged(dust, blueprint(half)) for half in (0, 1)]))
                assert to_blocks(dust, field) == []
        for data in (model.vtkPolyData, model.vtkUnstructuredGrid):
            for kind, corners in ((None, 0), (model.VTK_VERTEX, 1), (model.VTK_POLY_VERTEX, 4)):
                dust = _cells(kind, corners, vector, data)
                assert_ends(hook(composite(dust, vtk_grid(0), composite(vtk_grid(1), dust))))
                assert to_blocks(dust, field) == []
    assert caplog.messages == []


def one_rank_has_no_grid(comm):
    boundary = _cells(model.VTK_TRIANGLE, 3)
    dust = particles(np.ones(3), "velocity")
    with AdvectionHook(comm=comm, field="velocity", **OPTIONS) as hook:
        for other in (dust, _cells(model.VTK_VERTEX, 1), boundary, _cells(model.VTK_TETRA, 4)):
            assert_ends(hook([[vtk_grid(0), vtk_grid(1)], other][comm.rank == 0]))
        with pytest.raises(InputError, match=r"has no grid.*: the topology 'dust' is particles"):
            hook(dust if comm.rank else None)


def _bare(grid):
    grid.GetPointData().RemoveArray("velocity")
    return grid


_TETRA = {"type": "unstructured", "elements": {"shape": "tet", "connectivity": [0, 1, 2, 3]}}
_DUST = particles(np.ones(4), "momentum")


@pytest.mark.parametrize(
    ("parts", "field", "cause"),
    [
        ([blueprint(0), blueprint(1) | {"fields": {}}], None, "domain 1 .*no vectors"),
        ([blueprint(0), _merged(_DUST, blueprint(1) | {"fields": {}})], None, "no vectors"),
        ([_merged(_DUST, blueprint(0))], "momentum", "'dust' is points"),
        ([blueprint(0), particles(np.ones(4), None, _TETRA)], "velocity", "no array 'velocity'"),
        ([vtk_grid(0), _bare(vtk_grid(1))], "velocity", "domain 1 .*no array 'velocity'"),
        ([vtk_grid(0), _cells(model.VTK_TETRA, 4)], None, "domain 1 .*no vectors"),
        ([_cells(model.VTK_TETRA, 4)], "velocity", r"no grid.*\(unstructured"),
        ([_cells(None, 0, data=model.vtkPolyData)], None, r"no grid.*vtkPolyData \(particles"),
    ],
)
def test_what_may_be_part_of_the_flow_is_refused_by_name(parts, field, cause):
    with AdvectionHook(field=field, **OPTIONS) as hook, pytest.raises(InputError, match=cause):
        hook(parts)


def test_to_blocks_tells_of_a_volume_that_it_leaves_out(caplog):
    solid = _cells(model.VTK_TETRA, 4)
    assert len(to_blocks(composite(vtk_grid(0), solid), "velocity")) == 1
    assert ["it is left out" in message for message in caplog.messages] == [True]
    with pytest.raises(InputError, match="vtkUnstructuredGrid"):
        to_blocks(solid, "velocity")

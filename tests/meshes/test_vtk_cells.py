"""VTK's curvilinear, unstructured and refined data sets, through the hook."""

import numpy as np
import pytest
from vtkmodules import vtkCommonDataModel as model
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersCore import (
    vtkAppendFilter,
    vtkImageDataToExplicitStructuredGrid,
    vtkStripper,
    vtkTriangleFilter,
)
from vtkmodules.vtkFiltersGeometry import vtkDataSetSurfaceFilter
from vtkmodules.vtkFiltersSources import vtkPlaneSource

from insitu_tune import InputError
from insitu_tune.advection import CurvilinearBlock
from insitu_tune.hooks import AdvectionHook, to_blocks
from insitu_tune.meshes.vtk_mesh import vtk_leaves
from tests.meshes.test_mesh_parts import composite
from tests.support import host_cells
from tests.support.host_cells import add_array, velocity_at, vtk_structured, vtk_unstructured
from tests.support.meshes import OPTIONS, SEEDS, assert_ends, expected_ends, vtk_grid


@pytest.fixture
def hook():
    with AdvectionHook(**OPTIONS) as made:
        yield made


def _through(algorithm, data):
    algorithm.SetInputData(data)
    algorithm.Update()
    return algorithm.GetOutput()


@pytest.mark.parametrize("shape", host_cells.SHAPES)
def test_unstructured_grids_of_each_shape_beside_their_boundaries(hook, shape, caplog):
    grids = [vtk_unstructured(half, shape) for half in (0, 1)]
    surface = _through(vtkDataSetSurfaceFilter(), grids[0])
    assert_ends(hook(composite(surface, *grids)))
    assert caplog.messages == []


def test_points_cells_and_velocities_are_views():
    (block,) = to_blocks(grid := vtk_unstructured(0, "tet"))
    (curved,) = to_blocks(structured := vtk_structured(0))
    for view, array in (
        (block.points[1], grid.GetPoints().GetData()),
        (block.velocity[1], grid.GetPointData().GetArray("velocity")),
        (block.cells.connectivity, grid.GetCells().GetConnectivityArray()),
        (curved.points[1], structured.GetPoints().GetData()),
        (curved.velocity[1], structured.GetPointData().GetArray("velocity")),
    ):
        assert np.shares_memory(view, vtk_to_numpy(array))


def test_structured_grids_that_are_curved_straight_or_beside_other_kinds(hook):
    explicit = _through(vtkImageDataToExplicitStructuredGrid(), vtk_grid(1))
    for parts in (
        [vtk_structured(0), vtk_structured(1)],
        [vtk_structured(0, bend=0), vtk_structured(1, bend=0)],
        [vtk_structured(0), vtk_unstructured(1, "hex")],
        [vtk_grid(0, ghosts=1), explicit],
        [vtk_grid(0), vtk_grid(1)],
    ):
        assert_ends(hook(parts))
    assert type(to_blocks([vtk_grid(0), explicit])[0]) is CurvilinearBlock


@pytest.mark.parametrize(
    "direction",
    [(0.8, -0.6, 0, 0.6, 0.8, 0), (1, 0, 0, 1, 1, 0), (2, 0, 0, 0, 2, 0)],
    ids=["rotated", "sheared", "scaled"],
)
def test_an_image_with_a_direction(hook, direction):
    (image := model.vtkImageData()).SetExtent(-4, 4, -5, 5, 1, 6)
    image.SetOrigin(1, 0.5, -0.2)
    image.SetSpacing(0.2, 0.15, 0.2)
    image.SetDirectionMatrix(*direction, 0, 0, 1)
    points = np.array([image.GetPoint(n) for n in range(image.GetNumberOfPoints())])
    add_array(image.GetPointData(), "velocity", velocity_at(points))
    assert_ends(hook(image))


def test_an_image_that_is_rotated_in_place_is_converted_again(hook):
    hook(image := vtk_grid(0))
    image.SetDirectionMatrix(-0.8, 0.6, 0, -0.6, -0.8, 0, 0, 0, 1)
    assert hook(image).gather().status.tolist() == ["outside"] * 3


def test_planar_poly_data_of_quads_triangles_and_strips():
    (plane := vtkPlaneSource()).SetResolution(8, 4)
    plane.SetOrigin(0, 0, 0), plane.SetPoint1(2, 0, 0), plane.SetPoint2(0, 1, 0)
    plane.Update()
    quads = plane.GetOutput()
    host_cells.with_points(quads, vtk_to_numpy(quads.GetPoints().GetData()).astype(float))
    triangles = _through(vtkTriangleFilter(), quads)
    options = OPTIONS | {"seeds": np.array(SEEDS)[:, :2], "field": "velocity"}
    with AdvectionHook(**options) as hook:
        for surface in (quads, triangles, _through(vtkStripper(), triangles)):
            ends = hook(surface).gather().positions
            np.testing.assert_allclose(ends[:, :2], expected_ends()[:, :2], atol=1e-6)


@pytest.mark.parametrize("on_cells", [False, True])
@pytest.mark.parametrize("kind", ["image", "unstructured"])
def test_particles_end_at_blanked_cells_and_points(hook, kind, on_cells):
    grid = vtk_grid(1) if kind == "image" else _through(vtkAppendFilter(), vtk_grid(1))
    flags = np.zeros([9 - on_cells] * 3, np.uint8)
    flags[4 : 6 - on_cells, 5, 2] = 32 if on_cells else 2  # in the way of the second seed alone
    home = grid.GetCellData() if on_cells else grid.GetPointData()
    add_array(home, "vtkGhostType", flags.ravel())
    ends = hook([vtk_grid(0), grid]).gather()
    assert (ends.status == "done").tolist() == [True, False, True]
    np.testing.assert_allclose(ends.positions[::2], expected_ends()[::2], atol=1e-6)


def test_the_ghost_cells_of_an_unstructured_grid_are_never_read(hook):
    parts = [vtk_grid(half, ghosts=1) for half in (0, 1)]
    for number, part in enumerate(parts):
        flags = vtk_to_numpy(part.GetCellData().GetArray("vtkGhostType")).copy()
        part.GetCellData().RemoveArray("vtkGhostType")  # or the filter might drop the ghosts
        parts[number] = _through(vtkAppendFilter(), part)
        add_array(parts[number].GetCellData(), "vtkGhostType", flags)
    assert_ends(hook(parts))


def test_overlapping_amr_keeps_its_covered_cells_and_uses_the_finest_level(hook):
    blocks = to_blocks(amr := host_cells.vtk_amr())
    assert [block.level for block in blocks] == [0, 0, 1, 2]
    assert blocks[0].velocity[0].shape == (8, 8, 8)
    assert_ends(hook(amr))
    assert_ends(hook(amr))
    with pytest.raises(InputError, match=r"refined \(AMR\) level .* not uniform"):
        hook([amr, vtk_structured(2)])


def test_amr_whose_levels_lie_side_by_side(hook):
    amr = model.vtkNonOverlappingAMR()
    amr.Initialize([1, 1]) if hasattr(model, "vtkAMRMetaData") else amr.Initialize(2, [1, 1])
    for level, cells in enumerate((4, 8)):
        (grid := model.vtkUniformGrid()).SetDimensions([cells + 1] * 3)
        grid.SetOrigin(level, 0, 0)
        grid.SetSpacing([1 / cells] * 3)
        points = np.array([grid.GetPoint(n) for n in range(grid.GetNumberOfPoints())])
        add_array(grid.GetPointData(), "velocity", velocity_at(points))
        amr.SetDataSet(level, 0, grid)
    assert_ends(hook(amr))


def test_a_field_that_is_missing_or_too_short_is_named():
    grid = vtk_unstructured(0, "hex")
    with pytest.raises(InputError, match=r"no array 'U', only \['velocity'\]"):
        to_blocks(grid, "U")
    add_array(grid.GetCellData(), "U", np.ones((5, 3)))
    with pytest.raises(InputError, match="U has 5 values, but its mesh has 48"):
        to_blocks(grid, "U")


@pytest.mark.parametrize("level", [0, 2])
def test_blanked_cells_of_overlapping_amr_are_refused_by_name(hook, level):
    amr = host_cells.vtk_amr()
    patch = next(leaf.data for leaf in vtk_leaves(amr) if leaf.level == level)
    flags = np.zeros(patch.GetNumberOfCells(), np.uint8)
    flags[0] = 32
    host_cells.add_array(patch.GetCellData(), "vtkGhostType", flags)
    with pytest.raises(InputError, match=r"\(AMR\) level .*blanked cells.*unstructured grid"):
        hook(amr)

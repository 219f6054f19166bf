import gc
import itertools
import weakref
from functools import reduce

import numpy as np
import pytest
from vtkmodules import vtkCommonCore, vtkCommonDataModel
from vtkmodules.numpy_interface.dataset_adapter import WrapDataObject
from vtkmodules.util.numpy_support import vtk_to_numpy

from insitu_tune import InputError
from insitu_tune.advection import Block, advect
from insitu_tune.core.checks import as_count, as_time
from insitu_tune.hooks import AdvectionHook, to_blocks
from insitu_tune.meshes.convert import stated
from tests.support.meshes import (
    OPTIONS,
    assert_ends,
    blueprint,
    lines_of,
    values_on,
    vtk_grid,
)

BOTH = (False, True)


@pytest.fixture
def hook():
    with AdvectionHook(**OPTIONS) as hook:
        yield hook


@pytest.mark.parametrize("ghosts", [None, "ascent_ghosts", "vtkGhostType"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_blueprint_dicts_are_read_in_place(hook, ghosts, dtype):
    for uneven, on_cells, separate in itertools.product(BOTH, BOTH, BOTH):
        how = {"uneven": uneven, "on_cells": on_cells, "separate": separate, "dtype": dtype}
        domains = {f"domain_{half}": blueprint(half, ghosts=ghosts, **how) for half in (0, 1)}
        assert_ends(hook(domains | {"empty": {}}))
        given = domains["domain_0"]["fields"]["velocity"]["values"].values()
        assert all(map(np.shares_memory, to_blocks(domains)[0].velocity, given))


def test_other_spellings_of_a_blueprint_field(hook):
    def spelt(change):
        domains = [blueprint(half) for half in (0, 1)]
        for half, domain in enumerate(domains):
            change(domain["fields"], values_on(lines_of(half)))
        return domains

    def rows(fields, values):
        fields["velocity"]["values"] = values

    def mixed(fields, values):
        u, v, w = values.T
        fields["velocity"]["values"] = {
            "a": u.astype(">f8"),
            "b": v.tolist(),
            "c": w.copy(),
        }

    def scalars(fields, values):
        vector = fields.pop("velocity")
        fields |= {f"vel_{a}": vector | {"values": v} for a, v in zip("xyz", values.T, strict=True)}

    def padded(fields, values):
        grids = np.pad(values.T.reshape(3, 9, 9, 9), [(0, 0), (1, 0), (0, 2), (3, 1)])
        fields["velocity"]["values"] = dict(zip("uvw", grids.reshape(3, -1), strict=True))
        fields["velocity"] |= {"offsets": [3, 0, 1], "strides": [1, 13, 13 * 11]}

    def offset(fields, values):
        grids = np.pad(values.T.reshape(3, 9, 9, 9), [(0, 0), (0, 0), (1, 0), (2, 0)])
        fields["velocity"]["values"] = dict(zip("uvw", grids.reshape(3, -1), strict=True))
        fields["velocity"]["offsets"] = [2, 1, 0]

    def paths(tree, prefix=""):
        for key, value in tree.items():
            yield from (
                paths(value, f"{prefix}{key}/")
                if isinstance(value, dict)
                else [(prefix + key, value)]
            )

    for change in (rows, mixed, scalars, padded, offset):
        assert_ends(hook(spelt(change)))
    assert_ends(hook([dict(paths(blueprint(half))) for half in (0, 1)]))


@pytest.mark.parametrize("ghosts", [0, 2])
def test_vtk_data_sets_are_read_in_place(hook, ghosts):
    for uneven, on_cells in itertools.product(BOTH, BOTH):
        grids = [vtk_grid(half, uneven=uneven, on_cells=on_cells, ghosts=ghosts) for half in (0, 1)]
        composite = vtkCommonDataModel.vtkMultiBlockDataSet()
        for place, grid in zip((0, 2, 3), [*grids, vtkCommonDataModel.vtkPolyData()], strict=True):
            composite.SetBlock(place, grid)
        assert_ends(hook(composite))
        assert_ends(hook(list(map(WrapDataObject, grids))))
        held = grids[0].GetCellData() if on_cells else grids[0].GetPointData()
        assert np.shares_memory(
            to_blocks(grids)[0].velocity[0], vtk_to_numpy(held.GetArray("velocity"))
        )


def test_a_vtk_array_with_separate_components(hook):
    grids = [vtk_grid(half) for half in (0, 1)]
    for grid in grids:
        separate = vtkCommonCore.vtkSOADataArrayTemplate["float64"]()
        separate.DeepCopy(grid.GetPointData().GetArray("velocity"))
        grid.GetPointData().AddArray(separate)
    assert_ends(hook(grids))


def test_the_arrays_are_neither_changed_nor_kept(hook):
    domains = [blueprint(half, separate=True, on_cells=True) for half in (0, 1)]
    arrays = [a for domain in domains for a in domain["fields"]["velocity"]["values"].values()]
    before, watched = [array.copy() for array in arrays], list(map(weakref.ref, arrays))
    gc.disable()
    try:
        result = hook(domains)
        assert all(map(np.array_equal, arrays, before))
        del domains, arrays
        assert [reference() for reference in watched] == [None] * 6
    finally:
        gc.enable()
    assert_ends(result)


def test_the_state_of_a_mesh_or_of_a_domain():
    state = {"cycle": np.array([7]), "time": np.float32(0.5)}
    for mesh in (
        blueprint(0) | {"state": state},
        {"state/cycle": 7, "state/time": 0.5},
        {"state": state, "domain": blueprint(0)},
        [None, {}, blueprint(0), {"inner": blueprint(1) | {"state": state}}],
    ):
        assert (stated(mesh, "cycle", as_count), stated(mesh, "time", as_time)) == (7, 0.5)
    for mesh in (None, blueprint(0) | {"state": {"cycle": 7}}, vtk_grid(0)):
        assert stated(mesh, "time", as_time) is None
    with pytest.raises(InputError, match="state/time is 'noon', not a number"):
        stated({"state/time": "noon"}, "time", as_time)


def _changed(**changes):
    return blueprint(0) | {path.replace("__", "/"): value for path, value in changes.items()}


@pytest.mark.parametrize(
    ("mesh", "cause"),
    [
        (_changed(topologies__mesh__type="unstructured"), "lacks topologies/mesh/elements"),
        (_changed(coordsets__coords__spacing={"dr": 1.0}), "cylindrical"),
        ([blueprint(1), _changed(coordsets__coords__spacing={"dx": 0.05})], "resolution"),
        (_changed(fields__velocity__values={"u": np.ones((9, 9, 9))}), "must be flat"),
        (_changed(coordsets__coords__spacing={"x": 0.125}), "children dx, dy, dz"),
        (_changed(coordsets__coords__origin=(1, 0, 0)), "children x, y, z"),
        (_changed(fields__velocity__values={"u": np.ones(729, complex)}), "real numbers"),
        (_changed(coordsets__coords__dims={"i": 8}), "729 values"),
        (_changed(coordsets__coords__dims={"i": 2**33}), "dims are .* 729 values"),
        (_changed(fields__velocity__offsets=[0, 0, 1]), "reach outside"),
        (_changed(fields__wind=blueprint(0)["fields"]["velocity"]), "choose with field"),
        (_changed(fields__velocity__topology="other"), "lacks topologies/other"),
        (_changed(coordsets__coords__origin={"x": "left"}), "malformed"),
        (np.zeros((4, 4, 4, 3)), "not ndarray"),
        (Block(np.zeros((4, 4))), "velocity must be"),
    ],
)
def test_a_mesh_that_we_cannot_take_is_named(hook, mesh, cause):
    with pytest.raises(InputError, match=cause):
        hook(mesh)


@pytest.mark.parametrize("types", ["i2 i2 i2", "f2 f2 f2", ">f4 >f4 >f4", "f4 f8 u1", "f8 f4 f4"])
def test_any_real_types_give_the_bits_of_their_doubles(kernel, types):
    def ends(*casts):
        mesh = blueprint(0)
        values = mesh["fields"]["velocity"]["values"]
        for name, dtype in zip("uvw", types.split(), strict=True):
            values[name] = reduce(np.ndarray.astype, [dtype, *casts], 7.3 * abs(values[name]))
        return advect(to_blocks(mesh), [[0.1, 0.2, 0.3]], 5, 0.01, kernel=kernel).gather().positions

    assert (ends() == ends(np.float64)).all()
    assert ends()[0, 0] > 0.11


def test_masked_blueprint_values_count_as_nan():
    mesh = blueprint(0)
    values = mesh["fields"]["velocity"]["values"]
    values["u"] = np.ma.masked_array(values["u"], np.arange(len(values["u"])) == 0)
    assert np.isnan(to_blocks(mesh)[0].velocity[0]).sum() == 1


def test_the_labels_of_a_vtk_vectors_components_are_followed():
    (data := vtkCommonDataModel.vtkImageData()).SetDimensions(2, 2, 2)
    (array := vtkCommonCore.vtkDoubleArray()).SetNumberOfComponents(3)
    array.SetNumberOfTuples(8)
    vtk_to_numpy(array)[:] = 3, 1, 2
    for number, label in enumerate("ZXY"):
        array.SetComponentName(number, label)
    data.GetPointData().AddArray(array)
    assert [part[1, 1, 1] for part in to_blocks(data)[0].velocity] == [1, 2, 3]

"""The hook from cycle to cycle on meshes that stay, move, are cut anew or are regridded."""

import gc
import weakref

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection.mesh.cell_layout import CellLayout
from insitu_tune.hooks import AdvectionHook
from tests.support.host_cells import (
    PATCHES,
    amrex_domain,
    blueprint_structured,
    blueprint_unstructured,
)
from tests.support.meshes import OPTIONS, assert_ends

PATHLINES = OPTIONS | {"compute": "pathlines", "steps": 25, "step_size": None}


def _halves(shape="tet", bend=0.1):
    if shape == "structured":
        return [blueprint_structured(half, bend) for half in (0, 1)]
    return [blueprint_unstructured(half, shape, bend) for half in (0, 1)]


@pytest.mark.parametrize("shape", ["structured", "tet", "mixed"])
@pytest.mark.parametrize("options", [OPTIONS, PATHLINES])
def test_an_unchanged_mesh_is_set_up_once_and_no_array_is_kept(options, shape, monkeypatch, caplog):
    with AdvectionHook(**options) as hook:  # compiling leaves cycles that hold the caller's frames
        for cycle in range(2):
            hook(_halves(shape), cycle, float(cycle))
    del hook
    gc.collect()
    made, make = [], CellLayout.__init__
    monkeypatch.setattr(CellLayout, "__init__", lambda *given: made.append(make(*given)))
    gc.disable()
    try:
        with AdvectionHook(**options) as hook:
            for cycle in range(4):
                mesh = _halves(shape)
                arrays = [
                    mesh[0]["coordsets"]["coords"]["values"]["x"].base,
                    mesh[0]["fields"]["velocity"]["values"]["u"].base,
                    mesh[0]["topologies"]["mesh"]["elements"].get("connectivity", np.ones(1)),
                ]
                watched, result = list(map(weakref.ref, arrays)), hook(mesh, cycle, float(cycle))
                del mesh, arrays
                assert [reference() for reference in watched] == [None] * 3
    finally:
        gc.enable()
    assert_ends(result)
    assert (len(made), caplog.messages) == (1, [])


@pytest.mark.parametrize("shape", ["structured", "hex"])
def test_streamlines_follow_a_mesh_that_moves_in_place(shape, caplog):
    mesh = _halves(shape)
    with AdvectionHook(compute="streamlines", **OPTIONS) as hook:
        for _ in range(3):
            assert_ends(hook(mesh))
            for domain in mesh:
                domain["coordsets"]["coords"]["values"]["x"] += 0.05
                domain["fields"]["velocity"]["values"]["v"] += 0.05
    assert caplog.messages == []


@pytest.mark.parametrize("more", [{}, {"compute": "ftle", "seeds": None, "window": 9}])
def test_tracers_refuse_a_moving_mesh_and_start_again_once_it_rests(more, caplog):
    with AdvectionHook(**PATHLINES | more | ({"lattice": [3, 3, 3]} if more else {})) as hook:
        hook(_halves(bend=0.1), 0, 0.0)
        for cycle, bend in ((1, 0.11), (2, 0.12)):
            with pytest.raises(InputError, match=f"moved in cycle {cycle}: pathlines and windowed"):
                hook(_halves(bend=bend), cycle, float(cycle))
        assert hook(_halves(bend=0.12), 3, 3.0) is None
        (warning,) = caplog.messages
        assert "tracers start again: it has come to rest" in warning
        result = hook(_halves(bend=0.12), 12, 6.0)
    assert (result.advection if more else result).duration == pytest.approx(3)


@pytest.mark.parametrize("later", [_halves("wedge"), _halves("structured", 0)])
def test_a_new_mesh_starts_the_tracers_again(later, caplog):
    with AdvectionHook(**PATHLINES) as hook:
        for cycle, mesh in enumerate([_halves()] * 2 + [later] * 4):
            result = hook(mesh, cycle, float(cycle))
    assert_ends(result)
    (warning,) = caplog.messages
    assert "the grid changed in cycle 2, so the tracers start again" in warning


def test_tracers_go_on_across_a_new_cut(caplog):
    with AdvectionHook(**PATHLINES) as hook:
        for cycle in range(4):
            result = hook(_halves()[:: (-1) ** cycle], cycle, float(cycle))
    assert_ends(result)
    assert caplog.messages == []


def test_tracers_go_on_across_a_regrid(caplog):
    shifted = [*PATCHES[:2], (1, (12, 2, 2), (23, 13, 11))]
    with AdvectionHook(**PATHLINES) as hook:
        for cycle, patches in enumerate([PATCHES[:2], PATCHES, shifted, PATCHES[:2], PATCHES]):
            result = hook(
                [amrex_domain(p, patches, averaged=True) for p in patches], cycle, 0.75 * cycle
            )
    assert_ends(result)
    assert caplog.messages == []

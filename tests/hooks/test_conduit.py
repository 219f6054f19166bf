"""With real Conduit, in jobs whose Python can import it."""

import os
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.core.adaptors import source_folder
from insitu_tune.hooks import AdvectionHook, to_blocks
from insitu_tune.hooks.meshes import stated_time
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.jobs import ROOT, on_ranks
from tests.support.meshes import OPTIONS, assert_ends, assert_written, blueprint, write_config


@pytest.fixture
def with_conduit(tmp_path):
    if not (prefix := os.environ.get("INSITU_TUNE_TEST_CONDUIT")):
        pytest.skip("INSITU_TUNE_TEST_CONDUIT does not name a conda prefix with conduit")
    (package,) = Path(prefix).glob(
        "lib/python{}.{}/site-packages/conduit".format(*sys.version_info)
    )
    (site := tmp_path / "site").mkdir()
    (site / "conduit").symlink_to(package)
    return {"LD_LIBRARY_PATH": f"{prefix}/lib", "PYTHONPATH": f"{site}{os.pathsep}{ROOT}"}


def _node(tree, node=None):
    import conduit

    node = conduit.Node() if node is None else node
    for name, value in tree.items():
        if isinstance(value, dict):
            _node(value, node.fetch(name))
        elif isinstance(value, np.ndarray):
            node.fetch(name).set_external(value)
        else:
            node[name] = value
    return node


def _example(name, *arguments):
    import conduit.blueprint

    getattr(conduit.blueprint.mesh.examples, name)(*arguments, node := conduit.Node())
    return node


def _ends(mesh, comm, field="vel"):
    options = {"particles": 200, "steps": 50, "step_size": 0.01, "model": None}
    options["check_overlap"] = field != "dist,dist"  # the spiral jumps between its domains
    with AdvectionHook(comm=comm, field=field, **options) as hook:
        return hook(mesh).gather()


def _conduits_examples(comm):
    import conduit.blueprint

    for depth in (0, 9):
        kinds = ("uniform", "rectilinear", "structured")
        uniform, *others = (_ends(_example("braid", kind, 9, 9, depth), comm) for kind in kinds)
        assert uniform.steps.mean() > 10
        for other in others:
            np.testing.assert_allclose(other.positions, uniform.positions, atol=1e-9)
    node = _example("braid", "uniform", 5, 6, 7)
    (block,) = to_blocks(node, "vel")
    assert block.velocity[1].shape == (5, 6, 7)
    assert np.shares_memory(block.velocity[1], node["fields/vel/values/v"])
    node["fields"].add_child("m/s").set(node["fields/vel"])  # a name, though it looks like a path
    assert len(to_blocks(node, "m/s")) == 1
    padded = _example("strided_structured", conduit.Node(), 4, 3, 3)
    for name, count in (("vert_vals", 36), ("ele_vals", 12)):
        (block,) = to_blocks(padded, ",".join([name] * 3))
        assert block.velocity[0].T.ravel().tolist() == list(range(1, count + 1))
    for kind, cause in (
        ("hexs", r"unstructured \(hex"),
        ("tets", "unstructured"),
        ("points", "point elements"),
    ):
        with pytest.raises(InputError, match=cause):
            _ends(_example("braid", kind, 4, 4, 4), comm)

    spiral = _example("spiral", 5)  # several rectilinear domains, with scalars only
    assert len(to_blocks(spiral, "dist,dist")) == 5
    assert _ends(spiral, comm, "dist,dist").steps.max() == 50
    with pytest.raises(InputError, match="no vectors"):
        _ends(spiral, comm, None)
    assert conduit.blueprint.mesh.verify(spiral, conduit.Node())


def test_conduits_own_example_meshes(with_conduit):
    on_ranks(1, _conduits_examples, env=with_conduit)


def _our_flow_in_nodes(comm):
    import conduit.blueprint

    with AdvectionHook(comm=comm, **OPTIONS) as hook:
        for how in (
            {},
            {"uneven": True, "separate": True},
            {"on_cells": True, "ghosts": "ascent_ghosts"},
        ):
            trees = [blueprint(half, **how) for half in (0, 1)]
            own, listed = _node(trees[comm.rank]), conduit.Node()
            assert conduit.blueprint.mesh.verify(own, conduit.Node())
            assert_ends(hook(own))
            for tree in trees * comm.rank:
                _node(tree, listed.append())
            assert_ends(hook(listed))


def test_one_domain_several_or_none(with_conduit):
    on_ranks(2, _our_flow_in_nodes, env=with_conduit)


def _as_ascent_would(world, folder, parallel):
    """Ascent runs the script afresh each cycle, with a module that hands it the mesh."""
    import conduit

    os.chdir(folder)
    actions = conduit.Node()
    actions.parse((source_folder("ascent") / "ascent_actions.yaml").read_text(), "yaml")
    script = source_folder("ascent") / actions.child(0)["extracts"].child(0)["params/file"]
    host = sys.modules["ascent_extract"] = types.ModuleType("ascent_extract")
    comm = world.Split(0, -world.rank)
    if parallel:
        host.ascent_mpi_comm_id = comm.py2f
    main = {"comm": "the simulation's own"}
    for cycle in range(5):
        halves = [comm.rank] if parallel else [0, 1]
        state = {"state": {"cycle": 100 + cycle, "time": cycle / 4}}
        tree = {f"domain_{half}": blueprint(half) | state for half in halves}
        mesh = _node(tree)  # which only points at the arrays
        assert stated_time(mesh) == cycle / 4
        host.ascent_data = lambda mesh=mesh: mesh
        exec(script.read_text(), main)
    assert {k: v for k, v in main.items() if k[0] != "_"} == {"comm": "the simulation's own"}
    spy = {"autospec": True, "side_effect": AdvectionHook.close}
    with mock.patch.object(AdvectionHook, "close", **spy) as close:
        comm.Free()
    assert close.call_count == parallel


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_ascent_extract(with_conduit, tmp_path, ranks):
    write_config(tmp_path)
    on_ranks(ranks, _as_ascent_would, tmp_path, ranks > 1, env=with_conduit)
    assert_written(tmp_path, [100, 102, 104])
    records = list(read_cycle_log(tmp_path / "cycles.jsonl"))
    assert [(record["cycle"], record["ranks"]) for record in records] == [
        (n, ranks) for n in range(3)
    ]

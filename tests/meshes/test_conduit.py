"""With real Conduit, in jobs whose Python can import it."""

import logging
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.core.checks import as_time
from insitu_tune.hooks import AdvectionHook, to_blocks
from insitu_tune.meshes.convert import stated
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.hooks.test_reuse import BlueprintPart, changes_on_the_last_rank
from tests.meshes.test_device_memory import unreadable
from tests.meshes.test_mesh_parts import particles
from tests.support import host_cells
from tests.support.ascent import Ascent
from tests.support.jobs import ROOT, launcher, on_ranks, run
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


class _NodePart(BlueprintPart):
    node = None

    def show(self):
        if self.values.strides[0] < 0:  # Conduit has no negative strides
            self.values = self.values.copy()
        self.node = _node(super().show(), self.node)
        return self.node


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
    with pytest.raises(InputError, match="point elements"):
        _ends(_example("braid", "points", 4, 4, 4), comm)

    spiral = _example("spiral", 5)  # several rectilinear domains, with scalars only
    assert len(to_blocks(spiral, "dist,dist")) == 5
    assert _ends(spiral, comm, "dist,dist").steps.max() == 50
    with pytest.raises(InputError, match="no vectors"):
        _ends(spiral, comm, None)
    assert conduit.blueprint.mesh.verify(spiral, conduit.Node())


def _with_rotation(domain, topology, on_cells=False):
    """Give a domain a field that turns about the z axis. Only grids may be `on_cells`."""
    axes = [each.node().value() for each in domain["coordsets"].child(0)["values"].children()]
    if on_cells:
        axes = [grid.ravel() for grid in np.meshgrid(*((a[1:] + a[:-1]) / 2 for a in axes))]
    domain["fields/turn/association"] = "element" if on_cells else "vertex"
    domain["fields/turn/topology"] = topology
    for name, values in zip("uvw", [-axes[1], axes[0], 0 * axes[0]][: len(axes)], strict=False):
        domain[f"fields/turn/values/{name}"] = values
    return domain


def _conduits_cells_and_levels(comm):
    """The last rank has an example of one domain; the domains of the others are dealt out."""

    def check(mesh, radius, z):
        start = radius * np.exp(1j * np.arange(12))
        seeds = np.column_stack([start.real, start.imag, np.full(12, z)])
        options = {"seeds": seeds, "steps": 100, "step_size": 0.02, "model": None}
        with AdvectionHook(comm=comm, field="turn", **options) as hook:
            if (ends := hook(mesh).gather()) is not None:
                turned = ends.positions @ [1, 1j, 0]
                np.testing.assert_allclose(turned, start * np.exp(2j), atol=1e-6)

    solids, flats = ["tets", "hexs", "wedges", "pyramids"], ["tris", "quads"]
    examples = [("braid", kind, 5, 5, 4) for kind in (*solids, "mixed", "hexs_poly")]
    examples += [("braid", kind, 5, 5, 0) for kind in (*flats, "mixed_2d", "quads_poly")]
    examples += [("basic", "polyhedra", 4, 4, 3), ("basic", "polygons", 4, 4, 0)]
    for example in [*examples, ("polytess", 3, 1), ("polytess", 3, 3)]:
        node = _example(*example)
        points = node["coordsets"].child(0)["values"]
        middle = [points[axis].mean() if points.has_child(axis) else 0 for axis in "xyz"]
        for axis, mean in zip("xy", middle, strict=False):
            points[axis] = points[axis] - mean
        _with_rotation(node, node["topologies"].child(0).name())
        check(node if comm.rank == comm.size - 1 else None, 0.6 * points["x"].max(), middle[2])
    julia = -2, 2, -2, 2, 0.285, 0.01
    for node, levels in (
        (_example("julia_nestsets_simple", *julia), {0, 1}),
        (_example("julia_nestsets_complex", 16, 16, *julia, 2), {0, 1, 2}),
    ):
        domains = [_with_rotation(each.node(), "topo", on_cells=True) for each in node.children()]
        assert {block.level for block in to_blocks(domains, "turn")} == levels
        check(domains[comm.rank :: comm.size], 0.8, 0)


def _cells_as_ascent_would(comm, folder):
    os.chdir(folder)
    ascent, halves = Ascent(comm, field_filtering=True, forward=True), range(2)
    for cycle, trees in enumerate(
        [
            [host_cells.blueprint_structured(half) for half in halves],
            [host_cells.blueprint_unstructured(half, "mixed") for half in halves],
            [host_cells.amrex_domain(patch) for patch in host_cells.PATCHES],
        ]
    ):
        tree = {f"domain_{n}": trees[n] for n in range(comm.rank, len(trees), comm.size)}
        mesh = _node(tree)
        mesh.child(0)["state/cycle"] = 2 * cycle + 2
        ascent.execute(mesh)


def _our_flow_in_nodes(comm):
    """A rank has one domain, several or none."""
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
        _leaves_on_a_gpu(hook, comm)


def _leaves_on_a_gpu(hook, comm):
    """Only rank 1 has them. Conduit itself would read a leaf that holds one number."""
    for path, count in (
        ("fields/velocity/values/v", 729),
        ("coordsets/coords/values/x", 9),
        ("coordsets/coords/values/z", 1),
        ("state/cycle", 1),
    ):
        node = _node(tree := blueprint(comm.rank, uneven=True))
        if comm.rank:
            node.fetch(path).set_external(unreadable(np.ones(count)))
        with pytest.raises(InputError, match=f"rank 1: .*{path} points to memory that the CPU"):
            hook(node)
    tile = _node(particles(unreadable(np.ones(1))))
    assert_ends(hook([_node(tree), tile]))


def _as_ascent_would(world, folder, parallel):
    os.chdir(folder)
    comm = world.Split(0, -world.rank)
    ascent = Ascent(comm if parallel else None, field_filtering=True)
    for cycle in range(9):
        halves = [comm.rank] if parallel else [0, 1]
        state = {"state": {"cycle": 100 + cycle, "time": cycle / 4}}
        tree = {f"domain_{half}": blueprint(half, ghosts="vtkGhostType") | state for half in halves}
        if cycle in (2, 6) and 1 in halves:
            del tree["domain_1"]["fields"]["velocity"]
        mesh = _node(tree)  # which only points at the arrays
        assert stated(mesh, "time", as_time) == cycle / 4
        ascent.execute(mesh)
    assert {k: v for k, v in ascent.main.items() if k[0] != "_"} == {"comm": "the simulation's own"}
    spy = {"autospec": True, "side_effect": AdvectionHook.close}
    with mock.patch.object(AdvectionHook, "close", **spy) as close:
        comm.Free()
    assert close.call_count == parallel


def _all_cases(comm, folder):
    """They share a job, whose start takes longer than they do."""
    _as_ascent_would(comm, folder, parallel=comm.size > 1)
    logging.disable()  # the test judges the warnings of that case alone
    _conduits_cells_and_levels(comm)
    _cells_as_ascent_would(comm.Dup(), folder / "cells")
    if comm.size == 1:
        _conduits_examples(comm)
        changes_on_the_last_rank(comm, _NodePart, False, "ends")
    else:
        _our_flow_in_nodes(comm)
        _strictly(comm, folder / "strict")


@pytest.mark.parametrize("ranks", [1, 2])
def test_nodes_and_the_ascent_extract_with_field_filtering_and_bad_cycles(
    with_conduit, tmp_path, ranks
):
    write_config(tmp_path, 'model = "none"')
    for name in ("strict", "cells"):
        (tmp_path / name).mkdir()
        write_config(tmp_path / name, 'model = "none"\nstrict = true')
    done = on_ranks(ranks, _all_cases, tmp_path, env=with_conduit)
    (warning,) = done.stderr.splitlines()
    assert "warning: cycle 102 is skipped" in warning
    assert "no vectors" in warning
    assert_written(tmp_path, [100, 104, 108])
    assert_written(tmp_path / "cells", [2, 4, 6])
    records = list(read_cycle_log(tmp_path / "cycles.jsonl"))
    assert [(record["cycle"], record["ranks"]) for record in records] == [
        (n, ranks) for n in range(3)
    ]


def _strictly(comm, folder):
    """With `strict`, a bad cycle is an error under Ascent."""
    os.chdir(folder)
    ascent, tree = Ascent(comm, forward=True), blueprint(comm.rank)
    ascent.execute(_node({"domain": tree}))
    bare = tree | {"fields": {}, "state": {"cycle": 2}}
    with pytest.raises(InputError, match=r"rank 1: .*no vectors"):
        ascent.execute(_node({"domain": bare if comm.rank else tree}))


_IMPORTS_FAIL = """
import sys
from mpi4py import MPI
from tests.support.ascent import Ascent
for lacking in sys.argv[1:]:
    ascent = Ascent(MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 1:
        had, sys.modules[lacking] = sys.modules.get(lacking), None
    ascent.execute(None)
    ascent.execute(None)
    assert ascent.has_failed
    if MPI.COMM_WORLD.rank == 1:
        del sys.modules[lacking]
        sys.modules.update({lacking: had} if had else {})
"""


def test_an_import_that_fails_on_one_rank_under_ascent_is_told(with_conduit):
    """Without mpi4py the rank cannot tell the others, so it ends the job."""
    lacking = "insitu_tune", "numpy", "numba", "mpi4py"
    done = run([*launcher(2), sys.executable, "-c", _IMPORTS_FAIL, *lacking], with_conduit)
    lines = done.stderr.replace(
        "insitu-tune: error", "\ninsitu-tune: error"
    )  # they may run together
    told = [line for line in lines.splitlines() if "cannot import" in line]
    assert len(told) == len(lacking), done.stderr
    told.sort(key=lambda line: "so the job ends" in line)  # rank 1's line may overtake rank 0's
    assert all("rank 1 cannot import insitu-tune" in line for line in told[:-1])
    assert all(name in line for name, line in zip(lacking, told, strict=True))
    assert done.returncode

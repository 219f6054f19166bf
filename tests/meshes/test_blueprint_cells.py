"""Blueprint's structured, unstructured and refined meshes, through the hook."""

import logging

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection import UnstructuredBlock
from insitu_tune.hooks import AdvectionHook, to_blocks
from tests.support import host_cells
from tests.support.host_cells import (
    PATCHES,
    amrex_domain,
    blueprint_structured,
    blueprint_unstructured,
    field,
)
from tests.support.meshes import OPTIONS, assert_ends, blueprint


@pytest.fixture
def hook():
    with AdvectionHook(**OPTIONS) as made:
        yield made


@pytest.mark.parametrize("shape", host_cells.SHAPES)
def test_unstructured_topologies_of_each_shape(hook, shape):
    assert_ends(hook([blueprint_unstructured(half, shape) for half in (0, 1)]))


def test_offsets_may_be_left_out_or_skip_about(hook):
    first, second = (blueprint_unstructured(half, "mixed") for half in (0, 1))
    for part in ("elements", "subelements"):
        del first["topologies"]["mesh"][part]["offsets"]
    elements = second["topologies"]["mesh"]["elements"]
    elements |= {name: elements[name][::-1] for name in ("shapes", "sizes", "offsets")}
    assert_ends(hook([first, second]))


def test_connectivity_is_read_through_its_indices(hook):
    domains = [blueprint_unstructured(half, "mixed") for half in (0, 1)]
    for part in ("elements", "subelements"):
        relation = domains[0]["topologies"]["mesh"][part]
        relation["connectivity"] = relation["connectivity"][::-1]
        relation["indices"] = np.arange(len(relation["connectivity"]))[::-1]
    assert_ends(hook(domains))


def test_points_cells_and_velocities_are_views():
    for domain in (blueprint_structured(0), blueprint_unstructured(0, "tet")):
        (block,) = to_blocks(domain)
        assert np.shares_memory(block.points[1], domain["coordsets"]["coords"]["values"]["y"])
        assert np.shares_memory(block.velocity[1], domain["fields"]["velocity"]["values"]["v"])
    given = domain["topologies"]["mesh"]["elements"]["connectivity"]
    assert np.shares_memory(block.cells.connectivity, given)


def test_a_curved_grid_with_padding(hook):
    domain, layout = blueprint_structured(0), {"offsets": [2, 1, 0], "strides": [1, 8, 48]}
    velocity = domain["fields"]["velocity"]
    for values in (domain["coordsets"]["coords"]["values"], velocity["values"]):
        for name, part in values.items():
            grid = np.pad(part.reshape(4, 5, 5), [(0, 0), (1, 0), (2, 1)], constant_values=np.nan)
            values[name] = grid.ravel()
    domain["topologies"]["mesh"]["elements"]["dims"] |= layout
    velocity |= layout
    assert_ends(hook([domain, blueprint_structured(1)]))


def test_element_values_and_ghosts_give_what_the_engine_does_without_the_ghosts(hook):
    domains, blocks = [], []
    for half in (0, 1):
        points, cells = host_cells.cells_of(half, "hex")
        rows = np.array([row for _, row in cells])
        values = host_cells.velocity_at(points[rows].mean(axis=1))
        blocks.append(UnstructuredBlock(values, points, {"hexahedron": rows}, on="cells"))
        domains.append(domain := blueprint_unstructured(half, "hex"))
        domain["topologies"]["mesh"]["elements"]["connectivity"] = np.tile(rows.ravel(), 2)
        domain["fields"]["velocity"] = field(np.vstack([9 + values, values]), "element")
        domain["fields"]["ascent_ghosts"] = field(np.repeat([1, 0], len(rows)), "element")
    ends, expected = hook(domains).gather(), hook(blocks).gather()
    assert ends.steps.tolist() == [100] * 3
    np.testing.assert_allclose(ends.positions, expected.positions, atol=1e-12)


def _mfem(half, basis, nodes=None):
    """Degrees of freedom past the vertices are garbage here, as are vertices if there are nodes."""
    domain = blueprint_unstructured(half, "hex")
    points = host_cells.cells_of(half, "hex")[0]

    def function(values, basis):
        more = np.full((0 if basis.endswith("P1") else 99, 3), np.nan)
        parts = dict(zip("xyz", np.vstack([values, more]).T, strict=True))
        return {"basis": basis, "topology": "mesh", "values": parts}

    domain["fields"]["velocity"] = function(host_cells.velocity_at(points), basis)
    boundary = {"shape": "quad", "connectivity": np.array([0, 1, 6, 5])}
    domain["topologies"]["boundary"] = domain["topologies"]["mesh"] | {"elements": boundary}
    if nodes:
        domain["topologies"]["mesh"]["grid_function"] = "mesh_nodes"
        domain["fields"]["mesh_nodes"] = function(points, nodes)
        domain["coordsets"]["coords"]["values"]["x"] *= 0
    return domain


@pytest.mark.parametrize(
    ("basis", "nodes", "warnings"),
    [
        ("H1_3D_P1", None, []),
        ("H1_3D_P1", "H1_3D_P1", []),
        ("H1Pos_3D_P3", None, ["velocity"]),
        ("H1_3D_P1", "H1_3D_P2", ["mesh_nodes"]),
    ],
)
def test_mfems_continuous_fields_are_taken_at_the_vertices(hook, basis, nodes, warnings, caplog):
    for _ in range(2):
        assert_ends(hook([_mfem(half, basis, nodes) for half in (0, 1)]))
    assert [
        text.split(" is of higher order")[0].split()[-1] for text in caplog.messages
    ] == warnings


@pytest.mark.parametrize("states_level", [True, False])
@pytest.mark.parametrize("ghosts", [0, 2])
def test_amrex_through_ascent_keeps_covered_cells_and_loses_ghosts(hook, ghosts, states_level):
    domains = [amrex_domain(patch, PATCHES, ghosts, states_level) for patch in PATCHES]
    for block, (level, low, high) in zip(to_blocks(domains), PATCHES, strict=True):
        assert block.level == level
        assert block.velocity[0].shape == tuple(np.subtract(high, low) + 1)
    assert_ends(hook(domains))
    assert_ends(hook(domains))


def test_a_wholly_covered_patch_is_kept():
    patches = [(0, (0, 0, 0), (7, 7, 7)), (1, (0, 0, 0), (15, 15, 15))]
    for ghosts in (0, 1):
        (block,) = to_blocks(amrex_domain(patches[0], patches, ghosts))
        assert block.velocity[0].shape == (8, 8, 8)


def test_a_level_that_changes_in_place_is_seen(hook):
    domains = [amrex_domain(patch) for patch in PATCHES]
    assert_ends(hook(domains))
    domains[3]["state"]["level"] = 1
    with pytest.raises(InputError, match="the mesh changed in cycle 1"):
        hook(domains)


def _changed(shape, /, **changes):
    domain = blueprint_unstructured(0, shape)
    return domain | {f"topologies/mesh/elements/{name}": value for name, value in changes.items()}


@pytest.mark.parametrize(
    ("mesh", "cause"),
    [
        (_changed("tet", shape="brick"), "unknown cell type, 'brick'"),
        (_changed("tet", connectivity=np.arange(7)), "7 entries, but a tet has 4"),
        (_changed("tet", connectivity=np.arange(4.0)), "must be integers"),
        (_changed("tet", connectivity=[0, 1, 2, 999]), "999, which is out of range"),
        (_changed("tet", offsets=[0, 9999]), "reach outside"),
        (_changed("mixed", shapes=[0, 0]), "differ in length"),
        (_changed("mixed", shapes=[77], sizes=[4], offsets=[0]), "77, which its shape_map lacks"),
        (_changed("polyhedral", connectivity=np.full(288, -1)), "a face that is not among"),
        (_changed("hex") | {"coordsets/coords/values/y": np.ones(3)}, "has 3 values"),
        (_mfem(0, "L2_T1_3D_P2"), "velocity has MFEM's basis L2_T1_3D_P2"),
        (_mfem(0, "RT_3D_P1"), "basis RT_3D_P1"),
        (_mfem(0, "H1_3D_P1", "L2_T1_3D_P1"), "mesh_nodes has MFEM's basis L2"),
        (blueprint_structured(0) | {"state/level": 1}, r"refined \(AMR\) level"),
        (blueprint(0) | {"state/level": -1}, "state/level"),
    ],
)
def test_a_bad_mesh_is_named(hook, mesh, cause):
    with pytest.raises(InputError, match=cause):
        hook(mesh)


def _surface(**elements):
    """A boundary with the velocity, as a domain of its own."""
    domain = blueprint_unstructured(0, "hex")
    domain["topologies"]["mesh"]["elements"] = elements or {
        "shape": "tri",
        "connectivity": [0, 1, 5],
    }
    return domain


def test_only_the_cells_that_are_there_count(hook):
    mixed = {"shape": "mixed", "shape_map": {"tri": 5, "hex": 12}, "shapes": [5], "sizes": [3]}
    for other in (
        _surface(**mixed, connectivity=[0, 1, 5]),
        _surface(shape="hex", connectivity=[]),
    ):
        assert len(to_blocks([blueprint(0), other, blueprint(1)])) == 2
    for domain in (blueprint_unstructured(0, "tet"), blueprint_structured(0)):
        del domain["coordsets"]["coords"]["values"]["z"]
        with pytest.raises(InputError, match="has 3-D cells, but coordsets/coords has no z"):
            hook(domain)


def ranks_with_different_kinds(comm):
    """Each rank alone would convert its part in a way that does not join the other's."""
    logging.disable()  # the mesh changes in each cycle
    rank = comm.rank
    hexes, empty = (
        blueprint_unstructured(1, "hex", bend=0),
        _changed("tet", connectivity=np.arange(0)),
    )
    unstated = [amrex_domain(patch, states_level=False) for patch in PATCHES]
    with AdvectionHook(comm=comm, **OPTIONS) as hook:
        for parts in (
            [blueprint(0), hexes],
            [blueprint(0), blueprint(1)],
            [unstated[:3], unstated[3:]],
            [[blueprint_unstructured(half, "tet") for half in (0, 1)], empty],
        ):
            assert_ends(hook(parts[rank]))
            assert_ends(hook(parts[rank]))
        for volume in ([blueprint(0), blueprint(1)], [blueprint_structured(n) for n in (0, 1)]):
            for boundary in (_surface(), _surface(), _surface() | {"fields": {}}):
                assert_ends(hook([volume, boundary][rank]))
        with pytest.raises(InputError, match=r"rank 1: .*unknown cell type"):
            hook(_changed("hex", shape="brick") if rank else hexes)
    logging.disable(logging.NOTSET)

"""Curvilinear, unstructured and refined meshes, from small files of each format."""

import json
import os
import random
import re
import shutil
import signal
import time
from functools import partial

import numpy as np
import pytest
from mpi4py import MPI

from insitu_tune import InputError
from insitu_tune.advection import advect
from insitu_tune.files import load_field
from insitu_tune.files.guards import child
from insitu_tune.files.loading import open_field
from insitu_tune.files.output.results import check_spared
from insitu_tune.files.pieces.cutting import cut_out
from insitu_tune.files.pieces.reading import read_own
from insitu_tune.files.pieces.sharing import Subpiece, own_parts
from tests.files import mesh_writers
from tests.files.damage import damaged
from tests.files.mesh_writers import (
    LATER,
    WRITERS,
    every_mesh_format,
    exact,
    heat,
    lattice,
    unstructured,
)
from tests.files.writers import image, write
from tests.support.flows import scattered
from tests.support.jobs import on_ranks

SEEDS = scattered(20, (0.3, 0.3, 0.35), (0.7, 0.7, 0.65))
IN_TIME = "a.pvd", "a.exo", "b.e.2.0", "a.case", "whole", "decomposed"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return every_mesh_format(tmp_path_factory.mktemp("meshes"))


def assert_turns(field, speed=1):
    ends = advect(field.domain, SEEDS, 50, 0.05).gather()
    if field.domain.comm.rank == 0:
        assert set(ends.status) == {"done"}, field.name
        np.testing.assert_allclose(ends.positions, exact(SEEDS, 2.5 * speed), 0, 2e-5, field.name)


def assert_heats(path, **options):
    """Each format has the scalar, by a name that it allows."""
    name = {".xyz": "StagnationEnergy", ".x": "StagnationEnergy", ".cas": "TEMPERATURE"}
    name = name.get(path.suffix, "T")
    field = load_field(path, time=0, scalars=[name, "speed"], **options)
    assert list(field.domain.scalars) == [name]
    ends = advect(field.domain, SEEDS, 5, 0.05, sample=[name]).gather()
    if field.domain.comm.rank == 0:
        np.testing.assert_allclose(ends.samples[name], heat(ends.positions), 0, 1e-5, str(path))
    message = refusal(path, time=0, scalars=["salt"], **options)
    assert name in message.partition("there is no scalar 'salt'; its scalars: ")[2], message


def refusal(path, **options):
    with pytest.raises(InputError) as raised:
        load_field(path, **options)
    return str(raised.value)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_holds_the_flow(files, name, capfd, caplog):
    field = load_field(files[name], time=0)
    assert_turns(field)
    assert field.domain.kind == ("refined" if name in ("a.vthb", "plt00000") else "cells")
    assert len(tuple(field)) == 6
    if name in IN_TIME:
        assert (field.levels, field.times) == (2, (0, LATER))
        assert_turns(later := load_field(files[name], time=-1), speed=2)
        assert later.checksum != field.checksum
        assert "--time 0 to --time 1" in refusal(files[name])
    assert (capfd.readouterr().err, caplog.text) == ("", "")


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_holds_a_scalar(files, name):
    assert_heats(files[name], **{"a.pvtu": {"array": "v", "blocks": (2, 1, 1)}}.get(name, {}))


@pytest.mark.parametrize("name", ["a.vtu", "a.vts", "a.vthb"])
def test_blocks_cuts_each_piece_along_the_axes(files, name):
    field = load_field(files[name], blocks=(2, 3, 1))
    assert len(field.blocks) == 6 * len(open_field(files[name]).sizes)
    assert_turns(field)
    assert "cannot be cut" in refusal(files[name], blocks=(1000, 1000, 1000))


def test_a_rotated_image_is_a_curvilinear_mesh(tmp_path):
    data, turn = image(), np.array([[0.6, -0.8, 0], [0.8, 0.6, 0], [0, 0, 1]])
    data.SetDirectionMatrix(*turn.ravel())
    field = load_field(write(tmp_path / "a.vti", data, v=np.full((9, 6, 5, 3), 0.1)))
    seeds = np.array([[1.5, 0.2, 0.5], [1.5, -0.2, 0.5]]) @ turn.T + data.GetOrigin()
    ends = advect(field.domain, seeds, 10, 0.1).gather()
    assert ends.status.tolist() == ["done", "outside"]
    np.testing.assert_allclose(ends.positions[0], seeds[0] + 0.1)


def _cells(block):
    return len(block.cells.offsets) - 1


def _load_on_three(comm, files, broken):
    for path in files.values():
        field = load_field(path, time=0, comm=comm)
        assert field.blocks, path
        assert_turns(field)
        alone = read_own(open_field(path, time=0), "", None, MPI.COMM_SELF)
        assert field.checksum == alone.checksum, path
    (block,) = load_field(files["a.vtu"], comm=comm).blocks
    assert _cells(block) == 64
    assert len(block.points[0]) < 0.5 * lattice()[..., 0].size  # so it is compact
    assert_as_whole(files, comm)
    for name in ("a.pvtu", "a.vthb", "decomposed"):
        assert_heats(files[name], comm=comm)
    for path, cause in broken.items():
        assert cause in refusal(path, comm=comm)
    mesh = open_field(next(iter(broken)))
    for part in own_parts(mesh.sizes, comm.rank, comm.size):
        if part.piece == 0:  # whose rank never opens the other
            assert next(iter(mesh.read([0]))).data.GetNumberOfCells() == 96


@pytest.mark.mpi
def test_three_ranks_share_each_format_and_each_error(files, tmp_path):
    pieces, stray = mesh_writers.pvtu(tmp_path / "a.pvtu"), unstructured(lattice())
    (tmp_path / "a_1.vtu").write_bytes((tmp_path / "a_1.vtu").read_bytes()[:-400])
    stray.GetCells().GetConnectivityArray().SetValue(100, 10**6)
    broken = {pieces: "its piece a_1.vtu: it is truncated"}
    broken[write(tmp_path / "stray.vtu", stray)] = "out of range"
    assert on_ranks(3, _load_on_three, files, broken).stderr == ""


def assert_as_whole(files, comm, has_walls=True):
    """A decomposed case has the whole one's value at each point, and its walls are at rest."""

    def values(name, ranks):
        for block in read_own(open_field(files[name], time=0), name, None, ranks).blocks:
            points = map(tuple, np.transpose(block.points))
            yield from zip(points, np.transpose(block.velocity), strict=True)

    whole = dict(values("whole", MPI.COMM_SELF))
    for point, velocity in values("decomposed", comm):
        np.testing.assert_allclose(velocity, whole[point], atol=1e-7)
        assert not (has_walls and {0, 1} & set(point) and velocity.any())


@pytest.mark.parametrize("kind", ["mappedWall", "mappedPatch", "symmetry"])
def test_decomposing_changes_no_value_on_other_patches(files, tmp_path, kind):
    cases = {n: shutil.copytree(files[n], tmp_path / n) for n in ("whole", "decomposed")}
    for file in tmp_path.rglob("boundary"):
        _edit(file, "type wall", f"type {kind}")
    assert_as_whole(cases, MPI.COMM_SELF, has_walls=False)


def test_an_openfoam_case_is_named_by_its_folder_or_a_file(files, tmp_path):
    assert_as_whole(files, MPI.COMM_SELF)
    case = shutil.copytree(files["decomposed"], tmp_path / "case")
    (case / "open.foam").touch()
    for name in ("open.foam", "system/controlDict"):
        assert open_field(case / name, time=0).name == "case"
    assert "name the case's folder" in refusal(case / "processor0/0/U")
    assert "no field 'W' at time 0; --array may be: T, U" in refusal(case, time=0, array="W")
    shutil.rmtree(case / "processor1/0.5")
    assert "processor1 lacks the time 0.5" in refusal(case, time=1)
    shutil.rmtree(case / "processor1")
    assert "its piece processor1 is missing" in refusal(case, time=0)
    for name in ("7", "0.orig"):
        (case / "processors2" / name).mkdir(parents=True)
    assert "collated" in refusal(case, time=0)


def test_a_missing_processor_folder_need_not_border_on_the_last_one(files, tmp_path):
    case = shutil.copytree(files["decomposed"], tmp_path / "case")
    for name in ("constant/polyMesh/boundary", "0/U"):
        _edit(case / "processor0" / name, "procBoundary0to1", "procBoundary0to2")
    assert "its piece processor2 is missing" in refusal(case, time=0)


@pytest.mark.parametrize(
    ("name", "suffix", "old", "new", "cause"),
    [
        ("a.case", ".v2", r"\S+\n\Z", "", "a.v2 has too few values"),
        ("a.case", ".v2", r"\S+\n\Z", "0.5D-03\n", "ends in .5D-03"),
        ("a.case", ".v2", r"coordinates\n", r"\g<0>0.5\n", "a.v2 has too many values"),
        ("a.case", ".v2", r"\S+\n\Z", "*****\n", "line 949 of a.v2 has asterisks"),
        ("a.case", ".t", r"\S+\n\Z", "0.5D-03\n", "a.t has a number that ends in"),
        ("a.case", ".geo", r"\n0\.0\n", "\n0.5-100\n", "a.geo has a number that ends in"),
        ("a.case", ".geo", r"\n0\.0\n", "\n0.0\n0.0\n", "946 numbers for 315 points"),
        ("a.case", ".geo", r"(?s).*", lambda m: m[0].replace("\n", "\r"), "with CR alone"),
        ("a.case", ".case", r"(?s).*", lambda m: m[0].replace("\n", "\r"), "with CR alone"),
        ("text.vtu", ".vtu", r'Name="v".*>', r"\g<0> 0.5", "its array 'v' has 946 numbers"),
        ("text.x", ".q", r"\n2\.0\n", "\n0.5-100\n", "ends in .5-100"),
        ("text.x", ".q", r"\n2\.0\n", "\n2.0 2.0\n", "has it more variables"),
        ("text.vtu", ".vtu", r"(?<= )0\.\d{5,}(?= )", "0.5-100", "ends in .5-100"),
    ],
)
def test_text_that_vtk_would_misread_is_refused(tmp_path, name, suffix, old, new, cause):
    as_text = partial(write, data=unstructured(lattice()), mode="Ascii")
    WRITERS.get(name, as_text)(path := tmp_path / name)
    file = path.with_suffix(suffix)
    file.write_text(re.sub(old, new, file.read_text(), count=1))
    assert cause in refusal(path, time=-1, scalars=["T"] * (suffix == ".t"))


def test_ensight_titles_and_undefined_values_are_no_damage(tmp_path):
    path = mesh_writers.ensight(tmp_path / "a.case")
    _edit(tmp_path / "a.geo", "flow\nflow", "*****\nt = 0.1D+01")
    _edit(tmp_path / "a.geo", "fluid", "*****")
    _edit(tmp_path / "a.v1", "v\n", "1 2 0.1D+01\n")
    _edit(tmp_path / "a.t", "coordinates", "coordinates undef\n-1e30")
    assert_turns(load_field(path, time=0, scalars=["T"]))


def test_an_ensight_part_may_have_a_title_like_a_fortran_number(tmp_path):
    path = mesh_writers.ensight(tmp_path / "a.case")
    _edit(tmp_path / "a.geo", "fluid", "cut-0.25-100")
    assert_turns(load_field(path, time=0))


def test_binary_ensight_values_may_spell_a_fortran_number(tmp_path):
    def lines(*texts):
        return b"".join(text.ljust(80).encode() for text in texts)

    points, cells = mesh_writers.hexahedra(mesh_writers.lattice())
    text = b"\n0.1000D+01 " * 40  # the velocities of 40 points that no cell uses
    geometry = lines("C Binary", "flow", "flow", "node id off", "element id off", "coordinates")
    geometry += bytes(np.int32([40 + len(points)])) + bytes(np.float32([*points[:40], *points]))
    geometry += lines("part 1", "fluid", "hexa8") + bytes(
        np.int32([len(cells), *(cells + 41).flat])
    )
    (tmp_path / "a.geo").write_bytes(geometry)
    (tmp_path / "a.v").write_bytes(lines("v") + text + bytes(np.float32(mesh_writers.flow(points))))
    case = "FORMAT\ntype: ensight\nGEOMETRY\nmodel: a.geo\nVARIABLE\nvector per node: v a.v\n"
    (tmp_path / "a.case").write_text(case)
    assert_turns(load_field(tmp_path / "a.case"))


def test_an_amrex_domain_may_start_at_any_index(tmp_path):
    patches = open_field(mesh_writers.amrex(tmp_path / "plt", first=-4)).read([0, 2])
    bounds = [patch.data.GetBounds() for patch in patches]
    assert bounds == [(0, 1) * 3, (0.5, 0.75, 0.25, 0.75, 0.25, 0.75)]


def test_no_output_takes_the_place_of_a_listed_piece(files, tmp_path):
    (series := tmp_path / "a.vtm.series").write_text(
        json.dumps({"files": [{"name": str(files["a.vtm"]), "time": 0}]})
    )
    for source in (files["a.vtm"], series):
        with pytest.raises(InputError, match=r"could overwrite .*a/a_0\.vti"):
            check_spared(files["a.vtm"].with_suffix(".pvti"), [source])


def test_a_solution_is_found_or_asked_for(files, tmp_path):
    grid = mesh_writers.plot3d(tmp_path / "wing.xyz", solution := tmp_path / "run7", speed=2)
    assert "name its solution (Q) file with --solution" in refusal(grid)
    grid = grid.rename(tmp_path / "wing")
    assert "if it is a PLOT3D grid, give --solution" in refusal(grid)
    assert_turns(load_field(grid, solution=solution), speed=2)
    assert "is no file" in refusal(grid, solution="absent")
    assert "name the grid" in refusal(files["a.xyz"].with_suffix(".q"))
    assert "--solution is for a PLOT3D grid" in refusal(files["a.vtu"], solution=solution)
    case = shutil.copy(files["a.cas"], tmp_path)
    assert "without a.dat; name its data with --solution" in refusal(case)
    assert_turns(load_field(case, solution=files["a.cas"].with_suffix(".dat")))
    values = files["a.cas"].with_suffix(".dat").read_bytes()
    (tmp_path / "a.dat").write_bytes(values[:-100] + values[-98:])
    assert "the velocities in a.dat have the wrong length" in refusal(case)


def test_a_region_without_the_velocity_is_left_out_but_a_piece_is_missed(tmp_path, caplog):
    pieces, solid = mesh_writers.pvtu(tmp_path / "a.pvtu"), unstructured(lattice()[4:])
    for home in (solid.GetPointData(), solid.GetCellData()):
        home.RemoveArray("v")
    write(tmp_path / "a_1.vtu", solid)
    assert "its piece a_1.vtu: it has no vectors" in refusal(pieces)
    entries = [f'<DataSet file="a_{n}.vtu"/>' for n in range(2)]
    regions = mesh_writers.index(tmp_path / "a.vtm", "vtkMultiBlockDataSet", entries)
    assert list(map(_cells, load_field(regions).blocks)) == [96]
    assert "a part of it lacks v" in caplog.text


def test_unusable_meshes_name_the_cause(files, tmp_path):
    assert "no array 'w'; its arrays, with" in refusal(files["a.vtu"], array="w")
    assert "leave out --axes" in refusal(files["a.exo"], time=0, spacing=[1])
    assert "cylindrical" in refusal(mesh_writers.amrex(tmp_path / "plt", coordinates=1))
    alone = shutil.copy(files["b.e.2.0"], tmp_path)
    assert "its piece b.e.2.1 is missing" in refusal(alone, time=0)


def test_blanked_cells_of_a_refined_mesh_stop_particles(tmp_path):
    path, seed = mesh_writers.vthb(tmp_path / "a.vthb"), [[0.5, 0.35, 0.5]]
    assert advect(load_field(path).domain, seed, 50, 0.05).gather().status.tolist() == ["done"]
    flags = np.zeros((4, 8, 8), np.uint8)
    flags[:, 3:5] = 32
    patch, _ = mesh_writers._patch(*mesh_writers._PATCHES[2])
    write(tmp_path / "patch2.vti", patch, True, vtkGhostType=flags)
    ends = advect(load_field(path).domain, seed, 50, 0.05).gather()
    assert ends.status.tolist() != ["done"]
    assert 0.38 < ends.positions[0, 1] < 7 / 16
    write(tmp_path / "patch2.vti", patch, v=np.ones((5, 9, 9, 3)))
    assert "patch2.vti: it is a patch of a refined mesh (AMR) with blanked cells" in refusal(path)


def _edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_openfoam_cases_that_vtk_would_misread(files, tmp_path):
    case = shutil.copytree(files["whole"], tmp_path / "case")
    _edit(case / "0/U", "boundaryField {", 'boundaryField {\n#includeEtc "caseDicts/a"')
    assert "0/U has #includeEtc, which VTK cannot expand; choose a" in refusal(case, time=0)
    _edit(case / "0.5/U", "volVector", "volVectr")
    assert "no values on cells in 0.5/U: is its FoamFile header" in refusal(case, time=1)
    half = mesh_writers.openfoam(tmp_path / "half", [np.s_[:4]])
    for name, place in ("constant", "constant/air"), ("0.5", "0.5/air"):
        shutil.copytree(half / name, case / place)
    (case / "constant/air/polyMesh/cellRegionAddressing").touch()
    assert list(map(_cells, load_field(case, time=1).blocks)) == [72]
    _edit(case / "constant/air/polyMesh/boundary", "type wall", "type overset")
    assert "it is an overset OpenFOAM case" in refusal(case, time=1)


def test_many_parts_cost_few_sorts_and_have_each_cell_once(files, monkeypatch):
    data, sorted_cells, argsort = unstructured(lattice()), [], np.argsort
    monkeypatch.setattr(
        np, "argsort", lambda a, **k: sorted_cells.append(len(a)) or argsort(a, **k)
    )
    parts = list(cut_out(data, [Subpiece(0, n, 192) for n in range(192)], (8, 6, 4)))
    assert sum(sorted_cells) <= 8 * 192  # once for each level of cuts
    assert [part.GetNumberOfCells() for part in parts] == [1] * 192
    assert len({part.GetBounds() for part in parts}) == 192


def test_the_engines_error_names_the_piece(tmp_path):
    pieces, points = mesh_writers.pvtu(tmp_path / "a.pvtu"), lattice()[4:]
    points[2, 2, 2] = np.nan
    write(tmp_path / "a_1.vtu", unstructured(points))
    assert "a.pvtu: its piece a_1.vtu: " in (message := refusal(pieces))
    assert "finite" in message


def test_a_json_series_opens_and_a_fluent_mesh_is_named(files, tmp_path):
    steps = [{"name": str(files["a.pvd"].with_name(f"step{n}.pvtu")), "time": n} for n in (1, 2)]
    (series := tmp_path / "a.pvtu.series").write_text(json.dumps({"files": steps}))
    assert_turns(field := load_field(series, time=1), speed=2)
    assert (field.name, field.times) == ("a", (1, 2))
    (mesh := tmp_path / "pipe.msh").write_text("(0 grid written by a mesher)\n(2 3)\n")
    assert "a Fluent mesh, which has no velocity" in refusal(mesh)


def test_a_harmless_warning_refuses_nothing(tmp_path):
    write(path := tmp_path / "a.vtk", unstructured(lattice()))
    path.write_text(path.read_text().replace("Version 5.1", "Version 5.9"))
    assert_turns(load_field(path))


def _needed_files(path):
    return sorted(f for f in path.parent.rglob("*") if f.is_file() and f.name != "controlDict")


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused(files, name, tmp_path, capfd):
    path = shutil.copytree(files[name].parent, tmp_path / "copy") / name
    for file in _needed_files(path):
        if file.parent.name == "0" or file.name.startswith(("step1", "a.v1", "a.t", "T")):
            continue  # of the other time step, or a scalar
        whole = file.read_bytes()
        file.write_bytes(whole[: int(0.6 * len(whole))])
        with pytest.raises(InputError, match=r"^[^\n]*$"):
            print(file, load_field(path, time=-1).checksum)
        file.write_bytes(whole)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", WRITERS)
def test_random_damage_gives_a_field_or_one_line(files, name, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(child, "_SECONDS", 1)
    path, chance = (
        shutil.copytree(files[name].parent, tmp_path / "copy") / name,
        random.Random(name),
    )
    for _ in range(int(os.environ.get("INSITU_TUNE_TEST_DAMAGE_CASES", 200)) // 50):
        whole = (file := chance.choice(_needed_files(path))).read_bytes()
        file.write_bytes(damaged(whole, chance))
        try:
            load_field(path, time=-1)
        except InputError as error:
            assert str(error).isprintable()  # noqa: PT017
        file.write_bytes(whole)
    assert capfd.readouterr().err == ""


def _spin():
    while time.process_time() < 10:
        pass


def _hoard():
    hoard = np.ones(2 * 10**7)
    time.sleep(10)
    return hoard


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (os.abort, "its reader crashed"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "want of memory"),
        (_spin, "does not come to an end"),
        (_hoard, "more memory"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_reader_that_fails_takes_nothing_with_it(action, cause, monkeypatch, capfd):
    monkeypatch.setattr(child, "_SECONDS", 0.3 if action is _spin else 20)
    monkeypatch.setattr(child, "_MEMORY", 5e7)
    with pytest.raises(InputError, match=cause):
        child.in_child(action)
    assert capfd.readouterr().err == ""


def test_every_part_has_one_rank_and_every_rank_a_fair_share():
    chance = np.random.default_rng(0)
    for _ in range(200):
        sizes, ranks = 10 ** chance.uniform(1, 5, chance.integers(1, 30)), chance.integers(1, 12)
        shares = [own_parts(sizes, rank, ranks) for rank in range(ranks)]
        parts = sorted(part for share in shares for part in share)
        counts = {part.piece: part.of for part in parts}
        assert parts == [(n, k, counts[n]) for n in range(len(sizes)) for k in range(counts[n])]
        loads = [sum(sizes[part.piece] / part.of for part in share) for share in shares]
        assert 0 < min(loads) <= max(loads) <= 2 * np.mean(loads)
    assert [own_parts([9, 10, 11], rank, 3) for rank in range(3)] == [[(n, 0, 1)] for n in range(3)]

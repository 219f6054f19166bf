import re
from zlib import crc32

import numpy as np
import pytest
from vtkmodules import vtkCommonDataModel, vtkIOXML

from insitu_tune import InputError
from insitu_tune.advection import advect
from insitu_tune.files import analytic, loading
from insitu_tune.files.loading import load_field, open_field
from tests.files.writers import (
    EVERYTHING,
    GRID,
    UNEVEN,
    assert_holds,
    checksum_of,
    image,
    rectilinear,
    structured,
    write,
    write_pieces,
    write_series,
)
from tests.support.flows import along_x, assert_same, sampled


@pytest.mark.parametrize(
    ("name", "make", "grid"),
    [
        ("a.vti", image, GRID),
        ("a.vtk", image, GRID),
        ("a.vtr", rectilinear, UNEVEN),
        ("a.vtk", rectilinear, UNEVEN),
        ("a.vts", structured, UNEVEN),
        ("a.vtk", structured, UNEVEN),
    ],
)
def test_each_kind_of_file(tmp_path, name, make, grid):
    path = write(tmp_path / name, make(), binary=True, flow=grid.velocity, p=grid.velocity[..., 0])
    assert_holds(open_field(path), grid.coords, grid.velocity)


def test_a_structured_grid_whose_i_runs_along_y(tmp_path):
    data = structured(lambda points: points.swapaxes(0, 1))
    path = write(tmp_path / "a.vts", data, flow=UNEVEN.velocity.swapaxes(0, 1))
    assert_holds(open_field(path), UNEVEN.coords, UNEVEN.velocity)


def test_cell_vectors_and_cell_scalars_are_taken_at_the_centres(tmp_path):
    values = GRID.velocity[1:, 1:, 1:]
    centres = [(line[1:] + line[:-1]) / 2 for line in GRID.coords]
    parts = {name: values[..., n] for n, name in enumerate(("vel_x", "vel_y", "vel_z"))}
    assert_holds(open_field(write(tmp_path / "a.vti", image(), True, v=values)), centres, values)
    path = write(tmp_path / "b.vti", image(), True, density=values[..., 0], **parts)
    assert_holds(open_field(path), centres, values)
    assert_holds(open_field(path, "vel_z,vel_y,vel_x"), centres, values[..., ::-1])


@pytest.mark.parametrize("name", ["a.vtk", "a.vti"])
@pytest.mark.parametrize("apart", [False, True])
def test_particles_move_through_cell_centred_vectors(tmp_path, name, apart):
    data = vtkCommonDataModel.vtkImageData()
    data.SetDimensions(21, 11, 11)
    data.SetSpacing(0.1, 0.1, 0.1)
    # The speed is x at each centre, so half a cell's shift would show.
    values = (
        sampled(along_x, (20, 10, 10)).velocity * (0.05 + 0.1 * np.arange(20))[:, None, None, None]
    )
    arrays = dict(zip("uvw", np.moveaxis(values, 3, 0), strict=True)) if apart else {"v": values}
    loaded = load_field(write(tmp_path / name, data, True, **arrays), blocks=(2, 1, 1))
    found = advect(loaded.domain, [[0.5, 0.5, 0.5], [0.02, 0.5, 0.5]], 100, 0.01).gather()
    np.testing.assert_allclose(found.positions[0], [0.5 * np.e, 0.5, 0.5])
    assert found.status.tolist() == ["done", "outside"]


@pytest.mark.parametrize(("name", "grid"), [("a.pvti", GRID), ("a.pvtr", UNEVEN)])
@pytest.mark.parametrize("cells", [False, True])
@pytest.mark.parametrize("ghosts", [0, 1])
def test_pieces_join_up_without_their_ghosts(tmp_path, name, grid, cells, ghosts):
    values = grid.velocity[1:, 1:, 1:] if cells else grid.velocity
    coords = [(line[1:] + line[:-1]) / 2 for line in grid.coords] if cells else grid.coords
    field = open_field(write_pieces(tmp_path / name, grid.coords, values, (3, 2, 2), cells, ghosts))
    assert_holds(field, coords, values)
    window = slice(2, 6), slice(1, 3), slice(3, 4)
    np.testing.assert_array_equal(field.read(window), values[window])


def test_ghosts_have_another_name_in_files_before_version_2(tmp_path):
    path = write_pieces(tmp_path / "a.pvti", GRID.coords, GRID.velocity, (3, 2, 2), ghosts=1)
    for file in tmp_path.rglob("*vti"):
        old = re.sub(rb'(<VTKFile[^>]*version=")[^"]*', rb"\g<1>0.1", file.read_bytes())
        assert b"vtkGhostType" in old
        file.write_bytes(old.replace(b"vtkGhostType", b"vtkGhostLevels"))
    assert_holds(open_field(path), GRID.coords, GRID.velocity)


def test_pieces_that_vtk_wrote_in_parallel_form(tmp_path):
    from vtkmodules.vtkImagingCore import vtkRTAnalyticSource
    from vtkmodules.vtkImagingGeneral import vtkImageGradient
    from vtkmodules.vtkIOParallelXML import vtkXMLPImageDataWriter

    source, gradient, writer = vtkRTAnalyticSource(), vtkImageGradient(), vtkXMLPImageDataWriter()
    gradient.SetInputConnection(source.GetOutputPort())
    gradient.SetDimensionality(3)
    gradient.Update()
    whole = open_field(write(tmp_path / "whole.vti", gradient.GetOutput()))
    writer.SetInputConnection(gradient.GetOutputPort())
    writer.SetFileName(str(tmp_path / "a.pvti"))
    writer.SetNumberOfPieces(5)
    writer.SetEndPiece(4)
    writer.SetUseSubdirectory(True)
    writer.Write()
    assert_holds(open_field(str(tmp_path / "a.pvti")), whole.coords, whole.read(EVERYTHING))


@pytest.mark.parametrize("mode", ["Appended", "Binary"])
def test_big_endian_values_behind_wide_headers(tmp_path, mode):
    data, writer = image(), vtkIOXML.vtkXMLImageDataWriter()
    path = write(tmp_path / "a.vti", data, v=GRID.velocity)
    writer.SetInputData(data)
    writer.SetFileName(path)
    writer.SetByteOrderToBigEndian()
    writer.SetHeaderTypeToUInt64()
    writer.SetBlockSize(256)
    getattr(writer, f"SetDataModeTo{mode}")()
    writer.Write()
    assert_holds(open_field(path), GRID.coords, GRID.velocity)


def test_a_missing_or_wrong_piece_is_named(tmp_path, capfd):
    path = write_pieces(tmp_path / "a.pvti", *GRID, (2, 1, 1))
    index, first, second = (tmp_path / name for name in ("a.pvti", "a_0.vti", "a_1.vti"))
    second.write_bytes(second.read_bytes()[:-300])
    with pytest.raises(InputError, match=r"its piece a_1.vti: it is truncated"):
        load_field(path)
    second.write_bytes(first.read_bytes())
    with pytest.raises(InputError, match=r"its piece a_1.vti: its extent"):
        load_field(path)
    second.unlink()
    with pytest.raises(InputError, match=r"its piece a_1.vti is missing"):
        open_field(path)
    index.write_text(index.read_text().replace('<Piece Extent="4', '<Other Extent="4'))
    with pytest.raises(InputError, match=r"no piece holds the point \(5, 0, 0\)"):
        load_field(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("mode", ["Appended", "Ascii"])
def test_a_negative_number_of_components_does_not_abort_vtk(tmp_path, mode):
    write(path := tmp_path / "a.vti", image(), mode=mode, v=GRID.velocity)
    path.write_text(path.read_text().replace('Components="3"', 'Components="-2"'))
    with pytest.raises(InputError, match="damaged: its DataArray has NumberOfComponents='-2'"):
        open_field(str(path))


@pytest.mark.parametrize(("name", "make"), [("a.vti", image), ("a.vts", structured)])
def test_a_file_that_is_read_whole_must_fill_its_extent(tmp_path, name, make):
    write(path := tmp_path / name, make(), mode="Ascii", v=GRID.velocity)
    path.write_text(re.sub(r'(WholeExtent="\d+ \d+ 0) 5', r"\1 6", path.read_text()))
    with pytest.raises(InputError, match="its pieces do not fill its whole extent"):
        open_field(str(path))


def test_a_series_is_a_field_with_time_steps(tmp_path):
    for n in (1, 2):
        write(tmp_path / f"{n}.vti", image(), v=n * GRID.velocity)
    path = write_series(tmp_path / "a.pvd", [(2.5, "2.vti"), (1, "1.vti"), (9, "gone.vti")])
    first, second = open_field(path, time=0), load_field(path, time=-2)
    assert_holds(first, GRID.coords, GRID.velocity)
    np.testing.assert_array_equal(second.blocks[0].velocity, 2 * GRID.velocity)
    assert (second.name, second.levels, second.times) == ("a", 3, (1, 2.5, 9))
    assert checksum_of(first) != second.checksum
    for time, cause in [(None, "--time 0 to --time 2"), (3, "not 3"), (2, "gone.vti: No such")]:
        with pytest.raises(InputError, match=cause):
            open_field(path, time=time)
    with pytest.raises(InputError, match=r"c\.pvd: it holds another kind of data \(Collection"):
        open_field(write_series(tmp_path / "c.pvd", [(0, "c.pvd")]))
    assert (
        len(open_field(write_series(tmp_path / "b.pvd", [(0, "1.vti"), (0, "2.vti")])).sizes) == 2
    )


@pytest.mark.parametrize("name", ["a.vti", "a.vtk"])
@pytest.mark.parametrize(
    ("vectors_on_cells", "marks_on_cells", "blank"),
    [(False, False, (2, 4)), (True, True, (2, 4)), (False, True, (3, 4)), (True, False, (1, 4))],
)
def test_blanking_gives_nan(tmp_path, name, vectors_on_cells, marks_on_cells, blank):
    data, marks = image(), np.zeros(np.subtract((9, 6, 5), marks_on_cells), np.uint8)
    marks[2:4] = 32 if marks_on_cells else 2
    marks[6] = 1  # a duplicate is not blank
    write(tmp_path / name, data, marks_on_cells, vtkGhostType=marks)
    values = (GRID.velocity[1:, 1:, 1:] if vectors_on_cells else GRID.velocity).copy()
    field = open_field(write(tmp_path / name, data, vectors_on_cells, True, v=values))
    values[slice(*blank)] = np.nan
    layers = [field.read((slice(i, i + 1), *EVERYTHING[1:])) for i in range(len(values))]
    np.testing.assert_array_equal(np.concatenate(layers), values)


def test_a_blanked_wall_of_one_cell_is_not_lost_between_the_points(tmp_path):
    data, marks, values = image(), np.zeros((8, 5, 4), np.uint8), GRID.velocity.copy()
    marks[2] = marks[5, 1, 2] = 32
    write(tmp_path / "a.vti", data, True, vtkGhostType=marks)
    field = open_field(write(tmp_path / "a.vti", data, v=values))
    values[2:4] = values[5:7, 1:3, 2:4] = np.nan
    layers = [field.read((slice(i, i + 1), *EVERYTHING[1:])) for i in range(len(values))]
    for found in (np.concatenate(layers), field.read(EVERYTHING)):
        np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize("name", ["a.vti", "a.vtk"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_the_checksum_of_one_file_is_the_crc_of_its_array(tmp_path, name, dtype):
    values, data = (100 * GRID.velocity).astype(dtype), image()
    data.SetDirectionMatrix(0, 0, 1, -1, 0, 0, 0, 1, 0)
    path = write(tmp_path / name, data, binary=True, v=values)
    expected = f"{crc32(values.swapaxes(0, 2).tobytes()):08x}"
    assert checksum_of(open_field(path)) == load_field(path, blocks=(2, 3, 2)).checksum == expected


def test_a_fortran_exponent_is_refused_only_in_an_array_that_is_used(tmp_path):
    species = np.full(GRID.velocity.shape[:3], 0.4375)
    write(path := tmp_path / "a.vti", image(), mode="Ascii", v=GRID.velocity, species=species)
    before, name, after = path.read_text().partition('Name="species"')
    path.write_text(before + name + after.replace(" 0.4375 ", " 0.4375-100 ", 1))
    assert_holds(open_field(path), GRID.coords, GRID.velocity)
    with pytest.raises(InputError, match=r"'species' has a number that ends in \.4375-100"):
        load_field(path, scalars=["species"])


def test_a_two_dimensional_file(tmp_path):
    data = image()
    data.SetExtent(0, 8, 0, 5, 0, 0)
    loaded = load_field(write(tmp_path / "a.vti", data, v=np.ones((9, 6, 1, 2))), blocks=(2, 2))
    found = advect(loaded.domain, [[0.1, 2.1]], 5, 0.1).gather()
    np.testing.assert_allclose(found.positions, [[0.6, 2.6, 3]])


def test_unusable_files_name_the_cause(tmp_path, capfd):
    v, p = GRID.velocity, GRID.velocity[..., 0]
    two = write(tmp_path / "two.vti", image(), a=v, b=v, p=v[..., 0])
    (tmp_path / "text.vtk").write_text("hello\n")
    for source, array, cause in [
        (two, None, "choose with --array: 'a' or 'b'"),
        (write(tmp_path / "uvw.vti", image(), curl=v, u=p, v=p, w=p), None, "'curl' or 'u,v,w'"),
        (write(tmp_path / "xyz.vti", image(), x=p, y=p, z=p), None, "no vectors"),
        (two, "c", r"no array 'c'.*a \(3\)"),
        (two, "p", "not a vector"),
        (write(tmp_path / "none.vti", image(), p=v[..., 0]), None, "no vectors"),
        (write(tmp_path / "mesh.vtk", vtkCommonDataModel.vtkPolyData()), None, "no vectors"),
        (str(tmp_path / "text.vtk"), None, "not a VTK file"),
        (str(tmp_path / "absent.vtk"), None, "no such file"),
        ("tank:1", None, "size"),
        ("tank", "v", "no arrays"),
    ]:
        with pytest.raises(InputError, match=cause):
            open_field(source, array)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("name", "binary"), [("a.vtk", False), ("a.vtk", True), ("a.vtr", True)])
def test_a_truncated_file_is_refused_quietly(tmp_path, capfd, name, binary):
    path = tmp_path / name
    write(path, rectilinear(), binary=binary, flow=UNEVEN.velocity)
    whole = path.read_bytes()
    for length in range(0, int(0.9 * len(whole)), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"truncated|is empty"):
            load_field(str(path))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", analytic.NAMES)
def test_built_in_fields_do_not_depend_on_the_cut(name):
    whole, cut = (load_field(f"{name}:23", blocks=blocks) for blocks in ((1, 1, 1), (3, 2, 4)))
    assert 0.5 < np.linalg.norm(whole.blocks[0].velocity, axis=-1).max() < 1.6
    for seeding in ("whole", "region"):
        first, second = (advect(f.domain, f.seeds(500, seeding), 200, 0.02) for f in (whole, cut))
        assert_same(first.gather(), second.gather())
        assert first.counters.steps > 0.25 * 500 * 200


def test_ranks_share_out_the_blocks():
    def own_windows(shape, blocks, rank, ranks):
        return [box.window for box in loading.cut_into_blocks(shape, blocks, ranks)[rank]]

    for ranks, blocks, total in [(6, None, 6), (3, (2, 2, 2), 8), (5, (2, 1, 1), 2)]:
        shares = [own_windows((9, 9, 9), blocks, rank, ranks) for rank in range(ranks)]
        assert len({str(window) for own in shares for window in own}) == total
        assert sum(map(len, shares)) == total
        assert max(map(len, shares)) - min(map(len, shares)) <= 1
    assert own_windows((9, 4, 1), (3, 1, 1), 0, 2) == [np.s_[0:3, 0:4, 0:1], np.s_[2:6, 0:4, 0:1]]
    with pytest.raises(InputError, match="cannot be cut"):
        own_windows((9, 9, 9), (9, 1, 1), 0, 1)

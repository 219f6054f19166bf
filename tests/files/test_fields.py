import numpy as np
import pytest
from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkIOLegacy, vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk

from insitu_tune import InputError
from insitu_tune.advection import advect
from insitu_tune.files import analytic
from insitu_tune.files.loading import load_field, open_field, own_windows
from tests.support.flows import assert_same, sampled, swirl

GRID = sampled(swirl, (9, 6, 5), low=(1, 2, 3), high=(3, 3, 4), dtype=np.float32)
UNEVEN = sampled(swirl, (9, 6, 5), stretch=1.5)
EVERYTHING = (slice(None),) * 3


def _flat(values):
    return numpy_to_vtk(values.swapaxes(0, 2).reshape(-1, *values.shape[3:]), deep=True)


def image():
    data = vtkCommonDataModel.vtkImageData()
    data.SetExtent(4, 12, 0, 5, 0, 4)
    data.SetOrigin(0, 2, 3)
    data.SetSpacing(0.25, 0.2, 0.25)
    return data


def rectilinear():
    data = vtkCommonDataModel.vtkRectilinearGrid()
    data.SetDimensions(9, 6, 5)
    for axis, line in zip("XYZ", UNEVEN.coords, strict=True):
        getattr(data, f"Set{axis}Coordinates")(numpy_to_vtk(line, deep=True))
    return data


def structured(move=lambda points: points):
    points = move(np.stack(np.meshgrid(*UNEVEN.coords, indexing="ij"), axis=-1))
    data, holder = vtkCommonDataModel.vtkStructuredGrid(), vtkCommonCore.vtkPoints()
    data.SetDimensions(points.shape[:3])
    holder.SetData(_flat(points))
    data.SetPoints(holder)
    return data


def write(path, data, cells=False, binary=False, **arrays):
    for name, values in arrays.items():
        array = _flat(values)
        array.SetName(name)
        (data.GetCellData() if cells else data.GetPointData()).AddArray(array)
    legacy = path.suffix == ".vtk"
    writer = vtkIOLegacy.vtkDataSetWriter() if legacy else vtkIOXML.vtkXMLDataSetWriter()
    if binary and legacy:
        writer.SetFileTypeToBinary()
    writer.SetInputData(data)
    writer.SetFileName(str(path))
    writer.Write()
    return str(path)


def assert_holds(field, coords, velocity):
    for found, expected in zip(field.coords, coords, strict=True):
        np.testing.assert_allclose(found, expected)
    np.testing.assert_array_equal(field.read(EVERYTHING), velocity)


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


def test_a_two_dimensional_file(tmp_path):
    data = image()
    data.SetExtent(0, 8, 0, 5, 0, 0)
    loaded = load_field(write(tmp_path / "a.vti", data, v=np.ones((9, 6, 1, 2))), blocks=(2, 2))
    found = advect(loaded.domain, [[0.1, 2.1]], 5, 0.1).gather()
    np.testing.assert_allclose(found.positions, [[0.6, 2.6, 3]])


def test_unusable_files_name_the_cause(tmp_path, capfd):
    v, p = GRID.velocity, GRID.velocity[..., 0]
    two = write(tmp_path / "two.vti", image(), a=v, b=v, p=v[..., 0])
    rotated = image()
    rotated.SetDirectionMatrix(0.6, -0.8, 0, 0.8, 0.6, 0, 0, 0, 1)
    bent = structured(lambda p: p + 0.1 * p[..., ::-1] ** 2)
    (tmp_path / "text.vtk").write_text("hello\n")
    for source, array, cause in [
        (two, None, "choose with --array: 'a' or 'b'"),
        (write(tmp_path / "uvw.vti", image(), curl=v, u=p, v=p, w=p), None, "'curl' or 'u,v,w'"),
        (write(tmp_path / "xyz.vti", image(), x=p, y=p, z=p), None, "no vectors"),
        (two, "c", r"no array 'c'.*a \(3\)"),
        (two, "p", "not a vector"),
        (write(tmp_path / "none.vti", image(), p=v[..., 0]), None, "no vectors"),
        (write(tmp_path / "bent.vts", bent, v=v), None, "curvilinear"),
        (write(tmp_path / "rotated.vti", rotated, v=v), None, "rotated"),
        (write(tmp_path / "mesh.vtk", vtkCommonDataModel.vtkPolyData()), None, "POLYDATA"),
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
        with pytest.raises(InputError):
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
    for ranks, blocks, total in [(6, None, 6), (3, (2, 2, 2), 8), (5, (2, 1, 1), 2)]:
        shares = [own_windows((9, 9, 9), blocks, rank, ranks) for rank in range(ranks)]
        assert len({str(window) for own in shares for window in own}) == total
        assert sum(map(len, shares)) == total
        assert max(map(len, shares)) - min(map(len, shares)) <= 1
    with pytest.raises(InputError, match="cannot be cut"):
        own_windows((9, 9, 9), (9, 1, 1), 0, 1)

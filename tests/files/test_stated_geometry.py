"""Files whose grid or components are not what the plain arrays suggest."""

import re
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from vtkmodules.vtkIOHDF import vtkHDFReader

from insitu_tune import InputError, TooLargeError
from insitu_tune.files.loading import load_field, open_field
from tests.files.writers import (
    EVERYTHING,
    GRID,
    UNEVEN,
    assert_holds,
    checksum_of,
    components,
    image,
    write,
    write_hdf5,
    write_netcdf,
    write_series,
)

COORDS, VELOCITY = UNEVEN
LINES = {c: (c, line) for c, line in zip("xyz", COORDS, strict=True)}
X, Y = np.meshgrid(np.arange(5.0), np.arange(4.0))
TURNED = {"xt": ("y x", 0.866 * X - 0.5 * Y), "yt": ("y x", 0.5 * X + 0.866 * Y)}
METRES = {"x": ("x", 10 * X[0], {"units": "m"}), "y": ("y", 10 * Y[:, 0], {"units": "m"})}
ONES = np.ones((4, 5))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plane(variables, dims="y x", values=ONES, **attrs):
    return write_netcdf("a.nc", variables | dict.fromkeys("uv", (dims, values, attrs)))


def refusal(path, **options):
    with pytest.raises(InputError) as caught:
        load_field(str(path), **options)
    return str(caught.value)


@pytest.mark.parametrize("nominal", [METRES, {"x": ("x", X[0]), "y": ("y", Y[:, 0])}, {}])
@pytest.mark.parametrize("names", ["xt yt", "nav_lon nav_lat", "glamf gphif", "true_x true_y"])
def test_a_turned_grid_is_refused_whatever_axes_stand_beside_it(nominal, names):
    true = dict(zip(names.split(), TURNED.values(), strict=True))
    said = refusal(plane(nominal | true, coordinates=names))
    assert names.split()[0] in said
    assert "curvilinear" in said
    assert "--spacing" not in said


def test_true_positions_take_the_place_of_indices():
    indices = {"x": ("x", X[0]), "y": ("y", Y[:, 0])}
    for true in (
        {"xt": ("y x", X**2), "yt": ("y x", 3 * Y)},
        {"xt": ("x", X[0] ** 2), "yt": ("y", 3 * Y[:, 0])},
    ):
        field = open_field(plane(indices | true, coordinates="xt yt"))
        assert [line[-1] for line in field.coords] == [16, 9, 0]
    assert "curvilinear" in refusal(plane(indices | {"lon": TURNED["xt"], "lat": TURNED["yt"]}))
    stretched = {"xt": ("y x", X**2), "yt": ("y x", 10 * Y)}
    assert "xt, and not x" in refusal(plane(METRES | stretched, coordinates="xt yt"))


def test_a_map_projection_is_taken_unless_its_components_point_east():
    globe = METRES | {"lon": TURNED["xt"], "lat": TURNED["yt"]}
    on_map = {"coordinates": "lon lat", "grid_mapping": "lambert"}
    assert not open_field(plane(globe, standard_name="x_wind", **on_map)).caveats
    assert "along x, not east" in open_field(plane(globe, **on_map)).caveats[0]
    assert "rotated" in refusal(plane(globe, standard_name="eastward_wind", **on_map))


def test_a_local_grid_in_metres_may_list_its_longitudes_and_latitudes():
    def turned(degrees):
        turn = np.exp(1j * np.radians(degrees)) * (X + 1j * Y) * 1e-4
        globe = {"lon": ("y x", 8 + turn.real), "lat": ("y x", 50 + turn.imag)}
        return plane(METRES | globe, coordinates="lon lat", standard_name="eastward_wind")

    assert not open_field(turned(0.3)).caveats
    assert "along x, not east" in open_field(turned(3)).caveats[0]
    for degrees in (30, 90, 180):
        assert "rotated" in refusal(turned(degrees))
    assert open_field(turned(30), spacing=[2]).coords[0][-1] == 8


def test_listed_coordinates_are_checked_inside_the_grid_too():
    kilometres = {"xt": ("y x", X / 100, {"units": "km"}), "yt": ("y x", Y / 100, {"units": "km"})}
    assert load_field(plane(METRES | kilometres, coordinates="xt yt")).shape == (5, 4, 1)
    kilometres["xt"][1][2, 2] += 0.003
    assert "xt makes its grid curvilinear" in refusal(
        plane(METRES | kilometres, coordinates="xt yt")
    )
    heights = COORDS[2][:, None, None] + np.zeros((6, 9))
    heights[0, 3, 4] += 0.01  # a hill
    flow = {c: ("z y x", v, {"coordinates": "zh"}) for c, v in components(VELOCITY).items()}
    assert "terrain" in refusal(write_netcdf("a.nc", LINES | flow | {"zh": ("z y x", heights)}))


def test_a_moving_grid_of_two_time_steps_is_not_taken_for_a_vector():
    grid = {"x": ("time i", X[:2] + Y[:2]), "y": ("j", Y[:, 0])}
    assert "its grid moves" in refusal(plane(grid, "time j i", np.ones((2, 4, 5))), time=0)


def test_quantities_beside_stated_axes_are_no_coordinates():
    beside = METRES | {"X": TURNED["xt"], "Y": TURNED["yt"], "rho": ("y x", X), "theta": ("y x", Y)}
    field = open_field(plane(beside | {"depth": ("y x", X * Y)}, coordinates="depth"))
    assert ([line[-1] for line in field.coords], field.caveats) == ([40, 30, 0], [])
    (caveat,) = open_field(plane(METRES | {"p": TURNED["xt"]}, coordinates="p")).caveats
    assert "lists p as coordinates" in caveat


@pytest.mark.parametrize("spacing", [None, [1]])
@pytest.mark.parametrize("motion", [[[0], [1], [2]], [[0], [1], [0]], np.outer([0, 1, 2], X[0])])
@pytest.mark.parametrize("beside", [{}, {"i": ("i", X[0])}])
def test_a_grid_that_moves_is_refused(motion, beside, spacing):
    grid = {"x": ("time i", X[0] + np.array(motion)), "y": ("j", Y[:, 0])} | beside
    path = plane(grid, "time j i", np.ones((3, 4, 5)))
    assert "its grid moves: x (time=3, i=5)" in refusal(path, time=0, spacing=spacing, axes="tyx")


def test_coordinates_that_are_repeated_for_each_time_step_are_used():
    grid = {"x": ("time i", np.tile(2 * X[0], (3, 1))), "y": ("j", Y[:, 0])}
    field = load_field(plane(grid, "time j i", np.ones((3, 4, 5))), time=2)
    assert field.domain.bounds[1].tolist() == [8, 3, 0]
    flow = np.ones((3, 4, 5))
    np.savez("a.npz", u=flow, v=flow, x=X[:3], y=Y[:, 0], t=[0, 1, 2])
    assert "a grid that moves" in refusal("a.npz", time=0, axes="tyx")


@pytest.mark.parametrize("name", ["z", "height"])
def test_levels_that_follow_the_ground_are_refused(name):
    heights = np.add.outer(COORDS[2], np.add.outer(COORDS[1], COORDS[0]))
    flow = {c: ("lev y x", values) for c, values in components(VELOCITY).items()}
    path = write_netcdf(
        "a.nc", flow | {"x": LINES["x"], "y": LINES["y"], name: ("lev y x", heights)}
    )
    for options in ({}, {"spacing": [1]}):
        assert "terrain-following" in refusal(path, **options)


def model_file(shapes, sizes):
    values = {name: (dims, np.ones([sizes[d] for d in dims.split()])) for name, dims in shapes}
    return write_netcdf("model.nc", values)


def test_wrf_offers_its_winds_first_and_is_refused_with_any_flags():
    sizes = {"bottom_top": 4, "south_north": 5, "west_east": 6}
    sizes |= {f"{name}_stag": size + 1 for name, size in sizes.items()}
    on_u, on_v = "south_north west_east_stag", "south_north_stag west_east"
    shapes = [(f"{n}_U", on_u) for n in ("XLAT", "XLONG", "MAPFAC")]
    shapes += [(f"{n}_V", on_v) for n in ("XLAT", "XLONG", "MAPFAC")]
    shapes += [(name, "south_north west_east") for name in ("UST", "VST", "U10", "V10")]
    shapes += [("U", f"bottom_top {on_u}"), ("V", f"bottom_top {on_v}")]
    path = model_file([*shapes, ("W", "bottom_top_stag south_north west_east")], sizes)
    assert re.findall(r"--array (\S+)", refusal(path)) == ["U,V,W", "UST,VST", "U10,V10"]
    for options in ({}, {"spacing": [30]}, {"spacing": [30], "axes": "zyx"}):
        assert "bottom_top, is no length" in refusal(path, array="U,V,W", **options)


def test_roms_offers_its_currents_first_and_is_refused_by_name():
    sizes = {"s_rho": 4, "eta_u": 6, "xi_u": 6, "eta_v": 5, "xi_v": 7}
    flat = ["mask_{}", "lon_{}", "lat_{}", "x_{}", "y_{}", "s{}str", "{}bar"]
    shapes = [(name.format(c), f"eta_{c} xi_{c}") for name in flat for c in "uv"]
    path = model_file(shapes + [(c, f"s_rho eta_{c} xi_{c}") for c in "uv"], sizes)
    assert re.findall(r"--array (\S+)", refusal(path)) == ["u,v", "sustr,svstr", "ubar,vbar"]
    assert "terrain-following" in refusal(path, array="u,v")
    for axes in (None, "xy", "yx"):
        assert "curvilinear" in refusal(path, array="ubar,vbar", axes=axes)
    assert "staggered" in refusal(path, array="ubar,vbar", spacing=[1])


@pytest.mark.parametrize(
    ("names", "standard"),
    [
        ("eastward_wind northward_wind upward_air_velocity", ""),
        ("vel_east vel_north vel_up", ""),
        ("b c a", "eastward_wind northward_wind upward_air_velocity"),
        ("b c a", "sea_water_x_velocity sea_water_y_velocity upward_sea_water_velocity"),
        ("ua va wap", "eastward_wind northward_wind lagrangian_tendency_of_air_pressure"),
        ("uo vo wo", " ".join(f"{w}ward_sea_water_velocity" for w in ("east", "north", "up"))),
    ],
)
def test_components_are_found_by_their_cf_names(names, standard):
    parts = components(VELOCITY, names.split())
    stated = dict(zip(parts, standard.split(), strict=False))
    flow = {n: ("z y x", parts[n], {"standard_name": stated.get(n, "")}) for n in sorted(parts)}
    assert_holds(open_field(write_netcdf("a.nc", LINES | flow)), COORDS, VELOCITY)


def labelled(labels, values=VELOCITY, form="NETCDF4", name="dir"):
    path = write_netcdf("a.nc", LINES | {"flow": ("x y z dir", values)}, form)
    with netCDF4.Dataset(path, "a") as file:
        if form == "NETCDF4":
            file.createVariable(name, str, ["dir"])[:] = np.array(labels, object)
        else:
            file.createDimension("length", 12)
            letters = np.array(labels, "S12").view("S1").reshape(-1, 12)
            file.createVariable(name, "S1", ["dir", "length"])[:] = letters
    return path


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("name", ["dir", "dir_name"])
@pytest.mark.parametrize(
    ("labels", "order"),
    [
        ("z y x", [2, 1, 0]),
        ("V W U", [1, 2, 0]),
        ("u_z u_x u_y", [2, 0, 1]),
        ("northward eastward upward", [1, 0, 2]),
        ("c0 c1 c2", [0, 1, 2]),
        ("u3 u2 u1", [2, 1, 0]),
    ],
)
def test_the_labels_of_components_are_followed(labels, order, form, name):
    field = open_field(labelled(labels.split(), VELOCITY[..., order], form, name))
    assert_holds(field, COORDS, VELOCITY)
    assert not field.caveats


def test_labels_that_are_few_or_strange():
    field = open_field(labelled(["z", "x"], VELOCITY[..., [2, 0]]))
    assert_holds(field, COORDS, VELOCITY * [1, 0, 1])
    assert "along y is taken as 0" in field.caveats[0]
    assert "a, b, c are taken as x, y, z" in open_field(labelled(["a", "b", "c"])).caveats[0]
    down = open_field(labelled(["north", "east", "down"], VELOCITY[..., [1, 0, 2]]))
    assert_holds(down, COORDS, VELOCITY * [1, 1, -1])
    assert "cylindrical" in refusal(labelled(["r", "phi", "z"]))


def test_labels_in_hdf5_numpy_and_vtk():
    lines, backward = dict(zip("xyz", COORDS, strict=True)), VELOCITY[..., ::-1]
    np.savez("a.npz", v=backward, components=["z", "y", "x"], **lines)
    write_hdf5("a.h5", {"v": backward, **lines}, {"v": {"component_names": ["z", "y", "x"]}})
    write_netcdf("b.nc", LINES | {"v": ("x y z n", backward, {"components": "z, y, x"})})
    for path in ("a.npz", "a.h5", "b.nc"):
        assert_holds(open_field(path), COORDS, VELOCITY)
    write(Path("a.vti"), data := image(), v=GRID.velocity[..., ::-1].copy())
    for number, label in enumerate("ZYX"):
        data.GetPointData().GetArray("v").SetComponentName(number, label)
    for name in ("a.vti", "a.vtk"):
        assert_holds(open_field(write(Path(name), data, binary=True)), *GRID)


def vtkhdf(arrays, home="PointData", times=None, **attrs):
    with h5py.File("a.vtkhdf", "w") as file:
        root = file.create_group("VTKHDF")
        root.attrs.update(Version=[2, 0], Type=np.bytes_("ImageData"), Origin=[0.0, 2, 3])
        root.attrs.update(WholeExtent=[4, 12, 0, 5, 0, 4], Spacing=[0.25, 0.2, 0.25])
        root.attrs.update({"Direction": np.eye(3).ravel()} | attrs)
        root.update({f"{home}/{name}": values for name, values in arrays.items()})
        if times:
            root["Steps/Values"] = times
            root["Steps"].attrs["NSteps"] = len(times)
    return "a.vtkhdf"


def test_vtkhdf_image_data_is_placed_as_vtk_places_it():
    turn = [0.0, -1, 0, 1, 0, 0, 0, 0, 1]
    path = vtkhdf({"v": GRID.velocity.swapaxes(0, 2), "p": GRID.velocity.T[0]}, Direction=turn)
    (reader := vtkHDFReader()).SetFileName(path)
    reader.Update()
    expected = open_field(write(Path("a.vti"), reader.GetOutput()))
    assert_holds(open_field(path), expected.coords, expected.read(EVERYTHING))
    assert_holds(
        open_field(write_series(Path("a.pvd"), [(0, path)])),
        expected.coords,
        expected.read(EVERYTHING),
    )
    assert load_field(path, blocks=(2, 2, 1)).checksum == checksum_of(open_field(path))
    assert "states its own grid" in refusal(path, axes="zyxc")
    assert open_field(path, axes="zyxc", spacing=[2]).coords[0][-1] == 16


def test_vtkhdf_with_time_steps_cells_and_two_dimensions():
    cells = GRID.velocity[1:, 1:, 1:]
    path = vtkhdf({"v": [cells.swapaxes(0, 2) * n for n in (1, 2)]}, "CellData", [0.5, 2.0])
    field = open_field(path, time=1)
    assert_holds(field, [(line[1:] + line[:-1]) / 2 for line in GRID.coords], 2 * cells)
    assert field.times == (0.5, 2)
    flat = GRID.velocity[:, :, :1]
    for stored in (flat.swapaxes(0, 2), flat.swapaxes(0, 2)[0]):
        path = vtkhdf({"v": stored}, WholeExtent=[4, 12, 0, 5, 0, 0])
        assert_holds(open_field(path), [*GRID.coords[:2], [3]], flat)


def openpmd(order="C", positions=((0.5,) * 3,) * 3, **attrs):
    """E = (x, y, z) in metres, times the iteration; B is constant."""
    way, spacing, offset = (
        1 if order == "C" else -1,
        np.array([3.0, 2, 1]),
        np.array([30.0, 20, 10]),
    )
    with h5py.File("a.h5", "w") as file:
        file.attrs["openPMD"] = np.bytes_("1.1.0")
        for number in (9, 10):
            file.create_group(f"data/{number}").attrs.update(time=number, timeUnitSI=0.5)
            for name in "EB":
                record = file.create_group(f"data/{number}/fields/{name}")
                record.attrs.update(geometry=np.bytes_("cartesian"), dataOrder=np.bytes_(order))
                record.attrs.update(axisLabels=np.array(list("zyx")[::way], "S"), gridUnitSI=0.1)
                record.attrs.update(gridSpacing=spacing[::way], gridGlobalOffset=offset[::way])
                record.attrs.update(attrs)
            for axis, letter in enumerate("zyx"):
                place = np.indices((4, 4, 5))[axis] + positions[axis][axis]
                part = file.create_dataset(
                    f"data/{number}/fields/E/{letter}",
                    data=number * (offset[axis] + spacing[axis] * place),
                )
                part.attrs.update(position=positions[axis][::way], unitSI=0.1)
                constant = file.create_group(f"data/{number}/fields/B/{letter}")
                constant.attrs.update(value=float(axis), shape=[4, 4, 5], unitSI=2.0)
    return "a.h5"


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("positions", "shape"), [(((0.5,) * 3,) * 3, (5, 4, 4)), (0.5 - np.eye(3) / 2, (4, 3, 3))]
)
def test_openpmd_meshes_are_placed_by_their_attributes(order, positions, shape):
    path = openpmd(order, positions)
    field = open_field(path, "E", time=-1)
    assert (field.shape, field.times) == (shape, (4.5, 5))
    np.testing.assert_allclose(
        [line[:2] for line in field.coords], [[1.05, 1.15], [2.1, 2.3], [3.15, 3.45]]
    )
    points = np.stack(np.meshgrid(*field.coords, indexing="ij"), axis=-1)
    np.testing.assert_allclose(field.read(EVERYTHING), 10 * points)
    by_path = open_field(path, ",".join(f"data/9/fields/E/{c}" for c in "xyz"))
    np.testing.assert_allclose(by_path.read(EVERYTHING), 9 * points)
    assert load_field(path, array="B", time=0).blocks[0].velocity[1, 1, 1].tolist() == [4, 2, 0]
    assert "--array B or --array E" in refusal(path, time=0)


def test_an_openpmd_record_has_its_own_time_offset():
    with h5py.File(path := openpmd(), "r+") as file:
        for number in (9, 10):
            file[f"data/{number}/fields/B"].attrs["timeOffset"] = 0.5
    assert [open_field(path, name, time=0).times for name in "EB"] == [(4.5, 5), (4.75, 5.25)]


def test_cylindrical_and_spherical_grids_are_refused_by_name():
    assert "cylindrical (thetaMode)" in refusal(openpmd(geometry="thetaMode"), time=0)
    r, phi, z = COORDS
    np.savez("lines.npz", **components(VELOCITY), r=r, theta=phi, z=z)
    np.savez("parts.npz", **components(VELOCITY, ["B_R", "B_phi", "B_Z"]))
    write_netcdf("dims.nc", {"B": ("R phi Z n", VELOCITY)})
    write(Path("a.vti"), image(), **dict.fromkeys(["vr", "vtheta", "vz"], GRID.velocity[..., 0]))
    for path in ("lines.npz", "parts.npz", "dims.nc", "a.vti"):
        assert "cylindrical" in refusal(path), path
    assert "cylindrical" in refusal("parts.npz", array="B_R,B_phi,B_Z", axes="zyx")
    assert "cylindrical" in refusal("a.vti", array="vr,vtheta,vz")


@pytest.mark.parametrize(
    ("shapes", "kind"),
    [
        ([("vals_nod_var1", "time_step num_nodes")], "Exodus"),
        ([("unod", "time nz1 nod2")], "FESOM"),
        ([(c, "time elem nz1") for c in "uv"], "FESOM"),
        ([(f"uReconstruct{c}", "time nCells nz1") for c in ("Zonal", "Meridional")], "MPAS"),
        ([("lon", "n"), ("lat", "n"), ("u", "time nz1 n"), ("v", "time nz1 n")], ""),
    ],
)
def test_unstructured_netcdf_is_named(shapes, kind):
    sizes = {dim: 4 + len(dim) for _, dims in shapes for dim in dims.split()}
    assert re.search(f"unstructured mesh.*{kind}", refusal(model_file(shapes, sizes)))


@pytest.mark.parametrize(
    ("arrays", "kind"),
    [
        ({"results/1/phase-1/cells/SV_U/1": np.ones(9)}, "Fluent"),
        ({"refine level": [1], **dict.fromkeys(["velx", "vely"], np.ones((4,) * 4))}, "AMR"),
        ({"Mesh/topology": np.ones((9, 4), int), "Function/u": np.ones((9, 3))}, "unstructured"),
    ],
)
def test_other_meshes_in_hdf5_are_named(arrays, kind):
    assert kind in refusal(write_hdf5("a.h5", arrays))


@pytest.mark.parametrize(
    ("entry", "content", "given", "kind"),
    [
        ("plt0/Level_0/Cell_H", "", "plt0", "AMReX"),
        ("plt0/Header", "HyperCLaw-V1.1\n", "plt0/Header", "AMReX"),
        ("case/system/controlDict", "", "case", "OpenFOAM"),
        ("case/a.foam", "", "case/a.foam", "OpenFOAM"),
        ("a.zarr/zarr.json", "{}", "a.zarr", "Zarr"),
        ("folder/notes", "", "folder", "a folder"),
        ("a.cas", '(0 "fluent")\n(2 3)', "a.cas", "Fluent"),
    ],
)
def test_folders_and_foreign_formats_are_named(entry, content, given, kind):
    Path(entry).parent.mkdir(parents=True, exist_ok=True)
    Path(entry).write_text(content)
    assert kind in refusal(given)


@pytest.mark.parametrize("source", ["tokamak:100000", "tokamak:1001"])
def test_a_huge_cut_is_refused_before_its_blocks_are_listed(source):
    with pytest.raises(TooLargeError, match=r"would need about [\d.]+ [TP]B"):
        load_field(source, blocks=(1000, 1000, 1000))

"""HDF5, NetCDF and numpy files."""

import fcntl
import re
import shlex

import h5py
import numpy as np
import pytest
from netCDF4 import default_fillvals

from insitu_tune import InputError
from insitu_tune.advection import advect
from insitu_tune.files.arrays import reader
from insitu_tune.files.loading import load_field, open_field
from tests.files.writers import (
    EVERYTHING,
    UNEVEN,
    assert_holds,
    components,
    netcdf_variables,
    write_hdf5,
    write_netcdf,
)
from tests.support.jobs import assert_one_line_error, cli

COORDS, VELOCITY = UNEVEN
LINES = dict(zip("xyz", COORDS, strict=True))
COUNTED = [np.arange(len(line)) for line in COORDS]
CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]


@pytest.fixture(params=["h5", "npz"])
def save(request, tmp_path):
    def save(**arrays):
        if request.param == "h5":
            return write_hdf5(tmp_path / "a.h5", arrays)
        np.savez(tmp_path / "a.npz", **arrays)
        return str(tmp_path / "a.npz")

    return save


def offered(flag, *arguments, **options):
    with pytest.raises(InputError) as refusal:
        open_field(*arguments, **options)
    return [shlex.split(text)[0] for text in re.findall(rf"{flag} ('.*?'|\S+)", str(refusal.value))]


@pytest.mark.parametrize("order", ["xyzc", "czyx", "zyxc", "cxyz", "ycxz"])
@pytest.mark.parametrize(("dtype", "layout"), [("<f4", "C"), (">f8", "F"), (">i2", "C")])
def test_a_bare_array_in_any_order(tmp_path, monkeypatch, order, dtype, layout):
    monkeypatch.setattr(reader, "_SLAB_POINTS", 70)
    values = (100 * VELOCITY).astype(dtype)
    np.save(tmp_path / "a.npy", np.einsum(f"xyzc->{order}", values).copy(layout))
    field = open_field(str(tmp_path / "a.npy"), axes=order, origin=(1, 2, 3), spacing=(2, -1, 0.5))
    assert_holds(field, [1 + 2 * COUNTED[0], 2 - COUNTED[1], 3 + COUNTED[2] / 2], values)
    window = slice(2, 7), slice(1, 2), slice(1, 5)
    np.testing.assert_array_equal(field.read(window), values[window])
    assert field.read(window).dtype == (np.float64 if dtype == ">f8" else np.float32)
    assert not field.caveats


def test_what_is_ambiguous_is_offered_as_flags(save):
    path = save(**components(VELOCITY), **{"mean flow": VELOCITY, "p": VELOCITY[..., 0].T})
    assert offered("--array", path) == ["u,v,w", "mean flow"]
    assert offered("--axes", path, "u,v,w") == ["zyx", "xyz", "tyx", "txy"]
    assert offered("--axes", path, "mean flow") == ["zyxc", "xyzc", "tyxc", "txyc"]
    assert_holds(open_field(path, axes="xyzc"), COUNTED, VELOCITY)
    assert "1 apart" in open_field(path, axes="zyx").caveats[0]
    both = save(**components(VELOCITY), **components(VELOCITY, "UVW"))
    assert sorted(offered("--array", both)) == ["U,V,W", "u,v,w"]


def test_coordinates_settle_the_order_unless_their_lengths_are_equal(save):
    assert_holds(open_field(save(**components(VELOCITY), **LINES)), COORDS, VELOCITY)
    assert_holds(open_field(save(velocity=VELOCITY, **LINES)), COORDS, VELOCITY)
    cube = {name: line[:5] for name, line in LINES.items()}
    assert offered("--axes", save(v=VELOCITY[:5, :5], **cube)) == ["zyxc", "xyzc"]


def test_the_edges_of_cells_give_their_centres(save):
    path = save(v=VELOCITY[1:, 1:, 1:], **LINES)
    centres = [(line[1:] + line[:-1]) / 2 for line in COORDS]
    assert_holds(open_field(path, axes="xyzc"), centres, VELOCITY[1:, 1:, 1:])


def test_a_meshgrid_must_be_straight(save):
    mesh = dict(zip("XYZ", np.meshgrid(*COORDS), strict=True))  # in the order y, x, z
    flow = components(VELOCITY.transpose(2, 0, 1, 3))
    assert_holds(open_field(save(**mesh, **flow)), COORDS, VELOCITY)
    mesh["Z"][3, 3, 2] += 0.05
    with pytest.raises(InputError, match="Z makes its grid curvilinear"):
        load_field(save(**mesh, **flow))


def test_quantities_are_not_taken_for_coordinates(save):
    slope = np.arange(9.0) + np.zeros((5, 6, 1))
    flow = components(VELOCITY, ["velocity/x", "velocity/y", "velocity/z"])
    path = save(**flow, pressure=slope, z=slope**2, nx=np.array([9]))
    assert offered("--axes", path)[:2] == ["zyx", "xyz"]
    assert_holds(open_field(path, axes="zyx"), COUNTED, VELOCITY)


def test_faces_are_averaged_to_the_centres(save):
    x, y, z = np.ix_(*(np.arange(n + 1.0) for n in (4, 3, 5)))
    faces = {"u": x + 0 * (y[:, 1:] + z[..., 1:]), "v": y + 0 * (x[1:] + z[..., 1:])}
    faces["w"] = z + 0 * (x[1:] + y[:, 1:])
    field = open_field(save(**faces), axes="xyz", origin=[0.5], spacing=[1])
    assert_holds(field, field.coords, np.stack(np.meshgrid(*field.coords, indexing="ij"), -1))
    with pytest.raises(InputError, match="not on one grid"):
        open_field(save(**faces), axes="zyx")


def test_two_dimensions_with_time_steps_and_a_descending_axis(save):
    flow = np.ones((2, 6, 9, 2)) * [[[[1]]], [[[2]]]]
    path = save(v=flow, x=COORDS[0], y=COORDS[1][::-1], t=[0.5, 0.75])
    loaded = load_field(path, axes="tyxc", time=1, blocks=(2, 2))
    assert (loaded.shape, loaded.levels, loaded.times) == ((9, 6, 1), 2, (0.5, 0.75))
    found = advect(loaded.domain, [[0.1, 0.2]], 3, 0.1).gather()
    np.testing.assert_allclose(found.positions, [[0.7, 0.8, 0]])


def test_records_and_axes_of_length_one(save):
    records = np.rec.fromarrays(VELOCITY.T[:, None], names="ux,uy,uz")
    for axes in ("zyx", "tzyx"):
        assert_holds(open_field(save(cells=records), axes=axes), COUNTED, VELOCITY)


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ({"p": VELOCITY[..., 0]}, {}, r"no vectors.*p \(9, 6, 5\)"),
        ({"v": VELOCITY}, {"array": "w"}, "no array 'w'"),
        ({"v": VELOCITY + 1j}, {}, "no vectors"),
        ({"v": VELOCITY}, {"axes": "cxyz"}, "does not fit.*--axes zyxc"),
        ({"v": VELOCITY}, {"axes": "xxzc"}, "does not fit"),
        ({"v": VELOCITY}, {"axes": "txyc"}, "9 time steps"),
        ({"v": VELOCITY}, {"axes": "xyzc", "time": 1}, "one time step"),
        ({"v": VELOCITY}, {"axes": "xyzc", "spacing": (1, 1)}, "each of x, y, z"),
        ({"v": VELOCITY}, {"axes": "xyzc", "spacing": (1, 0, 1)}, "y coordinates"),
        ({"v": VELOCITY[:0]}, {"axes": "xyzc"}, "no points"),
        ({"v": VELOCITY, **LINES}, {"origin": (1, 1, 1)}, "coordinates of its own"),
        ({"v": VELOCITY, **LINES}, {"axes": "zyxc"}, "does not fit the 9 points along z"),
        ({"v": VELOCITY, **LINES, "x": np.roll(COORDS[0], 2)}, {}, "all ascend"),
        ({"v": VELOCITY, **LINES, "y": COORDS[1] * np.nan}, {}, "finite"),
        ({"u": VELOCITY[..., 0], "v": VELOCITY[2:, ..., 0]}, {"axes": "xyz"}, "not on one grid"),
    ],
)
def test_unusable_arrays_name_the_cause(save, arrays, options, cause):
    with pytest.raises(InputError, match=cause):
        open_field(save(**arrays), **options)


def test_pickles_are_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.save(tmp_path / "a.npy", np.array([Trap()]))
    np.savez_compressed(tmp_path / "a.npz", notes=np.array([Trap()]), v=VELOCITY, **LINES)
    with pytest.raises(InputError, match="pickled"):
        open_field(str(tmp_path / "a.npy"))
    assert_holds(open_field(str(tmp_path / "a.npz")), COORDS, VELOCITY)
    assert not (tmp_path / "sprung").exists()


def test_hdf5_groups_links_scales_and_fill_values(tmp_path):
    write_hdf5(tmp_path / "other.h5", {"w": VELOCITY[:5, :5, :, 2].T})
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        for name, values in components(VELOCITY[:5, :5], "uv").items():
            file.create_dataset(f"run/{name}", (5, 5, 5), float, fillvalue=-999)[1:] = values[1:]
        file["run/w"] = h5py.ExternalLink("other.h5", "w")
        file["run/loop"], file["lost"] = h5py.SoftLink("/run"), h5py.SoftLink("/nothing")
        for axis, name in enumerate("zyx"):
            file[f"grid/{name}"] = LINES[name][:5]
            file[f"grid/{name}"].make_scale()
            file["run/u"].dims[axis].attach_scale(file[f"grid/{name}"])
    expected = VELOCITY[:5, :5].copy()
    expected[:, :, 0, :2] = np.nan
    assert_holds(open_field(str(tmp_path / "a.h5")), [line[:5] for line in COORDS], expected)
    (tmp_path / "other.h5").unlink()
    with pytest.raises(InputError, match="run/w is a link to something that is missing"):
        open_field(str(tmp_path / "a.h5"))


def test_a_virtual_data_set_needs_its_sources(tmp_path):
    write_hdf5(tmp_path / "part.h5", {"v": VELOCITY})
    layout = h5py.VirtualLayout(VELOCITY.shape, float)
    layout[:] = h5py.VirtualSource("part.h5", "v", VELOCITY.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    assert_holds(open_field(str(tmp_path / "a.h5"), axes="xyzc"), COUNTED, VELOCITY)
    (tmp_path / "part.h5").unlink()
    with pytest.raises(InputError, match=r"part\.h5 is missing"):
        load_field(str(tmp_path / "a.h5"), axes="xyzc")


@pytest.mark.parametrize("name", ["a.h5", "a.nc"])
def test_hdf5_locks_are_neither_needed_nor_left(tmp_path, name):
    path = tmp_path / name
    if name == "a.h5":
        write_hdf5(path, {"v": VELOCITY, **LINES})
    else:
        write_netcdf(path, netcdf_variables(UNEVEN))
    with path.open() as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        assert_holds(field := open_field(str(path)), COORDS, VELOCITY)
    with h5py.File(path, "r+"):  # fails if we still have it open
        assert open_field(str(path)).shape == field.shape


def test_a_zeroed_heap_does_not_hang_hdf5(tmp_path):
    path = tmp_path / "a.nc"
    write_netcdf(path, netcdf_variables(UNEVEN))
    content = bytearray(path.read_bytes())
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    path.write_bytes(content)
    # In a process of its own, since no signal reaches Python while the library loops.
    flags = "--particles", 1, "--steps", 1, "--step-size", 1, "--out", tmp_path / "ends.csv"
    assert_one_line_error(cli("advect", path, *flags), "a.nc", "damaged", "heap")


@pytest.mark.parametrize("form", [*CLASSIC, "NETCDF4_CLASSIC", "NETCDF4"])
def test_netcdf_time_steps(tmp_path, form):
    path = write_netcdf(tmp_path / "a.data", netcdf_variables(UNEVEN, steps=3), form)
    field = open_field(path, time=-2)
    assert_holds(field, COORDS, 2 * VELOCITY)
    assert (field.levels, field.times, field.caveats) == (3, (0, 21_600, 43_200), [])
    assert offered("--time", path) == ["0", "2", "all"]


@pytest.mark.parametrize("form", CLASSIC)
@pytest.mark.parametrize("records", [False, True])
def test_a_classic_file_that_lacks_one_byte_is_refused(tmp_path, form, records):
    variables = {name: ("z y x", values) for name, values in components(VELOCITY).items()}
    path = tmp_path / "a.nc"
    write_netcdf(path, netcdf_variables(UNEVEN, 2) if records else variables, form)
    open_field(str(path), time=0)
    whole = path.read_bytes()
    for length in (5, 60, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="truncated"):
            open_field(str(path), time=0)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize(
    ("dtype", "bad", "attrs", "value"),
    [
        ("f4", -999, {"_FillValue": -999}, 4),
        ("f4", 1e20, {"missing_value": 1e20}, 4),
        ("f4", 9.969209968386869e36, {}, 4),
        ("f8", 500, {"valid_range": [-100.0, 100.0]}, 4),
        ("i2", -32767, {"_FillValue": -32767, "scale_factor": 0.5, "add_offset": 10.0}, 12),
        ("i2", 50, {"scale_factor": 100.0, "valid_max": np.int16(10)}, 400),
        ("i2", 50, {"scale_factor": 0.25, "valid_range": [0.0, 2.0]}, 1),
        ("i1", -1, {"_Unsigned": "true", "valid_max": np.int8(-2)}, 4),
    ],
)
def test_what_is_missing_becomes_nan(tmp_path, form, dtype, bad, attrs, value):
    stored = np.full((4, 5), 4, dtype)
    stored[1, 2] = bad
    path = write_netcdf(tmp_path / "a.nc", dict.fromkeys("uv", ("y x", stored, attrs)), form)
    expected = np.full((5, 4, 1, 2), float(value))
    expected[2, 1] = np.nan
    np.testing.assert_array_equal(open_field(path).read(EVERYTHING), expected)


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8", "u2", "u4", "u8"])
def test_the_default_fill_of_integers_becomes_nan(tmp_path, dtype):
    unwritten = np.full((4, 5), default_fillvals[dtype], dtype)
    path = write_netcdf(tmp_path / "a.nc", dict.fromkeys("uv", ("y x", unwritten)))
    assert np.isnan(open_field(path).read(EVERYTHING)).all()


def test_netcdf_axes_are_known_by_their_attributes_or_asked_for(tmp_path):
    lines = {
        "a": ("a", COORDS[0], {"units": "degrees_east"}),
        "b": ("b", COORDS[1], {"axis": "Y"}),
        "c": ("c", COORDS[2], {"positive": "down", "units": "m"}),
    }
    flow = {"ocean/flow": ("a b c n", VELOCITY, {"units": "m s-1"})}
    field = open_field(write_netcdf(tmp_path / "a.nc", lines | flow))
    assert_holds(field, COORDS, VELOCITY)
    assert re.search("z grows downward.*x is in degrees_east but flow in m s-1", str(field.caveats))
    path = write_netcdf(tmp_path / "b.nc", lines | flow | {"c": ("c", COORDS[2])})
    assert sorted(offered("--axes", path)) == ["xytc", "xyzc"]


def test_netcdf_grids_that_are_staggered_or_curvilinear(tmp_path):
    ones, (lon, lat) = np.ones((4, 5)), np.meshgrid(np.arange(5.0), np.arange(4.0))
    shifted = {"u": ("YC XG", ones), "v": ("YG XC", ones)}
    with pytest.raises(InputError, match="not on one grid"):
        open_field(write_netcdf(tmp_path / "a.nc", shifted))
    path = write_netcdf(
        tmp_path / "b.nc",
        {
            "U": ("south_north west_east_stag", np.ones((4, 1)) * np.arange(6)),
            "V": ("south_north_stag west_east", np.ones((5, 5))),
            "XLONG": ("south_north west_east", lon + lat / 5, {"units": "degree_east"}),
            "XLAT": ("south_north west_east", lat, {"units": "degree_north"}),
        },
    )
    with pytest.raises(InputError, match=r"XLONG makes its grid curvilinear[^-]*$"):
        open_field(path)
    field = open_field(path, spacing=(30, 30))
    assert "although XLONG makes its grid curvilinear" in field.caveats[0]
    assert [line[-1] for line in field.coords] == [120, 90, 0]
    np.testing.assert_array_equal(field.read(EVERYTHING)[:, 0, 0, 0], np.arange(5) + 0.5)


def test_real_winds_stay_on_their_pressure_level(real_fields, caplog):
    path = str(real_fields / "nc4uvt.nc")
    assert offered("--array", path) == ["U,V", "grp1/U,grp1/V"]
    loaded = load_field(path, array="U,V", blocks=(2, 1, 2))
    assert "along z is taken as 0" in caplog.text
    assert (loaded.domain.coordinates, loaded.domain.axes[0].period) == ("geographic", 360)
    with h5py.File(path) as file:
        seed = np.array([file["lon"][40], file["lat"][45], 500])
        wind = [file["U"][0, 3, 45, 40], file["V"][0, 3, 45, 40], 0]
    moved = advect(loaded.domain, [seed], 1, 0.1).gather().positions[0] - seed
    metres = np.radians(6.371e6) * np.array([np.cos(np.radians(seed[1])), 1, 1])
    np.testing.assert_allclose(moved * metres / 0.1, wind, rtol=1e-4)


def test_a_real_bare_array(real_fields):
    path = str(real_fields / "sapsan_u_dim32.h5")
    assert offered("--axes", path)[:2] == ["czyx", "cxyz"]
    with h5py.File(path) as file:
        assert_holds(open_field(path, axes="czyx"), [np.arange(32)] * 3, file["u00000"][:].T)


def test_valid_limits_spare_coordinates_and_values_that_equal_them(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {f"{c}_grid": line for c, line in LINES.items()})
    with h5py.File(path, "a") as file:
        file["x_grid"].attrs["valid_min"] = COORDS[0].mean()
        file["velocity"] = np.full(VELOCITY.shape, 0.1, np.float32)  # a little above 0.1
        file["velocity"].attrs["valid_max"] = 0.1
    assert_holds(open_field(path), COORDS, np.full(VELOCITY.shape, 0.1, np.float32))


def test_a_transposed_component_is_named_as_the_cause(save):
    parts = components(VELOCITY)
    with pytest.raises(InputError, match="not on one grid"):
        open_field(save(**parts | {"v": parts["v"].T}))

"""Geographic and cylindrical files, and their seeds."""

import math
from pathlib import Path

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection import advect
from insitu_tune.files import load_field, read_seeds
from insitu_tune.files.loading import open_field
from tests.files.test_mesh_files import refusal
from tests.files.writers import EVERYTHING, image, write, write_netcdf

CLASSIC = "NETCDF3_CLASSIC"
R, PHI, Z = np.linspace(1, 2, 5), np.arange(0, 360, 45.0), np.linspace(-1, 1, 4)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ocean(name, longitudes, speed=10.0, units="cm/s", vertical=None, **more):
    shape = (2, 5, len(longitudes))
    variables = {
        "lon": ("lon", np.array(longitudes, float), {"units": "degrees_east"}),
        "lat": ("lat", np.linspace(-70, -50, 5), {"units": "degrees_north"}),
        "depth": ("depth", [0.0, 2.0], vertical or {"units": "km", "positive": "down"}),
        "u": ("depth lat lon", np.full(shape, speed), {"units": units}),
        "v": ("depth lat lon", np.zeros(shape), {"units": units}),
    }
    variables |= {key: ("depth lat lon", np.ones(shape), attrs) for key, attrs in more.items()}
    return write_netcdf(name, variables, CLASSIC)


def end(field, seed, time):
    return advect(field.domain, [seed], 100, time / 100).gather().positions[0]


def test_degrees_and_a_speed_are_geographic(monkeypatch, caplog):
    notes = []
    monkeypatch.setattr("insitu_tune.files.loading.note_once", notes.append)
    path = ocean("sea.nc", [357, 358, 359, 0, 1], w={"units": "mm/day", "positive": "up"})
    field = load_field(path)
    assert field.axis_names == ("longitude (°)", "latitude (°)", "depth (m)")
    assert (field.outlines, field.default_seeds, field.time_unit) == ([], None, "second")
    np.testing.assert_allclose(
        end(field, [-0.1, -60, 900], 86400), [360.0554, -60, 899.999], 0, 1e-4
    )
    assert "sea.nc: it is in degrees and its velocity is a speed" in notes[0]
    assert not caplog.text
    assert "must be finite, and all ascend" in refusal(path, coordinates="cartesian")
    assert open_field(ocean("a.nc", [170, 179, -172])).coords[0].tolist() == [170, 179, 188]


def test_a_land_mask_is_pointed_out_unless_it_is_used():
    path = ocean("a.nc", [0, 1], wet={"standard_name": "sea_binary_mask"})
    assert "--stop 'wet<0.5'" in open_field(path).notes[-1]
    assert "mask" not in str(open_field(path, scalars=["wet"]).notes)


def test_other_readings_of_a_file_in_degrees():
    flat = open_field(ocean("a.nc", [0, 1, 2]), coordinates="cartesian")
    assert (flat.coords[2].tolist(), flat.read(EVERYTHING).max()) == ([0, 2], 10)
    assert "taken as flat" in flat.caveats[-1]
    levels = open_field(ocean("b.nc", [0, 1, 2], 1.0, "km/day", {"units": "hPa"}))
    assert (levels.coordinates, levels.axis_names[2]) == ("geographic", "depth (hPa)")
    assert (levels.read(EVERYTHING).max(), levels.time_units.unit) == (1000, "day")
    assert open_field(turning := ocean("c.nc", [0, 1], units="deg/s")).coordinates == "cartesian"
    assert "which is no speed" in refusal(turning, coordinates="geographic")
    assert open_field(bare := ocean("d.nc", [0, 1], units="")).coordinates == "cartesian"
    assert open_field(bare, coordinates="geographic").read(EVERYTHING).max() == 10
    assert "so it is not cylindrical" in refusal(bare, coordinates="cylindrical")
    assert "must be cartesian or" in refusal(bare, coordinates="polar")


def test_cylindrical_axes_and_components_are_put_in_order(caplog):
    turning = np.broadcast_to(100 * R[:, None, None], (5, 4, 8))
    variables = {
        "R": ("R", R, {"units": "m"}),
        "Z": ("Z", Z, {"units": "m"}),
        "phi": ("phi", PHI, {"units": "degrees"}),
        "v_Z": ("R Z phi", 0 * turning + 1, {"units": "cm/s"}),
        "v_phi": ("R Z phi", turning, {"units": "cm/s"}),
        "v_R": ("R Z phi", 0 * turning, {"units": "cm/s"}),
    }
    path = write_netcdf("a.nc", variables, CLASSIC)
    assert "give --coordinates cylindrical" in refusal(path)
    for array in (None, "v_R,v_Z,v_phi"):
        field = load_field(path, coordinates="cylindrical", array=array)
        assert field.axis_names == ("R (m)", "φ (rad)", "Z (m)")
        assert field.domain.axes[1].period == pytest.approx(2 * math.pi)
        r, phi, z = end(field, [1.5, 1, 0], 2 * math.pi)
        np.testing.assert_allclose([r, phi % (2 * math.pi), z], [1.5, 1, 0.02 * math.pi])
    assert not caplog.text


def plane(**arrays):
    np.savez("a.npz", **{"R": R, "Z": Z} | {k: np.full((5, 4), v) for k, v in arrays.items()})
    return "a.npz"


def test_a_plane_of_r_and_z_is_axisymmetric():
    for path, array in (
        (lambda: plane(Br=1.0, Bz=3.0, Bt=2.0, phi=7.0), None),
        (lambda: plane(Br=1.0, Bz=3.0, Bp=2.0), "Br,Bp,Bz"),
        (lambda: plane(a=1.0, b=2.0, c=3.0), "a,b,c"),
    ):
        field = open_field(path(), coordinates="cylindrical", array=array)
        assert (field.shape, field.read(EVERYTHING)[0, 0, 0].tolist()) == ((5, 1, 4), [1, 2, 3])
    field = open_field(plane(Br=1.0, Bz=3.0), coordinates="cylindrical")
    assert field.read(EVERYTHING)[0, 0, 0].tolist() == [1, 0, 3]
    assert field.caveats == ["it has no component along phi, which is taken as 0"]
    data, ones = image(), np.ones((9, 6, 5))
    write(path := Path("a.vti"), data, vz=3 * ones, vr=ones, vtheta=2 * ones)
    field = open_field(path, coordinates="cylindrical")
    assert field.read(EVERYTHING)[0, 0, 0].tolist() == [1, 2, 3]


def test_ambiguous_cylindrical_files_are_refused():
    def refused(path):
        return refusal(path, coordinates="cylindrical")

    for arrays in ({"u": 1, "v": 2, "w": 3}, {"Br": 1, "Bp": 2, "Bz": 3}, {"vx": 1, "vy": 2}):
        assert "which components" in refused(plane(**arrays))
    np.savez("b.npz", r=R, phi=PHI, z=Z, **dict.fromkeys(["Br", "Bz", "Bp"], np.ones((5, 8, 4))))
    assert "which components" in refused("b.npz")
    np.savez("b.npz", r=R, theta=Z, phi=PHI, v=np.ones((5, 4, 8, 3)))
    assert "phi and theta are spherical" in refused("b.npz")
    np.savez("c.npz", x=R, y=Z, v=np.ones((5, 4, 3)))
    assert "second axis may be phi or Z" in refused("c.npz")


@pytest.mark.parametrize(
    "text",
    [
        "R,Z,phi\n2,3,0.5",
        "# phi Z r\n0.5 3 2",
        "id;Z [m];φ [°];R [m]\n7;3;28.64788976;2",
        "R(m) Z(m) phi(deg)\n2 3 28.64788976",
        '{"Z": [3], "R": [2], "phi_deg": [28.64788976]}',
        "R: 2 2\nZ: 3 3\nphi: 0.5 0.5",
        "2 0.5 3",
    ],
)
def test_cylindrical_seeds(tmp_path, text, caplog):
    (path := tmp_path / "seeds.txt").write_text(text, encoding="utf-8")
    np.testing.assert_allclose(read_seeds(path, coordinates="cylindrical")[0], [2, 0.5, 3])
    assert not caplog.text


def test_seeds_that_need_more_words(tmp_path, caplog):
    def read(text, coordinates="cylindrical"):
        (path := tmp_path / "seeds.csv").write_text(text)
        return read_seeds(path, coordinates=coordinates).tolist()

    assert read("Z,R\n3,2") == [[2, 0, 3]]
    assert read("depth,latitude,longitude\n3,2,1", "geographic") == [[1, 2, 3]]
    assert read("R,phi\n2,90") == [[2, 90, 0]]
    assert "taken as in radians" in caplog.text
    for text, cause in {
        "1.5 0.2": "may be phi or Z",
        "lon,lat\n1,2": "longitudes and latitudes",
        "r,theta,phi\n1,2,3": "choose R, phi and Z",
        "# angles are in degrees\nR,phi,Z\n1,2,3": "it mentions degrees",
    }.items():
        with pytest.raises(InputError, match=cause):
            read(text)
    with pytest.raises(InputError, match="cylindrical or spherical seeds are not taken"):
        read("R,phi,Z\n1,2,3", "geographic")

"""What the CF attributes of a file mean for where a particle ends."""

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection import Tracers, advect
from insitu_tune.files.loading import load_field, open_field
from insitu_tune.workflows.time_schedule import TimeSchedule
from tests.files.writers import EVERYTHING, write_hdf5, write_netcdf
from tests.support.jobs import cli, succeeded

X, Y, Z = np.linspace(0, 200, 5), np.arange(4.0), np.linspace(0, 100, 6)
ONES = np.ones((4, 5))
CLASSIC = "NETCDF3_CLASSIC"  # which opens several times faster than NetCDF-4


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flow(
    name, times, speeds, time_units, speed="m s-1", length="m", key="units", form=CLASSIC, **clock
):
    """A uniform flow along x, of one speed a time step. A lone time is no axis."""
    u = np.multiply.outer(speeds, ONES)
    dims = "time" if np.ndim(times) else ""
    clock |= {key: time_units} if time_units else {}
    stated = {key: speed} if speed else {}
    variables = {
        "time": (dims, np.array(times, float), clock),
        "x": ("x", X, {key: length}),
        "y": ("y", Y, {key: length}),
        "u": (f"{dims} y x", u, stated),
        "v": (f"{dims} y x", 0 * u, stated),
    }
    return write_netcdf(name, variables, form)


def travel(sources, step_size=1e9, **how):
    """Return where the seed x = 1 ends, and the remarks."""
    schedule = TimeSchedule(sources, None, step_size, **how)
    tracers = Tracers(schedule.first.domain, [[1.0, 1.0]])
    for segment in schedule.segments:
        level = schedule.load(segment.level).domain
        result = tracers.advance(level, segment.steps, segment.step_size, interval=segment.interval)
    return result.gather().positions[0, 0], " ".join(schedule.remarks)


@pytest.mark.parametrize(
    ("first", "second", "calendar", "hours"),
    [
        ("hours since 2000-01-01", "hours since 2000-01-02", "standard", 25),
        ("Days since 2000-1-1 00:00:00", "Hours since 2000-01-02T06:00:00+06:00", "gregorian", 25),
        ("hours since 2000-01-01", "hours since 2000-1-1 0:00:00.0 -6:30", "standard", 7.5),
        ("hours ref 2000-01-01", "hours @ 2000-1-2 0:0:0 0530", "standard", 19.5),
        ("hours since 2000-02-28", "hours since 2000-03-01", "standard", 49),
        ("hours since 2000-02-28", "hours since 2000-03-01", "noleap", 25),
        ("hours since 0000-02-30", "hours since 0000-03-01", "360_day", 25),
        ("hours since 1582-10-04", "hours since 1582-10-15", "standard", 25),
        ("hours since 2000-01-01T00Z", "hours after 2000-01-01  12", "standard", 13),
        ("hours since 2000-01-01_00:00:00", "hours since 2000-01-01  6:00:00", "standard", 7),
        ("seconds since the start", "hours since the start", "standard", 1),
    ],
)
@pytest.mark.parametrize("shaped", [list, np.squeeze])
def test_each_file_counts_from_its_own_date(first, second, calendar, hours, shaped):
    a = flow("a.nc", shaped([0]), shaped([1e-3]), first, calendar=calendar)
    b = flow("b.nc", shaped([1]), shaped([1e-3]), second, calendar=calendar)
    assert travel([a, b])[0] == pytest.approx(1 + 3.6 * hours)


@pytest.mark.parametrize(
    ("units", "calendar"),
    [
        ("hours since 02-01-2000", "standard"),
        ("hours since 2000-01-01 6 pm", "standard"),
        ("hours since 2000-01-02", "noleap"),
        ("hours since noon", "standard"),
        ("hours", "standard"),
    ],
)
def test_dates_that_cannot_be_compared_need_an_interval(units, calendar):
    files = [flow("a.nc", [0], [1], "hours since 2000-01-01")]
    files.append(flow("b.nc", [1], [1], units, calendar=calendar))
    with pytest.raises(InputError, match="cannot be compared"):
        travel(files)
    assert travel(files, interval=7)[0] == pytest.approx(8)


@pytest.mark.parametrize("time", [None, (0, -1)])
@pytest.mark.parametrize(
    ("times", "speeds", "end"),
    [([3, 4, 5], [0, 1, 0], 3), ([2, 3, 4], [0, 3, 0], 5), ([2], [0], 2)],
)
def test_all_the_steps_of_several_files_are_travelled(times, speeds, end, time):
    files = [flow("a.nc", [0, 1, 2], [0, 1, 0], "s"), flow("b.nc", times, speeds, "s")]
    assert travel(files, 0.5, time=time) == (pytest.approx(end), "")


@pytest.mark.parametrize("shaped", [list, np.squeeze])
def test_netcdf_4_gives_its_units_dates_and_calendar_too(shaped):
    how = {"speed": "m/h", "length": "km", "key": "Unit", "form": "NETCDF4", "calendar": "noleap"}
    a = flow("a.nc", shaped([0]), shaped([1e3]), "hours since 2000-02-28", **how)
    b = flow("b.nc", shaped([1]), shaped([1e3]), "days since 2000-03-01", **how)
    assert travel([a, b])[0] == pytest.approx(1 + 48)


def test_one_step_of_each_file_is_taken_with_a_warning(caplog):
    files = [flow("a.nc", [0, 1], [1, 9], "s"), flow("b.nc", [2, 3], [1, 9], "s")]
    assert travel(files, time=0)[0] == pytest.approx(3)
    assert "a.nc has 2 time steps" in caplog.text


@pytest.mark.parametrize(
    ("speed", "length", "time_units", "span", "distance", "unit"),
    [
        ("m day-1", "m", "days since 2000-01-01", 2, 2, "day"),
        ("m/d", "meters", "hours since 2000-01-01", 48, 2, "day"),
        ("m day-1", "m", "", 2, 2, "day"),
        ("cm s-1", "m", "minutes", 5, 3, "second"),
        ("M/S", "KM", "Hours", 1, 3.6, "second"),
        ("ms-1", "km", "s", 1e3, 1, "second"),
        ("m s**-1", "100 m", "s", 1e3, 10, "second"),
        ("km.h-1", "m", "s", 36, 10, "hour"),
        ("knots", "km", "h", 2, 3.704, "second"),
        ("knots", "NM", "h", 2, 2, "second"),
        ("m/y", "m AGL", "years", 2, 2, "year"),
        ("mm/yr", "m", "kyr", 5, 5, "year"),
        ("degrees/day", "degrees_east", "hours since 2000-01-01", 12, 0.5, "day"),
    ],
)
@pytest.mark.parametrize("key", ["units", "Unit"])
def test_lengths_and_times_agree(speed, length, time_units, span, distance, unit, key, caplog):
    length = length if "degree" not in length else "degrees"
    path = flow("a.nc", [0, span], [1, 1], time_units, speed, length, key)
    end, remarks = travel([path], time=(0, -1))
    assert end == pytest.approx(1 + distance)
    assert load_field(path, time=0).time_unit == unit
    assert (f"all times are in {unit}s" in remarks) == (unit != "second")
    assert not caplog.text


@pytest.mark.parametrize(("calendar", "days"), [("360_day", 30), ("standard", 30.4375)])
def test_months_have_the_length_of_their_calendar(calendar, days, caplog):
    name = f"{calendar}.nc"
    path = flow(name, [0, 1], [1, 1], "months since 2000-01-01", "m/day", calendar=calendar)
    assert travel([path], time=(0, -1))[0] == pytest.approx(1 + days)
    assert ("their mean" in caplog.text) == (calendar == "standard")


def test_what_is_assumed_of_units_is_said(caplog):
    end, remarks = travel([flow("a.nc", [0, 1], [0.01, 0.01], "hours", "")], time=(0, -1))
    assert end == pytest.approx(37)
    assert "converted to seconds, since the velocity states no units" in remarks
    assert travel([flow("b.nc", [0, 5], [1, 1], "frames", "m/frame")], time=(0, -1))[0] == 6
    assert "no known length" in caplog.text
    travel([flow("e.nc", [0, 1], [1e-3, 1e-3], "days", "m/frame")], time=(0, -1))
    assert "m/frame, which is not understood" in caplog.text
    with pytest.raises(InputError, match="no times"):
        travel([flow("f.nc", [20000131, 20000201], [1, 1], "day as %Y%m%d")], time=(0, -1))
    pixels = open_field(flow("g.nc", [0], [1], "s", "m/s", "px"))
    assert pixels.read(EVERYTHING)[0, 0, 0, 0] == 1
    assert "x is in px but u in m/s" in pixels.caveats[0]
    with pytest.raises(InputError, match=r"in meter / day, but that of c\.nc in meter / second"):
        travel([flow("c.nc", [0], [1], "s"), flow("d.nc", [1], [1], "s", "m/day")])


@pytest.mark.parametrize("key", ["units", "Unit", "UNITS"])
def test_a_speed_on_a_grid_in_degrees_is_warned_of(key):
    path = flow("a.nc", [0], [1], "days", "m/s", "degrees", key)
    assert open_field(path).coordinates == "geographic"
    (caveat,) = open_field(path, coordinates="cartesian").caveats
    assert "x is in degrees but u in m/s" in caveat
    assert "geographic" in caveat


def test_other_attributes_may_be_spelt_otherwise_too():
    stored = np.full((4, 5), 4, "i2")
    stored[1, 2] = -9
    attrs = {"FillValue": -9, "ScaleFactor": 0.5, "Unit": "cm/s"}
    lengths = {"Units": "m"}
    arrays = {"u": stored, "v": stored, "x": X, "y": Y}
    path = write_hdf5("a.h5", arrays, {"u": attrs, "v": attrs, "x": lengths, "y": lengths})
    expected = np.full((5, 4, 1, 2), 0.02)
    expected[2, 1] = np.nan
    np.testing.assert_allclose(open_field(path).read(EVERYTHING), expected)
    floats = write_hdf5("b.h5", arrays | {"u": ONES, "v": ONES}, {"u": {"ScaleFactor": 0.5}})
    assert (open_field(floats).read(EVERYTHING) == 1).all()


def test_the_command_travels_by_the_dates_and_says_when_a_step_is_too_long(tmp_path):
    flow("a.nc", [0], [1e-3], "hours since 2000-01-01")
    flow("b.nc", [1], [1e-3], "hours since 2000-01-02")
    (tmp_path / "seeds.csv").write_text("x,y\n1,1\n")
    words = "advect a.nc --until b.nc --seeds seeds.csv --step-size 1e5 --out ends.npz"
    done = succeeded(cli(*words.split(), ranks=2))
    assert np.load("ends.npz")["positions"][0, 0] == pytest.approx(91)
    assert done.stderr.count("warning: the step size, 100000, is longer than the 90000") == 1


def column(axis, part, z=Z, name="z"):
    ones = np.ones((6, 4, 5))
    lines = {c: (c, line, {"units": "m"}) for c, line in (("x", X), ("y", Y))}
    still = {c: (f"{name} y x", 0 * ones, {"units": "m/s"}) for c in "uv"}
    w = (f"{name} y x", 0.1 * ones, {"units": "m/s"} | part)
    return write_netcdf(
        "a.nc", lines | still | {name: (name, z, {"units": "m"} | axis), "w": w}, CLASSIC
    )


@pytest.mark.parametrize(
    ("axis", "part", "name", "end"),
    [
        ({"positive": "down"}, {"standard_name": "upward_sea_water_velocity"}, "z", 40),
        ({"Positive": "DOWN"}, {"positive": "up", "units": "dm s-1"}, "z", 49),
        ({"standard_name": "depth"}, {"long_name": "Upward velocity"}, "k", 40),
        ({}, {"long_name": "vertical velocity, positive up"}, "depth", 40),
        ({"long_name": "Depth below the surface"}, {"positive": "up"}, "lev", 40),
        ({"positive": "up"}, {"long_name": "w (negative downward), down-sampled"}, "z", 60),
        ({"positive": "down"}, {"positive": "down"}, "z", 60),
        ({"positive": "up"}, {"standard_name": "downward_air_velocity"}, "z", 40),
        ({"positive": "up"}, {"standard_name": "upward_air_velocity"}, "z", 60),
        ({"positive": "down", "units": "hPa"}, {"units": "Pa s-1"}, "z", 50.1),
    ],
)
def test_the_vertical_velocity_follows_its_axis(axis, part, name, end, caplog):
    domain = load_field(column(axis, part, name=name)).domain
    assert advect(domain, [[1, 1, 50]], 10, 10.0).gather().positions[0, 2] == pytest.approx(end)
    assert not caplog.text


def test_depths_that_are_written_as_negative_heights_grow_upward():
    field = open_field(column({}, {"positive": "up"}, -Z, "depth"))
    assert field.read(EVERYTHING)[0, 0, 0, 2] == 0.1


@pytest.mark.parametrize(
    ("axis", "name", "cause"),
    [
        ({"formula_terms": "a: ap b: b ps: ps"}, "z", "a formula of a: ap"),
        ({"standard_name": "ocean_s_coordinate_g2", "units": ""}, "z", "ocean_s_coordinate_g2"),
        ({"units": "sigma_level"}, "lev", "a model's levels"),
        ({"units": "1"}, "s_rho", "a model's levels"),
        ({"units": "", "long_name": "model_level_number"}, "level", "a model's levels"),
        ({"units": "kg m-3", "axis": "Z"}, "density", "which is no length"),
        ({"units": "hPa"}, "lev", "in hPa, which is no length"),
        ({"units": "K", "axis": "Z"}, "k", "in K, which is no length"),
    ],
)
def test_a_vertical_axis_that_is_no_length_is_refused(axis, name, cause):
    with pytest.raises(InputError, match=cause):
        open_field(column(axis, {}, name=name))

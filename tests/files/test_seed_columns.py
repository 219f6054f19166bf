"""What the seed reader does not guess, and how `columns` settles it."""

import json

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection import Block, advect
from insitu_tune.cli.main import app
from insitu_tune.files import read_seeds

SEEDS = [[0.5, 1.25, -3.0], [2.0, 0.25, 8.5]]
THREE = "0.5 1.25 -3\n2 0.25 8.5\n"
FOUR = "7 0.5 1.25 -3\n7 2 0.25 8.5\n"


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        with (path := tmp_path / "seeds").open("wb") as file:
            if isinstance(content, str):
                file.write(content.encode())
            elif isinstance(content, dict):
                np.savez(file, **content)
            else:
                np.save(file, content)
        return path

    return saved


WIDE = np.column_stack([[7, 7], SEEDS])
APART = dict(zip("iabc", WIDE.T.tolist(), strict=True))


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        *(
            (lead + f"{names}\n{THREE}".replace(" ", separator), names.split())
            for names in ("u v w", "a b c", "px py pz", "nx ny nz", "u1 u2 u3", "B_x B_y B_z")
            for lead in ("", "# ")
            for separator in ", \t"
        ),
        (f"east north up\n{THREE}".replace(" ", ";"), "East, north, up"),
        (f"u[m] v[m] w[m]\nm m m\n{THREE}".replace(" ", ","), "u,v,w"),
        (f"# x y z\nu v w\n{THREE}", "1,2,3"),
        (f"x y y\n{THREE}", "1,2,3"),
        (f"a b c\n{THREE}", (1, 2, 3)),
        ("u = [0.5, 2]\nv = [1.25, 0.25]\nw = [-3, 8.5]\n", "u,v,w"),
        ("vx,0.5,2\nvy,1.25,0.25\nvz,-3,8.5\n", "vx,vy,vz"),
        ("x y z\n10 0.5 1.25 -3\n10 2 0.25 8.5\n", "2,3,4"),
        ("x0,y0,z0,x,y,z\n9,9,9,0.5,1.25,-3\n9,9,9,2,0.25,8.5\n", "x,y,z"),
        ("0.5 1.25 -3 9 9 9\n2 0.25 8.5 9 9 9\n", "1,2,3"),
        (FOUR, "2,3,4"),
        (FOUR.replace("7", "7.000e+00"), np.arange(2, 5)),
        (f"# columns x y z\n{FOUR}", "2,3,4"),
        (f"# seeds x y z\n{FOUR}", "2,3,4"),
        (f"# x y z in metres\n{FOUR}", "2,3,4"),
        (f"x y z\n{FOUR}", "2,3,4"),
        (f"t a b c\n{FOUR}", "a,3,c"),
        (f"V1 V2 V3 V4\n{FOUR}", "V2,V3,V4"),
        (",0,1,2,3\n0,7,0.5,1.25,-3\n1,7,2,0.25,8.5\n", "@3,@4,@5"),
        (WIDE, "2,3,4"),
        ({"table": WIDE, "ids": [1, 2]}, "2,3,4"),
        (np.rec.fromarrays(WIDE.T, names="i,a,b,c"), "a,b,c"),
        (APART, "a,b,c"),
        (json.dumps(APART), "a,b,c"),
        (json.dumps(WIDE.tolist()), "2,3,4"),
    ],
)
def test_a_refusal_is_resolved_by_columns(saved, caplog, content, columns):
    with pytest.raises(InputError, match="--columns"):
        read_seeds(saved(content))
    assert read_seeds(saved(content), columns=columns).tolist() == SEEDS
    assert not caplog.messages


@pytest.mark.parametrize(
    "content",
    [
        f"R Z phi\n{THREE}".replace(" ", ","),
        f"# r [m] theta [rad] z [m]\n{THREE}",
        f"# seeds in (R, Z, phi)\n{THREE}",
        f"# Column 1: R [m]\n# Column 2: Z [m]\n# Column 3: phi [rad]\n{THREE}",
        f"# Rstart Zstart phistart\n{THREE}",
        "R [m] 1 2 3\nZ [m] 4 5 6\nphi [rad] 7 8 9\n",
        f"id rho θ φ\n{FOUR}",
        "R,Z\n1,2\n",
        "R = [1, 2, 3]\nZ = [4, 5, 6]\nphi = [7, 8, 9]\n",
        {"R": [1], "Z": [2], "phi": [3]},
    ],
)
def test_cylindrical_seeds_are_refused_by_name(saved, content):
    with pytest.raises(InputError, match="cylindrical or spherical seeds are not taken"):
        read_seeds(saved(content))


def test_columns_may_be_two_and_overrule_a_header(saved):
    assert read_seeds(saved(f"x y z\n{THREE}"), columns="z,x").tolist() == [[-3, 0.5], [8.5, 2]]
    assert read_seeds(saved("R,Z,phi\n1,2,3\n"), columns="R,Z").tolist() == [[1, 2]]
    assert read_seeds(saved(np.array(SEEDS)), columns=[3, 1]).tolist() == [[-3, 0.5], [8.5, 2]]


@pytest.mark.parametrize("row", ["[1,] {}", "1: {}", "inlet: [{}]", "inlet {}"])
def test_positions_are_those_that_the_refusal_shows(saved, row):
    path = saved(row.format("0.5 1.25 -3 9"))
    with pytest.raises(InputError, match=r"@2=0\.5 @3=1\.25 @4=-3 @5=9"):
        read_seeds(path)
    assert read_seeds(path, columns="2,3,4").tolist() == SEEDS[:1]


@pytest.mark.parametrize("name", ["time", "Release date", "start_time [UTC]"])
def test_drifters_release_times_are_not_dropped_in_silence(saved, caplog, name):
    path = saved(f"lat,lon,{name}\n40,-20,2024-01-06\n41,-21,2024-01-07\n")
    chosen = read_seeds(path, columns="lon,lat")
    assert not caplog.messages
    assert read_seeds(path).tolist() == chosen.tolist()
    assert f"its column {name} is not used" in caplog.text


def test_a_line_of_column_numbers_is_warned_of_despite_columns(saved, caplog):
    seeds = read_seeds(saved("0,1,2,3\n7,0.5,1.25,-3\n"), columns="2,3,4")
    assert seeds.tolist() == [[1, 2, 3], SEEDS[0]]
    assert "line 1 is taken as a seed" in caplog.messages[0]


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        (FOUR, "0,1,2", "'0' in --columns .* @1=7 @2=0.5"),
        (FOUR, "3,4,5", "'5' in --columns"),
        (f"a b c\n{THREE}", "a,b,d", "one of its columns, @1=a @2=b @3=c"),
        (f"# columns x y z\n{FOUR}", "x,y,z", "'x' in --columns"),
        ('{"0": [4], "1": [5], "2": [6], "3": [7]}', "1,2,3", "'1' in --columns is not just one"),
        (f"a b c\n{THREE}", "a,1,c", "a column twice"),
        *((THREE, wrong, "two or three") for wrong in ("", "1", "1,,2", "1,2,3,4", 3, [])),
        ("# vtk DataFile Version 3.0\n", "1,2,3", "leave out --columns"),
    ],
)
def test_wrong_columns_are_named(saved, text, columns, cause):
    with pytest.raises(InputError, match=cause):
        read_seeds(saved(text), columns=columns)


def test_a_field_in_three_dimensions_says_how_to_find_z():
    with pytest.raises(InputError, match=r"needs x, y and z.*--columns"):
        advect([Block(np.ones((2, 2, 2, 3)))], [[0.5, 0.5]], 1, 0.1)


def test_the_flag_reaches_the_reader(saved, tmp_path):
    seeds, out = saved("c,b,a\n0.25,0.5,0.75\n"), tmp_path / "ends.csv"
    flags = ["--seeds", seeds, "--columns", "a,b,c", "--steps", "1", "--step-size", "1e-9"]
    app(list(map(str, ["advect", "tokamak:8", *flags, "--out", out])), standalone_mode=False)
    assert read_seeds(out)[0] == pytest.approx([0.75, 0.5, 0.25], abs=1e-6)

import json
import random

import numpy as np
import pandas as pd
import pytest
from vtkmodules import vtkIOLegacy, vtkIOXML
from vtkmodules.vtkFiltersCore import vtkAppendFilter

from insitu_tune import InputError
from insitu_tune.advection import Block, advect
from insitu_tune.files import read_seeds, write_result
from tests.files.damage import damaged

SEEDS = [[0.5, 1.25, -3.0], [2.0, 1e-3, 1500.5]]


def _read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "seeds.txt"
    path.write_bytes(text.encode(encoding))
    return read_seeds(path).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1.25,-3\n2,1e-3,1500.5",
        "X, Y, Z\r\n0.5, 1.25, -3\r\n\r\n2, .001, +1500.5\r\n,,\r\n",
        "Seeds of 3 May\n\nx;y;z\n0,5;1,25;-3\n2;0,001;1.500,5\n",
        "# x y z\n  0.5   1.25\t-3.0  # first\n# none\n2.0D0 1.0D-03 1500.5\n",
        "2\n0,5 1,25 \u22123\n2 0,001 1500,5\n",
        'id,z [m],label,x [m],y [m]\n7,-3,"a, b",0.5,1.25\n8,"1,500.5",c,2,0.001\n',
        '"Points:0","Points:1","Points:2"\n0.5,1.25,-3\n2,0.001,1500.5\n',
        "inlet\t0.5\t1.25\t-3\nwall\t2\t0.001\t1\u00a0500.5\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ordinary_files_read_like_clean_ones(tmp_path, text, encoding):
    assert _read(tmp_path, text, encoding) == SEEDS


NOTATIONS = [
    "[0.5, 1.25, -3]\n[2, 0.001, 1500.5]\n",
    "Seeds\n(0.5 1.25 -3)  // inlet 1\n(2 0.001 1500.5)\n",
    "(0.5, 1.25, -3), (2, 0.001, 1500.5)",
    "(0,5; 1,25; -3)\n(2; 0,001; 1500,5)\n",
    "seeds = [\n    (0.5, 1.25, -3),  # 1st\n    (2, 0.001, 1500.5),\n]\n",
    "seeds = np.array([[0.5, 1.25, -3],\n    [2, 0.001, 1500.5]], dtype=float)\n",
    "{{0.5, 1.25, -3}, {2, 0.001, 1500.5}}",
    "2\n(\n(0.5 1.25 -3)\n(2 0.001 1500.5)\n)\n",
    "2((0.5 1.25 -3) (2 0.001 1500.5))",
    "inlet: (0.5, 1.25, -3)\np2 = (2, 0.001, 1500.5)\n",
    'id,position\n0,"[0.5, 1.25, -3]"\n1,"[2, 0.001, 1500.5]"\n',
    "x=0.5, y=1.25, z=-3\nz = 1500.5 x = 2 y = 1e-3\n",
    "name,x,y,z\ninlet (top,0.5,1.25,-3\nwall,2,0.001,1500.5\n",
    "x y z\n0.5 1.25 -3\n-----\n2 0.001 1500.5\n",
    "2\n(\n(0.5 1.25 -3) 0\n(2 0.001 1500.5) 7\n)\n",
    "1) 0.5 1.25 -3\n2) 2 0.001 1500.5\n",
    "id=7 x=0.5 y=1.25 z=-3  # first\nwall: x=2 y=1e-3 z=1500.5\n",
    "A rake from x=0.5, y=1.25\n0.5 1.25 -3\n2 0.001 1500.5\n",
    "x [m] 0.5 2\ny [m] 1.25 0.001\nz [m] -3 1500.5\n",
    "Run 3\nz (m): -3, 1500.5\ny (m): 1.25, 0.001\nx (m): 0.5, 2\n",
    "lat,1.25,0.001\nlon,0.5,2\ndepth (m),-3,1500.5\n",
    "x <- c(0.5, 2)\ny <- c(1.25, 0.001)\nz <- c(-3, 1500.5)\n",
    "# Column 1: z [m]\n# Column 2: y [m]\n# Column 3: x [m]\n-3 1.25 0.5\n1500.5 0.001 2\n",
    "# Columns are z, y, x\n-3 1.25 0.5\n1500.5 0.001 2\n",
    "# latitude longitude depth\n1.25 0.5 -3\n0.001 2 1500.5\n",
    ",,z,y,x,\n,,-3,1.25,0.5,\n,,1500.5,0.001,2,\n",
    '{"columns": ["z", "y", "x"], "points": [[-3, 1.25, 0.5], [1500.5, 0.001, 2]]}',
    "t = 0.5\n0.5 1.25 -3\n2 0.001 1500.5\n",
    "Exported,2024-05-03,\nBy,Ann,\n\n0.5,1.25,-3\n2,0.001,1500.5\n",
    "# 1 2 3\n# origin: 4, 5, 6\n0.5 1.25 -3\n2 0.001 1500.5\n",
    "# z y x\ninlet -3 1.25 0.5\nwall 1500.5 0.001 2\n",
    "# my inlet seeds\n0.5 1.25 -3\n2 0.001 1500.5\n",
    "# z y x\na: (-3, 1.25, 0.5)\nb: (1500.5, 0.001, 2)\n",
    "# lat lon depth\n1.25 0.5 -3\n0.001 2 1500.5\n",
    "z,y,x\nm,m,m\n-3,1.25,0.5\n1500.5,0.001,2\n",
    "name,x,y,z\nrake 1 #2,0.5,1.25,-3\n50 % line,2,0.001,1500.5\n",
    "z = np.array([-3, 1500.5])\ny = np.array([1.25, 0.001])\nx = np.array([0.5, 2])\n",
    '{"a": {"x": 0.5, "y": 1.25, "z": -3}, "b": {"x": 2, "y": 0.001, "z": 1500.5}}',
    "2024-05-03\nInlet\n0.5,1.25,-3 % the 1st\n\nWall seeds:\n2,0.001,1500.5\nEND\n",
    "Run 3\nx y z\n0.5 1.25 -3\nx y z\n2 0.001 1500.5\n",
    "# columns: z (m) y (m) x (m)\n-3 1.25 0.5\n1500.5 0.001 2\n",
    "# the seeds are x y z in metres\n0.5 1.25 -3\n2 0.001 1500.5\n",
    "Seeds along y and x\n0.5,1.25,-3\n2,0.001,1500.5\n",
    "# z y x\n# a rake along y at fixed x\n-3 1.25 0.5\n1500.5 0.001 2\n",
    "# each line: x y z u v w\n0.5 1.25 -3 9 9 9\n2 0.001 1500.5 9 9 9\n",
    "no,x,y,z,note\n1,0.5,1.25,-3\n2,2,0.001,1500.5\n",
    "z/L,y/L,x/L\n-3,1.25,0.5\n1500.5,0.001,2\n",
    "x = [0.5, 2]\ny = [1.25, 0.001]  # m\nz = [-3, 1500.5]\n",
    "x,0.5,2\ny,1.25,0.001\nz,-3,1500.5\n",
    "| x | y | z |\n|---|---|---|\n| 0.5 | 1.25 | -3 |\n| 2 | 0.001 | 1500.5 |\n",
    "name,lat,lon,depth\na,1.25,0.5,-3\nb,0.001,2,1500.5\n",
    "px,py,pz,x,y,z\n9,9,9,0.5,1.25,-3\n9,9,9,2,0.001,1500.5\n",
    "x y z\n0.5 1.25 -3 inlet\n2 0.001 1500.5 wall\n",
    "0.5,1.25,-3,x=4 y=5\n2,0.001,1500.5,x=4 y=5\n",
    "x,y,z,note\n0.5,1.25,-3\n2,0.001,1500.5,near (1, 2)\n",
    # Fortran
    "           2\n  0.500000000       1.25000000      -3.00000000    \n"
    "   2.00000000       1.00000000E-03   1500.50000    \n",
    "! seeds\n 0.5000E+00 0.1250E+01-0.3000E+01 ! no. 1\n! more\n 0.2D+01 1.0Q-3 1500.5\n",
    # MATLAB and Octave
    "seeds = [0.5 1.25 -3; 2 0.001 1500.5];",
    "seeds = [\n  0.5, 1.25, -3;\n  2, 0.001, 1500.5\n];\n",
    "seeds =\n\n   1.0e+03 *\n\n    0.0005    0.00125   -0.0030\n    0.0020  0.000001  1.5005\n",
    "Var1,Var2,Var3\n0.5,1.25,-3\n2,0.001,1500.5\n",
    "# name: seeds\n# type: matrix\n# rows: 2\n# columns: 3\n 0.5 1.25 -3\n 2 0.001 1500.5\n\n\n",
    # R
    '"","V1","V2","V3"\n"1",0.5,1.25,-3\n"2",2,0.001,1500.5\n',
    '"";"X";"x";"y";"z"\n"1";1;0,5;1,25;-3\n"2";2;2;0,001;1500,5\n',
    '"x" "y" "z"\n"1" 0.5 1.25 -3\n"2" 2 0.001 1500.5\n',
    '"V1" "V2" "V3"\n"1" 0.5 1.25 -3\n"2" 2 0.001 1500.5\n',
    "     [,1]  [,2]   [,3]\n[1,]  0.5 1.250   -3.0\n[2,]  2.0 0.001 1500.5\n",
    # ParaView, VisIt and Tecplot
    '"v:0","v:1","v:2","Points:0","Points:1","Points:2"\n9,9,9,0.5,1.25,-3\n9,9,9,2,1e-3,1500.5\n',
    "Point ID,Points_0,Points_1,Points_2,Points_Magnitude\n0,0.5,1.25,-3,9\n1,2,0.001,1500.5,9\n",
    "x y z value\n0.5 1.25 -3 9\n2 0.001 1500.5 9\n",
    "4 2 12\nx\ny\nz\nspeed\n0.5\t2\t10\n0\t2\t10\n-3\t1501\t10\n9\t9\t10\n"
    "0.5\t1.25\t-3\t9\n2\t0.001\t1500.5\t9\n",
    "2\nmade by VisIt\n?\t0.5\t1.25\t-3\t9\n?\t2\t0.001\t1500.5\t9\n",
    'TITLE = "rake"\nVARIABLES = "X", "Y", "Z"\nZONE I=2, F=POINT\n0.5 1.25 -3\n2 0.001 1500.5\n',
]


@pytest.mark.parametrize("text", NOTATIONS)
def test_notations_of_people_and_programs(tmp_path, text, caplog):
    assert _read(tmp_path, text) == SEEDS
    assert not caplog.messages


@pytest.mark.parametrize("separator", ", ")
@pytest.mark.parametrize(
    "top",
    [
        "# x, y and z",
        "# Seeds: x, y and z",
        "Seeds: x, y, z",
        "x, y, z in m",
        "\u201cx\u201d,\u201cy\u201d,\u201cz\u201d",
        "# ring of radius 0.5, angle step 10",
        "# Seeds for the R-Z plane study",
        "# Written by R. Z. Smith",
        "# seeds on a circle, r = 0.5, z = 0.3",
        "Initial particle positions",
    ],
)
def test_an_ordinary_first_line_changes_nothing(tmp_path, caplog, top, separator):
    rows = "0.5,1.25,-3\n2,0.001,1500.5\n".replace(",", separator)
    assert _read(tmp_path, f"{top}\n{rows}") == SEEDS
    assert not caplog.messages


@pytest.mark.parametrize("name", ["elevation", "Height", "z coordinates", "depth_below_surface"])
@pytest.mark.parametrize("plane", ["y,x", "lat,lon"])
def test_a_vertical_name_is_z(tmp_path, caplog, plane, name):
    assert _read(tmp_path, f"{name},{plane}\n3,2,1\n") == [[1, 2, 3]]
    assert not caplog.messages


def test_a_title_of_two_words_leaves_a_counting_x_alone(tmp_path):
    assert _read(tmp_path, "inlet seeds\n1 0.5 7\n2 0.5 7\n") == [[1, 0.5, 7], [2, 0.5, 7]]


@pytest.mark.parametrize(
    ("text", "seeds", "doubt"),
    [
        ("name,x,y,z\na,1,2,3\nmean,4,5,6\n", [[1, 2, 3], [4, 5, 6]], "labelled mean"),
        ("1 2 3 a\n4 5 6 Total\n", [[1, 2, 3], [4, 5, 6]], "labelled Total"),
        ("origin = (9, 9, 9)\n1 2 3\n4 5 6\n", [[1, 2, 3], [4, 5, 6]], "put # before it"),
        ("Run 3 5 2024\nx y z\n1 2 3\n", [[1, 2, 3]], "put # before it"),
        ("# range azimuth elevation\n1 2 3\n", [[1, 2, 3]], "to end this, name the columns"),
        ("# Major radius, height, toroidal angle\n1 2 3\n", [[1, 2, 3]], "taken as a title"),
        ("# initial z y x\n1 2 3\n", [[1, 2, 3]], "taken as a title"),
        ("x y\n0.5 2 3\n", [[0.5, 2, 3]], "taken as a title"),
        ("x,y,h\n1,2,3\n", [[1, 2]], "taken as 2-D"),
        ('{"x": [1], "y": [2], "h": [3]}', [[1, 2]], "taken as 2-D"),
        ('{"velocity": [[1, 2, 3]]}', [[1, 2, 3]], "velocity is taken as x, y, z"),
        ("0,1,2\n10,20,30\n", [[0, 1, 2], [10, 20, 30]], "as a seed"),
        ("east north up\n1 2 3\n", [[1, 2, 3]], "line 1 is taken as a title"),
        ("0,1,2\n0.5,1.0,3.0\n1.5,1.0,3.0\n", [[0, 1, 2], [0.5, 1, 3], [1.5, 1, 3]], "as a seed"),
        (f"0,1,2\n{1 / 3},1.0,3.0\n", [[1 / 3, 1, 3]], "as the numbers of the columns"),
        ("# at fixed z, varying x and y\n1 2 3\n", [[1, 2, 3]], "taken as a title"),
    ],
)
def test_a_doubtful_file_gets_its_plain_reading_and_a_warning(tmp_path, caplog, text, seeds, doubt):
    assert _read(tmp_path, text) == seeds
    (warning,) = caplog.messages
    assert doubt in warning


def test_fortran_repeats_and_long_exponents(tmp_path):
    text = " 2*0.5,  0.1+101\n 0.25-100,  1.0E+100,  -3.\n"
    assert _read(tmp_path, text) == [[0.5, 0.5, 1e100], [0.25e-100, 1e100, -3]]


def test_a_seed_that_looks_like_column_numbers(tmp_path):
    assert _read(tmp_path, "0,1,2\n3,4.5,5\n") == [[0, 1, 2], [3, 4.5, 5]]
    assert _read(tmp_path, "0 1 2\n" + 2 * "3.0 4.5 5.0\n")[0] == [0, 1, 2]


def _python_files(folder):
    array, path = np.array(SEEDS), folder / "seeds"
    named, bare = pd.DataFrame(array, [7, 3], list("xyz")), pd.DataFrame(array)
    texts = [str(array), repr(array), str([tuple(row) for row in array])]
    texts += [json.dumps(SEEDS, indent=2), json.dumps({"steps": 5, "seeds": SEEDS})]
    texts += [named.to_json(orient=orient) for orient in ("columns", "records", "split", "index")]
    texts += [named[list("zyx")].to_json(orient="split"), bare.to_json(orient="records")]
    texts += [named.to_json(orient="records", lines=True), named.reset_index().to_csv()]
    texts += [named.to_csv(index=False)]
    for frame in (named, bare):
        texts += [frame.to_csv(), frame.to_string()]
        texts += [frame.to_csv(sep=";", decimal=","), frame.to_csv(sep="\t")]
    yield from (text.encode() for text in texts)
    for write in [
        lambda file: np.savetxt(file, array),
        lambda file: np.savetxt(file, array[:, ::-1], header="z,y,x", footer="2 seeds"),
        lambda file: np.savetxt(file, array[:, ::-1], "%g", ",", header="z y x"),
        lambda file: np.save(file, array.astype(">f8")),
        lambda file: np.save(file, named.to_records()),
        lambda file: np.savez(file, array),
        lambda file: np.savez_compressed(file, **named),
    ]:
        with path.open("wb") as file:
            write(file)
        yield path.read_bytes()


def test_what_numpy_pandas_and_json_write(tmp_path):
    for content in _python_files(tmp_path):
        (tmp_path / "a").write_bytes(content)
        assert read_seeds(tmp_path / "a").tolist() == SEEDS, content


def _own_outputs(folder):
    result = advect([Block(np.ones((2, 2, 2, 3)))], SEEDS, 0, 1.0)
    paths = [folder / f"ends{suffix}" for suffix in (".csv", ".npz", ".vtp")]
    for path in paths:
        write_result(path, result)
    reader, writer = vtkIOXML.vtkXMLPolyDataReader(), vtkIOLegacy.vtkPolyDataWriter()
    reader.SetFileName(str(paths[-1]))
    writer.SetInputConnection(reader.GetOutputPort())
    mesh, unstructured = vtkAppendFilter(), vtkIOXML.vtkXMLUnstructuredGridWriter()
    mesh.SetInputConnection(reader.GetOutputPort())
    unstructured.SetInputConnection(mesh.GetOutputPort())
    paths.append(folder / "ends.vtu")
    unstructured.SetFileName(str(paths[-1]))
    unstructured.Write()
    for form in ("ASCII", "Binary"):
        paths.append(folder / f"{form}.vtk")
        getattr(writer, f"SetFileTypeTo{form}")()
        writer.SetFileName(str(paths[-1]))
        writer.Write()
    return paths


def test_end_points_seed_the_next_run(tmp_path):
    for path in _own_outputs(tmp_path):
        assert read_seeds(path).tolist() == SEEDS, path


def test_damaged_text_in_a_vtk_file_is_left_unread(tmp_path):
    path = _own_outputs(tmp_path)[2]
    content = path.read_bytes()
    assert b"left_domain" in content
    path.write_bytes(content.replace(b"left_domain", bytes(11)))  # more texts than it declares
    assert read_seeds(path).tolist() == SEEDS


def test_arrays_of_other_shapes(tmp_path, caplog):
    np.save(tmp_path / "a.npy", np.arange(9).reshape(3, 3))
    assert read_seeds(tmp_path / "a.npy")[1].tolist() == [3, 4, 5]
    assert not caplog.messages
    np.save(tmp_path / "a.npy", np.arange(30).reshape(3, 10))
    assert read_seeds(tmp_path / "a.npy")[1].tolist() == [1, 11, 21]
    assert "as the axes" in caplog.messages[-1]
    np.savez(tmp_path / "a.npz", rzphi=SEEDS)
    assert read_seeds(tmp_path / "a.npz").tolist() == SEEDS
    assert "rzphi is taken as x, y, z" in caplog.messages[-1]
    np.save(tmp_path / "a.npy", np.ones((5, 4)))
    np.savez(tmp_path / "a.npz", start=SEEDS, end=SEEDS)
    for name, cause in [("a.npy", r"shape \(5, 4\)"), ("a.npz", r"start \(2, 3\), end")]:
        with pytest.raises(InputError, match=cause):
            read_seeds(tmp_path / name)


@pytest.mark.filterwarnings("error")
def test_random_damage_gives_seeds_or_one_line(tmp_path, capfd):
    samples = [text.encode() for text in NOTATIONS] + list(_python_files(tmp_path))
    samples += [path.read_bytes() for path in _own_outputs(tmp_path)]
    chance, messages = random.Random(0), []
    for content in 15 * samples:
        (tmp_path / "a").write_bytes(damaged(content, chance))
        try:
            assert read_seeds(tmp_path / "a").shape[1:] in ((2,), (3,))
        except InputError as error:
            messages.append(str(error))
    assert len(messages) > 100
    assert all(str(tmp_path / "a") in message for message in messages)
    assert all(message.isprintable() for message in messages)
    assert capfd.readouterr().err == ""


def test_two_columns_and_one_row(tmp_path, caplog):
    assert _read(tmp_path, "inlet: (1, 2)\n") == [[1, 2]]
    assert _read(tmp_path, "id,x,y\n7,1,2\n") == [[1, 2]]
    assert _read(tmp_path, "1 2\n") == [[1, 2]]
    assert _read(tmp_path, "0,5 100,25\n") == [[0.5, 100.25]]
    assert _read(tmp_path, "name,kind,y,x\na,b,2,1\n") == [[1, 2]]
    assert not caplog.messages


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no seeds"),
        ("x,y,z\n", "no seeds"),
        ("1,2,3\n4,5\n", "line 2, z: the value is missing"),
        ("1,two,3\n4,5,6\n", "line 1, y: 'two' is not a number"),
        ("x,y,z\n#N/A,2,3\n4,5,6\n", "line 2, x: '#N/A'"),
        ("x,y,z\n0.1,O.2,O.3\n4,5,6\n", "line 2"),
        ("0.1,,\n4,5,6\n", "line 1"),
        ("0.5, 1.25, -3\n2 0.001 1500.5\n", "line 1, x"),
        ("1) 0.5, 1.25, -3\n2) 2, 0.001, 1500.5\n", r"@1=1\) 0.5 @2=1.25"),
        ("0,5;;\n4;5;6\n", "line 1, y"),
        ("0.1 O.2 O.3 inlet\n4 5 6 wall\n", "line 1"),
        ("x,y,z\nNA,NA,NA\n4,5,6\n", "line 2"),
        ("id x y z t\n1 2 3 4 5\n2 3 4 5\n", "line 3: it has more or fewer"),
        ("# x y z\n1 2 3\n# z y x\n4 5 6\n", "line 3 is a second header"),
        ("x,1,2\ny,3,4\nz,5,six\n", "line 3"),
        ("x y z\na 1$ 2 3\nb 4 5 6\n", "line 2"),
        ("x = [1, 2, 3]\ny = [4, 5]\n", "not as many numbers"),
        ('{"x": [1, 2], "y": [3, 4], "z": [5, null]}', "z has a value that is missing"),
        ("1,2\n4,5,6\n", "line 2: it has more or fewer"),
        ("1,250;2;3\n", "decimals or thousands"),
        ("0,5;0.5;1\n", "decimal mark"),
        ("[[1, 2, 3], [4, 5, 6", "never closed"),
        ('{"x": [1, 2], "y": [3, 4]\n"z": [5, 6]}', "not valid JSON: Expecting ',' .* line 2"),
        ('[{"x": 1, "y": 2},\n{"x": 3, "y": 4.2', "not valid JSON"),
        ('{"seeds": [[1, 2, 3], [4, 5]]}', "rows differ in length"),
        ("[1, 2, 3]\n[4, five, 6]\n", "line 2, y: 'five'"),
        ("[1, two, 3]\n[4, 5, 6]\n", "line 1, y: 'two'"),
        ("[[1 2 3]\n ...\n [4 5 6]]\n", "line 2"),
        ("(1 2 3) (0 0 1)\n(4 5 6) (0 0 1)\n", "several points"),
        ("a (1, 2, 3)\nb (4, 5, 6\n", "line 2"),
        ("(1.5),2,3\n4,5,6\n", "line 1"),
        (20 * "0.1 0.2 0.3 ", "@1=0.1 @2=0.2 .* 48 more"),
        ("1.0 2.0 3.0\n******** 2.0 3.0\n", "line 2, x"),
        (",2,3\n4,5,6\n", "line 1, x: the value is missing"),
        ("1,2,\n4,5,6\n", "line 1, z: the value is missing"),
        ("0.5,,3,a\n4.5,5,6,b\n", "line 1, y: the value is missing"),
        ("1 2 3\nNA\n", "line 2"),
        ("3 2 12\nx\ny\nz\n0 1 10\n0 1 10\n0 1 10\n0 0 0\n", "1 of its 2 rows"),
        ("PK\3\4\0\0\0\0 a zip file", "not a table"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        _read(tmp_path, text)

import pytest

from insitu_tune import InputError
from insitu_tune.files.seed_file import read_seeds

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
        "inlet\t0.5\t1.25\t-3\t9\nwall\t2\t0.001\t1500.5\t9\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ordinary_files_read_like_clean_ones(tmp_path, text, encoding):
    assert _read(tmp_path, text, encoding) == SEEDS


def test_two_columns_and_one_row(tmp_path):
    assert _read(tmp_path, "1 2\n") == [[1, 2]]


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
        ("t,a,b,c\n0.5,4,5,6\n", "which of the columns"),
        ("1,2\n4,5,6\n", "line 2: it has more numbers"),
        ("0,0.1,0.2,0.3\n1,0.4,0.5,0.6\n", "x or an id"),
        ("1,250;2;3\n", "decimals or thousands"),
        ("0,5;0.5;1\n", "decimal mark"),
        ("PK\3\4\0\0\0\0 a zip file", "not a table"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        _read(tmp_path, text)

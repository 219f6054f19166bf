"""What holds for fields of all formats."""

import random
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.core.boxes import Box
from insitu_tune.files.loading import load_field, open_field
from tests.files.damage import damaged
from tests.files.writers import GRID, bytes_read, checksum_of, every_format, write_pieces
from tests.support.flows import Grid, sampled, swirl


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return every_format(tmp_path_factory.mktemp("fields"))


def test_all_hold_the_same_field(files):
    for name, path in files.items():
        field = open_field(path)
        np.testing.assert_allclose(field.read((slice(None),) * 3), GRID.velocity, 1e-5, 0, name)
        for found, expected in zip(field.coords, GRID.coords, strict=True):
            np.testing.assert_allclose(found, expected, err_msg=name)
        assert load_field(path, blocks=(3, 2, 2)).checksum == checksum_of(field), name


def test_a_loaded_field_unpacks_to_six():
    name, shape, _, _, _, checksum = loaded = load_field("tank:4")
    assert (name, shape, checksum, loaded.levels, loaded.times) == ("tank", (4, 4, 4), "", 1, None)


def test_a_block_is_read_without_the_rest(tmp_path):
    coords = sampled(swirl, (32, 35, 128)).coords
    velocity = np.random.default_rng(0).random((32, 35, 128, 3), np.float32)
    files = every_format(tmp_path, Grid(coords, velocity))
    window = slice(0, 32), slice(0, 35), slice(40, 48)
    for name in ("plain.h5", "chunked.h5", "four.nc", "classic.nc", "raw.vti", "packed.vti"):
        field = open_field(files[name])
        field.read((slice(0, 1),) * 3)  # opening a classic file reads some megabytes ahead
        before = bytes_read()
        np.testing.assert_array_equal(field.read(window), velocity[window])
        assert bytes_read() - before < 0.3 * Path(files[name]).stat().st_size, name


@pytest.mark.parametrize("name", ["raw.vti", "image.pvti", "plain.h5"])
def test_loading_reads_a_ranks_blocks_and_nothing_else(files, name, monkeypatch):
    """The checksum in particular must not make each rank read the whole file."""
    field, windows = open_field(files[name]), []
    spy = replace(field, read=lambda window: windows.append(window) or field.read(window))
    monkeypatch.setattr("insitu_tune.files.loading.open_file", lambda *_: spy)
    load_field(files[name], blocks=(2, 1, 1))
    assert windows == [np.s_[0:5, 0:6, 0:5], np.s_[4:9, 0:6, 0:5]]


@pytest.mark.parametrize("name", ["a.pvti", "a.pvtr"])
def test_pieces_that_a_block_does_not_touch_stay_shut(tmp_path, name):
    path = write_pieces(tmp_path / name, *GRID, (2, 2, 1))
    (tmp_path / f"a_3.{name[3:]}").write_bytes(b"")
    window = slice(0, 9), slice(0, 3), slice(0, 5)
    np.testing.assert_array_equal(open_field(path).read(window), GRID.velocity[window])


@pytest.mark.parametrize("name", ["a.npy", "a.h5"])
def test_a_field_too_large_for_memory_opens_but_is_not_loaded(tmp_path, name):
    path, shape = str(tmp_path / name), (3, 5000, 5000, 5000)  # the files are nearly all holes
    if name == "a.npy":
        np.lib.format.open_memmap(path, "w+", np.float32, shape)[:, 7, 8, 9] = 1, 2, 3
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("v", shape, np.float32, chunks=(3, 8, 8, 8))[:, 7, 8, 9] = 1, 2, 3
    field = open_field(path, axes="cxyz")
    assert field.read((slice(7, 9), slice(8, 10), slice(9, 11)))[0, 0, 0].tolist() == [1, 2, 3]
    corner = Box((0, 0, 0), (9, 9, 9))
    assert field.digest(corner, field.read(corner.window)) == 0  # no sample lies there
    with pytest.raises(InputError, match=r"would need about 1\.5 TB"):
        load_field(path, axes="cxyz")
    Path(path).unlink()


def test_a_built_in_field_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match="would need about 12 PB"):
        load_field("tank:100000")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(50), "not a VTK file, nor HDF5"),
        (b"\x1f\x8b\x08" + bytes(50), "gzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'<VTKFile type="UnstructuredGrid"><UnstructuredGrid/></VTKFile>', "UnstructuredGrid"),
    ],
)
def test_foreign_files_are_named(tmp_path, content, cause):
    (tmp_path / "a.nc").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_field(str(tmp_path / "a.nc"))


def test_a_truncated_file_is_refused_when_it_is_opened(files, tmp_path, capfd):
    for name, source in files.items():
        whole = Path(source).read_bytes()
        for share in (0.01, 0.3, 0.6, 0.9):
            (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
            with pytest.raises(InputError, match=r"truncated"):
                open_field(str(tmp_path / name))
    assert capfd.readouterr().err == ""


@pytest.mark.filterwarnings("error")
def test_random_damage_gives_a_field_or_one_line(tmp_path, capfd):
    files = every_format(tmp_path)
    targets = [(path, path) for path in files.values()]
    targets.append((files["lines.pvtr"], tmp_path / "lines_1.vtr"))
    messages = []
    for opened, target in targets:
        whole, chance = Path(target).read_bytes(), random.Random(Path(target).name)
        for _ in range(25):
            Path(target).write_bytes(damaged(whole, chance))
            try:
                load_field(opened)
            except InputError as error:
                messages.append(str(error))
        Path(target).write_bytes(whole)
    assert len(messages) > 100
    assert all(message.isprintable() for message in messages)
    assert capfd.readouterr().err == ""

"""`Tracers.save` and `Tracers.load`, and pathlines between two cuts of a mesh."""

import json
import shutil

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_equal

from insitu_tune import InputError, Settings
from insitu_tune.advection import Block, CurvilinearBlock, Domain, Plane, Threshold, Tracers, advect
from insitu_tune.advection.analysis.checkpoint.folder import FORMAT
from tests.support.cells import lattice, swirl
from tests.support.flows import share
from tests.support.jobs import FIXTURES, on_ranks
from tests.support.restarts import KINDS, SEEDS, arrays_of, blocks_of, period_of


def _level(kind, number, pieces, comm=None):
    blocks = blocks_of(kind, number / 10, pieces)
    return Domain(share(blocks, comm) if comm else blocks, comm=comm, period=period_of(kind))


def _begun(kind, comm=None):
    """Some tracers have ended before the present paths, and some within them."""
    tracers = Tracers(_level(kind, 0, 2, comm), SEEDS, 0.3, record_every=3)
    tracers.advance(_level(kind, 1, 2, comm), 5, 0.03)
    tracers.result_with_paths(forget=True)
    tracers.advance(_level(kind, 2, 2, comm), 5, 0.03)
    return tracers


def _finished(tracers, kind, pieces, comm=None):
    for number in (3, 4):
        settings = Settings(balance=number == 3 and kind == "mixed")
        tracers.advance(_level(kind, number, pieces, comm), 4, 0.04, settings=settings)
    return arrays_of(tracers.result_with_paths())


@pytest.mark.parametrize("kind", KINDS)
def test_loaded_tracers_go_on_to_the_bit_in_another_cut(kind, tmp_path):
    (tracers := _begun(kind)).save(tmp_path / "a")
    Tracers.load(tmp_path / "a").save(str(tmp_path / "b"))  # before they have met a mesh
    loaded = Tracers.load(tmp_path / "b")
    assert (loaded.time, loaded.moving) == (tracers.time, tracers.moving)
    assert loaded.result().counters == tracers.result().counters
    assert loaded.fits(_level(kind, 3, 3))
    assert_equal(arrays_of(loaded.result_with_paths()), arrays_of(tracers.result_with_paths()))
    expected = _finished(tracers, kind, 2)
    assert_equal(_finished(loaded, kind, 3), expected)
    assert 10 < tracers.moving < len(SEEDS)


def _warm(kind, number, pieces, comm=None):
    """A level with a scalar on the velocity's points, and one that lies elsewhere."""
    domain = _level(kind, number, pieces, comm)
    elsewhere = {"uniform": "stretched", "mixed": "cells"}[kind]
    for name, its_kind in (("T/K", kind), ("p", elsewhere)):
        blocks = blocks_of(its_kind, number / 3, pieces)
        domain.add_scalar(name, share(blocks, comm) if comm else blocks)
    return domain


def _with_scalars(kind, path, saving=None, loading=None):
    stop = [Threshold("T/K", above=0.5), Plane((0.5, 0, 0), (1, 0, 0), one_way=True)]
    first = _warm(kind, 0, 2, saving)
    tracers = Tracers(first, SEEDS, record_every=2, sample=["p", "speed", "T/K"], stop=stop)
    tracers.advance(_warm(kind, 1, 2, saving), 5, 0.03)
    tracers.save(path)
    loaded, moving = Tracers.load(path, comm=loading), tracers.moving
    with pytest.raises(InputError, match="has the scalar 'p', and this job has not"):
        loaded.advance(_level(kind, 2, 3, loading), 5, 0.05)
    tracers.advance(_warm(kind, 2, 2, saving), 5, 0.05)
    loaded.advance(_warm(kind, 2, 3, loading), 5, 0.05)
    expected, found = arrays_of(tracers.result_with_paths()), arrays_of(loaded.result_with_paths())
    if expected:
        assert_equal(found, expected)
        assert np.isfinite(found["paths"]["samples"]["p"]).mean() > 0.9
        assert (found["ends"]["status_codes"] == 5).sum() > 3
        assert 0 < loaded.moving < moving


@pytest.mark.parametrize("kind", ["uniform", "mixed"])
def test_samples_and_stops_go_on(kind, tmp_path):
    _with_scalars(kind, tmp_path)


@pytest.mark.parametrize("turns", [[0.0], np.arange(8) * np.pi / 4], ids=["flat", "all round"])
def test_cylindrical_coordinates_go_on(turns, tmp_path):
    velocity = np.full((2, len(turns), 2, 3), [0.01, 2.0, 0.02])
    blocks = [Block(velocity, coords=[[1, 2], turns, [0, 1]])]
    (tracers := Tracers(Domain(blocks, coordinates="cylindrical"), [[1.2, 0, 0.1]])).save(tmp_path)
    loaded = Tracers.load(tmp_path)
    assert loaded.result().coordinates == "cylindrical"
    with pytest.raises(InputError, match="it is cylindrical, and this job's is cartesian"):
        loaded.advance(Domain(blocks), 1, 0.1)
    assert_equal(*(arrays_of(each.advance(blocks, 50, 0.1)) for each in (tracers, loaded)))
    assert loaded.result().local.positions[0, 1] > 2 * np.pi


def _between_rank_counts(comm, folder):
    _with_scalars("mixed", folder / "scalars", comm, MPI.COMM_SELF)
    for kind in ("uniform", "mixed", "baffle"):
        expected = _finished(_begun(kind, MPI.COMM_SELF), kind, 2, MPI.COMM_SELF)
        _begun(kind, comm).save(folder / kind)
        found = _finished(Tracers.load(folder / kind, comm=MPI.COMM_SELF), kind, 3, MPI.COMM_SELF)
        assert_equal(found, expected)
        recut = _finished(_begun(kind, comm), kind, 3, comm)  # with no restart
        assert_equal(recut, None if comm.rank else expected)
    if comm.rank == 0:
        max(folder.glob("uniform/part-*")).write_bytes(b"")
    comm.Barrier()
    with pytest.raises(InputError, match=r"rank 2: the checkpoint .*uniform is damaged: part-"):
        Tracers.load(folder / "uniform", comm=comm)

    tracers, before = _begun("uniform", comm), sorted(folder.glob("mixed/*"))
    with pytest.MonkeyPatch.context() as patch:
        if comm.rank == 1:
            patch.setattr("os.fsync", _full_disk)
        with pytest.raises(InputError, match=r"rank 1: cannot write .* No space left"):
            tracers.save(folder / "mixed")
    assert sorted(folder.glob("mixed/*")) == before
    assert Tracers.load(folder / "mixed", comm=comm).fits(_level("mixed", 0, 3, comm))


def _full_disk(*_):
    raise OSError(28, "No space left on device")


@pytest.mark.mpi
def test_fewer_ranks_go_on_and_one_ranks_fault_is_every_ranks_error(tmp_path):
    on_ranks(3, _between_rank_counts, tmp_path)


def _pieces(points, velocity, cuts, noise=0.0):
    """The pieces' shared points differ by `noise`."""
    parts = [slice(a, b + 1) for a, b in zip([0, *cuts], [*cuts, len(points)], strict=True)]
    return [CurvilinearBlock(velocity[p], points[p] + n * noise) for n, p in enumerate(parts)]


def test_a_new_cut_may_round_its_points_otherwise():
    points = lattice((6, 5, 4), 0.2)
    first, later = _pieces(points, swirl(points), [3]), 2 * swirl(points)
    ends = [
        advect(first, SEEDS, 9, 0.03, until=_pieces(points, later, *cut)).gather().positions
        for cut in ([[3]], [[2, 4], 3e-16])
    ]
    assert_equal(*ends)


def test_pieces_that_swap_their_sizes_have_not_moved():
    points = lattice((6, 5, 4), 0.2)
    first, later = _pieces(points, swirl(points), [2]), 2 * swirl(points)
    ends = [advect(first, SEEDS, 9, 0.03, until=_pieces(points, later, [cut])) for cut in (2, 4)]
    assert_equal(*(each.gather().positions for each in ends))


def test_cells_that_meet_in_an_axis_keep_each_of_its_values(tmp_path):
    r, turn = np.meshgrid(np.linspace(0, 1, 4), np.linspace(0, 2 * np.pi, 9), indexing="ij")
    points = np.stack([r * np.cos(turn), r * np.sin(turn)], -1)
    disc = [CurvilinearBlock(np.stack([np.cos(turn / 2), np.sin(turn)], -1), points)]
    (tracers := Tracers(disc, (SEEDS[:, :2] - 0.5) / 3)).save(tmp_path)
    loaded = Tracers.load(tmp_path)
    assert_equal(*(arrays_of(each.advance(disc, 3, 0.02)) for each in (tracers, loaded)))


def test_another_mesh_is_named_and_the_right_one_still_goes_on(tmp_path):
    points = lattice((6, 5, 4), 0.2)
    bent = points.copy()
    bent[2, 2, 2, 0] += 0.01  # these cancel in the mean
    bent[4, 2, 2, 0] -= 0.01
    for kind, other, cause in (
        ("uniform", _level("stretched", 3, 2), "9x7x6 cells"),
        ("uniform", _level("mixed", 3, 2), "this job has 128 cells"),
        ("mixed", _level("uniform", 3, 2), "this job has a grid"),
        ("mixed", _level("curvilinear", 3, 2), "this job has 120 cells"),
        ("curvilinear", _pieces(bent, swirl(points), [1]), "has no point"),
    ):
        (tracers := _begun(kind)).save(tmp_path)
        loaded = Tracers.load(tmp_path)
        with pytest.raises(InputError, match=f"{tmp_path.name} is of another mesh: .*{cause}"):
            loaded.advance(other, 1, 0.01)
        assert_equal(_finished(loaded, kind, 2), _finished(tracers, kind, 2))
    assert len([*tmp_path.iterdir()]) == 2  # each save has replaced the last


def test_damage_anywhere_is_named_or_harmless(tmp_path):
    (tracers := _begun("periodic")).save(tmp_path)
    expected, random, refused = _finished(tracers, "periodic", 2), np.random.default_rng(1), 0
    for path in sorted(tmp_path.iterdir()):
        whole = path.read_bytes()
        for at in random.integers(len(whole), size=40).tolist():
            flipped = whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
            path.write_bytes(flipped if at % 4 else whole[:at])
            try:
                loaded = Tracers.load(tmp_path)
            except InputError as error:
                refused += f"{tmp_path} is damaged: {path.name}" in str(error)
            else:
                assert_equal(_finished(loaded, "periodic", 2), expected)
        path.write_bytes(whole)
    assert refused > 60


def test_what_is_no_checkpoint_is_named(tmp_path):
    (tracers := _begun("periodic")).save(tmp_path / "a")
    (tmp_path / "a/notes.txt").write_text("mine")
    tracers.advance(_level("periodic", 3, 2), 1, 0.01, interval=1)
    tracers.save(tmp_path / "a")
    assert (tmp_path / "a/notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="stopped between two time levels"):
        Tracers.load(tmp_path / "a").advance(_level("periodic", 3, 2), 1, 0.01)
    with pytest.raises(InputError, match="it is a file"):
        tracers.save(tmp_path / "a/notes.txt")
    next(tmp_path.glob("a/part-*")).unlink()
    shutil.copytree(tmp_path / "a", tmp_path / "new")
    (tmp_path / "new/tracers.json").write_text(json.dumps({"format": FORMAT + 1}))
    for path, cause in (
        (tmp_path / "absent", "no such folder"),
        (tmp_path, "has no tracers.json"),
        (tmp_path / "a", "damaged: part-.*No such file"),
        (tmp_path / "new", f"has format {FORMAT + 1}.*upgrade"),
        (None, "a folder's path"),
    ):
        with pytest.raises(InputError, match=cause):
            Tracers.load(path)


@pytest.mark.parametrize("kind", ["grid", "cells"])
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_checkpoint_that_a_release_wrote_goes_on(version, kind):
    """Two ranks saved them at time 1, in the unit square. The speed is a tenth of the time."""
    tracers = Tracers.load(FIXTURES / f"checkpoint-{version}" / kind)
    velocity = np.full((3, 3, 2), [0.2, 0.0])
    level = (
        Block(velocity, 0, 0.5) if kind == "grid" else CurvilinearBlock(velocity, lattice((2, 2)))
    )
    tracers.advance([level], 2, 0.5)
    paths = tracers.result_with_paths().paths
    assert paths.status.tolist() == ["done", "done", "outside"]
    assert_allclose(paths.times[:5], np.arange(5) / 2)
    assert_allclose(
        paths.positions[:10, 0], np.add.outer([0.1, 0.6], np.arange(5) ** 2 / 80).ravel()
    )

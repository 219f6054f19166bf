"""No result is lost to odd times, restarts, second writers, or removed or damaged files."""

import errno
import fcntl
import gc
import itertools
import logging
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection import Block, Domain, advect, ftle
from insitu_tune.files import Series, write_result
from insitu_tune.files.output import series as series_module
from insitu_tune.hooks import AdvectionHook
from tests.support.jobs import FIXTURES, assert_one_line_error, cli, on_ranks, started
from tests.support.results import listed, read_vtk

SEED, STEP = [[0.1, 0.5, 0.5]], 1e-3


def _mesh(mark):
    """Its speed tells its result from the others."""
    return Block(np.full((2, 2, 2, 3), [mark, 0.0, 0.0]))


def _result(mark, comm=None):
    return advect(Domain([_mesh(mark)], comm=comm), SEED, 1, STEP)


def _hook(output, **options):
    return AdvectionHook(seeds=SEED, steps=1, step_size=STEP, model=None, output=output, **options)


def _run(output, marks, **options):
    with _hook(output, **options) as hook:
        for mark in marks:
            hook(_mesh(mark))


def _mark(path):
    if path.suffix == ".csv":
        x = np.loadtxt(path, delimiter=",", skiprows=1, usecols=1)
    else:
        x = read_vtk(path).GetPoint(0)[0]
    return round((x - 0.1) / STEP)


def _shown(series):
    return {time: _mark(path) for time, path in listed(series).items()}


def _said(caplog, *phrases):
    """There was one warning for each phrase, and no other."""
    assert len(caplog.messages) == len(phrases), caplog.messages
    for phrase, message in zip(phrases, caplog.messages, strict=True):
        assert phrase in message
    caplog.clear()


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """A series that finds another open collects garbage, which need not walk all the libraries."""
    gc.freeze()
    yield
    gc.unfreeze()


PVD = Path("a.pvd")


@pytest.mark.parametrize(
    ("jobs", "shown", "warnings"),
    [
        ([[(1, 0), (2, 0.1), (3, 0.2), (4, 0.3)]], {0: 1, 0.1: 2, 0.2: 3, 0.3: 4}, 0),
        ([[(7, 0), (8, 100)]], {0: 1, 100: 2}, 0),
        ([[(7, 0)]], {0: 1}, 0),
        ([[(1, 0)], [(2, 0.1)]], {0: 1, 0.1: 2}, 0),
        ([[(1, -1), (2, -0.0), (3, 1e-9)]], {-1: 1, 0: 2, 1e-9: 3}, 0),
        ([[(1, -1)], [(2, 0), (3, 1)]], {-1: 1, 0: 2, 1: 3}, 0),
        ([[(1, 0), (2, 0)], [(3, 0), (4, 0)]], {1: 1, 2: 2, 3: 3, 4: 4}, 0),
        ([[(5, 0)], [(9, 0)]], {5: 1, 9: 2}, 0),
        ([[(5, None), (6, None)], [(7, None)]], {5: 1, 6: 2, 7: 3}, 0),
        ([[(1, 0), (2, 0.1)], [(1, 0)]], {0: 3}, 1),
        ([[(1, 0), (2, 0.1), (3, 0.2)], [(1, 0), (2, 0.1)]], {0: 4, 0.1: 5}, 1),
        ([[(1, 0), (2, 2)], [(1, 0), (2, 2)]], {0: 3, 2: 4}, 2),
        ([[(1, 0), (2, 0), (3, 0)], [(2, 0)]], {1: 1, 2: 4}, 1),
        ([[(1, 0), (2, 0), (3, 0.5)]], {0: 1, 0.5: 3}, 1),
        ([[(1, 1), (2, 1), (3, 2), (4, 2)]], {1: 2, 2: 4}, 1),
        ([[(1, 1), (2, 2), (3, 3), (4, 1.5)]], {1: 1, 1.5: 4}, 1),
    ],
)
def test_a_result_is_at_its_time_or_else_warned_of(jobs, shown, warnings, caplog):
    marks = itertools.count(1)
    for job in jobs:
        with _hook(PVD) as hook:
            for moment in job:
                hook(_mesh(next(marks)), *moment)
    assert _shown(PVD) == shown
    assert sorted(map(_mark, Path("a").iterdir())) == [*range(1, next(marks))]
    _said(caplog, *["goes on from time"] * warnings)


@pytest.mark.parametrize(("window", "times"), [(None, [0, 1, 2, 3, 4]), (2, [0, 2])])
@pytest.mark.parametrize("start", [0, -0.5])
def test_ftle_from_cycle_1(window, times, start, caplog):
    options = {"lattice": (2, 2, 2), "steps": 1, "step_size": 1, "window": window, "model": None}
    with AdvectionHook(compute="ftle", output=PVD, **options) as hook:
        for n in range(5):
            hook(_mesh(1e-3), n + 1, start + n / 4)
    assert list(listed(PVD)) == [start + n / 4 for n in times]
    _said(caplog)


@pytest.mark.parametrize("time", [np.nan, np.inf])
def test_a_time_that_is_not_finite_is_refused(time):
    with pytest.raises(InputError, match="finite"):
        Series(PVD).add(_result(1), 0, time)


def test_a_restart_keeps_the_series_as_it_was(caplog):
    _run(PVD, [1, 2, 3])
    _run(PVD, [4, 5])
    _said(caplog, "a.older-1.pvd")
    assert (_shown(Path("a.older-1.pvd")), _shown(PVD)) == ({0: 1, 1: 2, 2: 3}, {0: 4, 1: 5})


def _write_series(marks):
    series = Series(PVD)
    for cycle, mark in enumerate(marks):
        series.add(_result(mark), cycle)
    return series


def test_a_rerun_replaces_a_series_and_nothing_else(caplog):
    _write_series([1, 2, 3])
    Path("a/notes.txt").touch()
    _write_series([4, 5])
    assert _shown(PVD) == {0: 4, 1: 5}
    write_result(PVD, _result(6))
    assert _shown(PVD) == {0: 6}
    assert sorted(map(str, Path().rglob("*"))) == ["a", "a.pvd", "a/a_000000.vtp", "a/notes.txt"]
    _said(caplog)


def test_a_rerun_that_cannot_write_leaves_the_series(monkeypatch, caplog):
    _write_series([1, 2])
    series = Series(PVD)
    with monkeypatch.context() as full:
        full.setattr("insitu_tune.files.output.vtk_output.write_vtk", _unsupported)
        with pytest.raises(InputError, match="cannot write"):
            series.add(_result(3))
    assert _shown(PVD) == {0: 1, 1: 2}
    series.add(_result(4))
    assert (_shown(PVD), os.listdir("a")) == ({0: 4}, ["a_000000.vtp"])
    _said(caplog)


@pytest.mark.parametrize(
    "earlier",
    [
        lambda: _run(PVD, [1, 2]),
        lambda: (_write_series([1]).close(), Series(PVD, resume=True).add(_result(2), 1)),
        lambda: (_write_series([1]).close(), write_result("a/a_000007.vtp", _result(2))),
        lambda: (_write_series([1, 2]).close(), PVD.unlink()),
        lambda: _write_series([1, 2]),
    ],
    ids=["a hook's", "resumed", "with an unlisted file", "with no index", "still open"],
)
def test_any_other_series_is_set_aside_and_not_replaced(earlier, caplog):
    _alive = earlier()
    write_result(PVD, _result(3))
    assert (_shown(PVD), os.listdir("a")) == ({0: 3}, ["a_000000.vtp"])
    assert sorted(map(_mark, Path("older-1/a").iterdir())) == [1, 2]
    _said(caplog, "moved into older-1")


def test_a_hook_that_was_dropped_without_closing_hinders_no_restart(caplog):
    for mark in (1, 2):
        _hook(PVD)(_mesh(mark), mark)
    assert _shown(PVD) == {1: 1, 2: 2}
    _said(caplog)


def test_series_that_are_made_in_turn_need_no_closing(caplog):
    first, second = Series(PVD), Series(PVD, resume=True)
    for mark, series in enumerate([first, first, second, second], start=1):
        series.add(_result(mark), mark)
    assert _shown(PVD) == {1: 1, 2: 2, 3: 3, 4: 4}
    _said(caplog)


@pytest.mark.parametrize("name", ["a_{cycle}.csv", "a_{cycle}.pvtp", "{cycle}/a.vtp"])
def test_a_restart_from_0_warns_once_before_it_moves_a_numbered_file(name, caplog, monkeypatch):
    paths, at_warning = [Path(name.format(cycle=f"{n:06d}")) for n in (0, 1)], []
    _run(name, [1, 2])
    spy = logging.Handler()
    spy.emit = lambda _: at_warning.append([*map(_mark, paths)])
    monkeypatch.setattr(logging.getLogger("insitu_tune"), "handlers", [spy])
    _run(name, [3, 4], strict=True)
    _run(name, [5, 6])
    assert at_warning == [[1, 2], [3, 4]]
    _said(caplog, "older-1", "older-2")
    folders = "older-1", "older-2", ""
    assert [_mark(p.parent / each / p.name) for each in folders for p in paths] == [*range(1, 7)]


def test_a_restart_keeps_the_older_plot(caplog):
    _run(None, [1], plot="a.png")
    older = Path("a_000000.png").read_bytes()
    _run(None, [2], plot="a.png")
    assert Path("older-1/a_000000.png").read_bytes() == older != Path("a_000000.png").read_bytes()
    _said(caplog, "exists already")


def test_two_hooks_with_one_numbered_output(caplog):
    with _hook("a.csv") as first, _hook("a.csv") as second:
        for mark, hook in enumerate([first, second, second, first], start=1):
            hook(_mesh(mark))
    assert sorted(map(_mark, Path().rglob("*.csv"))) == [1, 2, 3, 4]
    _said(caplog, "another writer", "another writer")


@pytest.mark.parametrize("order", ["ababab", "aabbab", "abbaab", "aaabab"])
@pytest.mark.parametrize("offset", [0, 10])
def test_the_second_of_two_hooks_gets_a_series_of_its_own(order, offset, caplog):
    wanted = {"a": {}, "b": {}}
    with _hook(PVD) as first, _hook(PVD) as second:
        for mark, who in enumerate(order, start=1):
            time = 1 + len(wanted[who]) + offset * (who == "b")
            (first if who == "a" else second)(_mesh(mark), time=time)
            wanted[who][time] = mark
    assert {path.name: _shown(path) for path in Path().glob("*.pvd")} == {
        "a.pvd": wanted["a"],
        "a.other-1.pvd": wanted["b"],
    }
    _said(caplog, f"has another writer, so from here on this one writes {Path.cwd()}/a.other-1.pvd")


def test_two_writers_series_are_rebuilt_and_continued_apart(caplog):
    with _hook(PVD) as first, _hook(PVD) as second:
        for mark, hook in enumerate([first, second, first, second], start=1):
            hook(_mesh(mark))
    caplog.clear()
    for path, marks in ((PVD, [1, 3, 5]), (Path("a.other-1.pvd"), [2, 4, 6])):
        path.write_text("")
        Series(path, resume=True).add(_result(marks[-1]), 2)
        assert _shown(path) == dict(enumerate(marks))
    _said(caplog, "rebuilt with 2 of its 2", "one went on in a.other-1.pvd", "with 2 of its 2")


def test_a_writer_whose_series_was_taken_over_goes_on_in_another(caplog):
    first = _write_series([1])
    Series(PVD, resume=True).add(_result(2), 1)
    first.add(_result(3), 1)
    assert (_shown(PVD), _shown(Path("a.other-1.pvd"))) == ({0: 1, 1: 2}, {1: 3})
    _said(caplog, "has another writer")


def _unsupported(*_):
    raise OSError(errno.ENOSYS, "not on this file system")


def _write_beside_the_other_rank(comm):
    """Each rank is a job, and they write at the same moments."""
    from mpi4py import MPI

    fcntl.flock = _unsupported
    with _hook(PVD, comm=MPI.COMM_SELF) as one, _hook("b.csv", comm=MPI.COMM_SELF) as other:
        for cycle, hook in itertools.product(range(20), (one, other)):
            comm.Barrier()
            hook(_mesh(1 + cycle + 20 * comm.rank), cycle, cycle + 1)


def _in_folders_of_their_own(comm, top):
    for scenario in (_pieces_through_a_restart, _write_beside_the_other_rank):
        (folder := top / scenario.__name__).mkdir(exist_ok=True)
        os.chdir(folder)
        log = logging.FileHandler("warnings")  # both ranks append to it
        logging.getLogger("insitu_tune").handlers = [log]
        scenario(comm)


@pytest.fixture(scope="module")
def after_two_ranks(tmp_path_factory):
    """One job runs both scenarios. This enters the folder of one, and returns its warnings."""
    top = tmp_path_factory.mktemp("two")
    assert on_ranks(2, _in_folders_of_their_own, top).stderr == ""

    def enter(scenario):
        os.chdir(top / scenario.__name__)
        return Path("warnings").read_text()

    return enter


@pytest.mark.mpi
def test_two_jobs_in_step_on_a_file_system_without_locks(after_two_ranks):
    said = after_two_ranks(_write_beside_the_other_rank)
    assert (said.count("has another writer"), said.count("has had two writers")) == (1, 1)
    assert sorted(map(_mark, Path().rglob("b_*.csv"))) == [*range(1, 41)]
    one, *parts = ([*_shown(Path(f"a{n}.pvd")).values()] for n in ("", ".older-1", ".other-1"))
    assert sorted([one, parts[0] + parts[1]]) == [[*range(1, 21)], [*range(21, 41)]]


_WAITS = """
import time
from tests.files.test_lost_output import PVD, Series, _result
(series := Series(PVD)).add(_result(1), 1)
print(flush=True)
time.sleep(100)
"""


def test_a_second_job_is_warned_at_once_but_a_killed_one_hinders_no_restart(caplog):
    with started([sys.executable, "-c", _WAITS]) as job:
        job.stdout.readline()
        Series(PVD, resume=True).add(_result(2), 1)
        write_result(PVD, _result(4))
        _said(caplog, "has another writer", "has another writer")
        shown = [_shown(Path(f"a{name}.pvd")) for name in ("", ".other-1", ".other-2")]
        assert shown == [{1: 1}, {1: 2}, {0: 4}]
        job.kill()
    Series(PVD, resume=True).add(_result(3), 3)
    assert _shown(PVD) == {1: 1, 3: 3}
    _said(caplog, "has had two writers")


def test_a_turn_that_was_never_ended_is_taken_over(monkeypatch):
    from insitu_tune.core import atomic

    monkeypatch.setattr(atomic, "_LOCK_TIMEOUT", 0.01)
    with atomic.file_lock(PVD):
        _run(PVD, [1])
        assert sorted(os.listdir()) == ["a", "a.pvd"]
    assert _shown(PVD) == {0: 1}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("victim", "shown"),
    [
        ("out", {2: 3, 3: 4}),
        ("out/a", {2: 3, 3: 4}),
        ("out/a/a_000000.vtp", {1: 2, 2: 3, 3: 4}),
        ("out/a.pvd", {0: 1, 1: 2, 2: 3, 3: 4}),
    ],
)
def test_a_series_lists_only_what_is_left(victim, shown, strict, caplog):
    with _hook("out/a.pvd", strict=strict) as hook:
        for mark in (1, 2, 3, 4):
            if mark == 3:
                (shutil.rmtree if os.path.isdir(victim) else os.remove)(victim)
            hook(_mesh(mark))
    assert _shown(Path("out/a.pvd")) == shown
    _said(caplog, "been removed")


def test_the_index_and_the_data_are_each_missed(caplog):
    with _hook(PVD) as hook:
        for mark, remove in enumerate([PVD.unlink, lambda: shutil.rmtree("a"), list], start=1):
            hook(_mesh(mark))
            remove()
    assert _shown(PVD) == {2: 3}
    _said(caplog, "a.pvd has been removed", "2 of the results")


def test_an_index_that_is_removed_between_runs_is_rebuilt(caplog):
    _run(PVD, [1, 2])
    PVD.unlink()
    Series(PVD, resume=True).add(_result(3), 2)
    assert _shown(PVD) == {0: 1, 1: 2, 2: 3}
    _said(caplog, "has been removed, and is rebuilt with 2 of its 2")


@pytest.mark.parametrize(
    ("edit", "is_kept"),
    [
        (lambda text: text + b"\n", False),
        (lambda text: text.replace(b"\n", b"\r\n  "), False),
        (lambda text: text[:150], True),
        (lambda text: text.replace(b"a_000000", b"u"), True),
    ],
)
def test_an_index_that_is_edited_in_mid_run_goes_on_growing(edit, is_kept, caplog):
    series = _write_series([1, 2])
    PVD.write_bytes(edited := edit(PVD.read_bytes()))
    series.add(_result(3), 2)
    assert _shown(PVD) == {0: 1, 1: 2, 2: 3}
    assert [path.read_bytes() for path in Path().glob("a.*-*")] == [edited] * is_kept
    _said(caplog, *["is damaged or edited"] * is_kept)


@pytest.mark.parametrize("name", ["a.csv", "a.pvtp", "a.pvd"])
def test_writing_resumes_even_if_the_working_folder_is_removed(name, tmp_path, caplog):
    (folder := tmp_path / "out").mkdir()
    os.chdir(folder)
    with _hook(name, strict=True) as hook:
        hook(_mesh(1))
        shutil.rmtree(folder)
        hook(_mesh(2))
    os.chdir(tmp_path)
    assert [*map(_mark, folder.rglob("a_000001.*"))] == [2]
    _said(caplog, "been removed")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: text[: len(text) // 2],
        lambda text: text[:-5],
        lambda text: b"\0" * len(text),
        lambda text: np.random.default_rng(0).bytes(300),
        lambda text: text.replace(b'"0.5"', b'"0.x"'),
        lambda text: text.replace(b'1.0"?', b'1.0" encoding="none"?'),
        lambda text: b"<html/>",
        lambda text: text.replace(b"a_000002", b"a_0000x2"),
        lambda text: text.replace(b"a_000002", b"a_000001"),
        lambda text: text.replace(b'"a/', b'"?/'),
    ],
)
def test_a_damaged_index_is_kept_and_rebuilt(damage, caplog):
    for mark, moment in enumerate([(1, 0), (2, 0.5), (3, 2), (3, 1)], start=1):
        Series(PVD, resume=True).add(_result(mark), *moment)
    PVD.write_bytes(damaged := damage(PVD.read_bytes()))
    caplog.clear()
    with _hook(PVD, strict=True) as hook:
        hook(_mesh(5), 0, 3)
    assert _shown(PVD) == {0: 1, 0.5: 2, 1: 4, 3: 5}
    assert Path("a.damaged-1").read_bytes() == damaged
    _said(caplog, "is damaged or edited, and is rebuilt with 3 of its 4 data files")


def test_a_truncated_index_of_a_release_gives_the_lines_that_it_has(caplog):
    shutil.copytree(FIXTURES / "series-1", ".", dirs_exist_ok=True)
    os.truncate("ends.pvd", Path("ends.pvd").read_text().index("ends_000020"))
    Series("ends.pvd", resume=True).add(_result(7), 20, 1)
    assert list(listed(Path("ends.pvd"))) == [0, 0.25, 1]
    last = "ends/ends_000020.vtp"
    assert Path(last).read_bytes() == (FIXTURES / "series-1" / last).read_bytes()
    _said(caplog, "2 of its 3")


def test_another_programs_index_is_refused_even_if_it_is_unfinished():
    PVD.write_text('<VTKFile><Collection><DataSet timestep="0" file="u_1.vti"/>')
    with pytest.raises(InputError, match="not ours"):
        _hook(PVD)


def test_an_index_to_which_other_data_has_been_added_is_refused():
    _run(PVD, [1, 2])
    os.rename("a/a_000001.vtp", "u.vtp")
    PVD.write_text(PVD.read_text().replace("a/a_000001", "u"))
    with pytest.raises(InputError, match=r"u\.vtp, which is not ours"):
        _hook(PVD)


def _pieces_through_a_restart(comm):
    series_module._MOST_GATHERED = 0
    for marks in ([1, 2], [3]):
        with _hook("a.pvd", strict=True) as one, _hook("b.pvtp", strict=True) as other:
            for mark in marks:
                mesh = _mesh(mark) if comm.rank else None
                one(mesh, time=mark)
                other(mesh)
        if comm.rank == 0 and len(marks) > 1:
            shutil.rmtree("a/a_000000")
            PVD.write_text("")
    result = advect(Domain([mesh] if mesh else []), SEED, 1, STEP)
    with pytest.raises(InputError, match="cannot write"):
        Series("b_000000.pvtp/a.pvd").add(result)
    for cycle in (1, 0):
        Series("c.pvd").add(result, cycle)


@pytest.mark.mpi
def test_pieces_of_two_ranks(after_two_ranks):
    assert after_two_ranks(_pieces_through_a_restart).count("warning") == 3
    assert _shown(PVD) == {2: 2, 3: 3}
    assert [_mark(Path(each, "b_000000.pvtp")) for each in ("older-1", "")] == [1, 3]
    assert (_shown(Path("c.pvd")), sorted(os.listdir("c"))) == (
        {0: 3},
        ["c_000000", "c_000000.pvtp"],
    )


@pytest.mark.parametrize(
    "stem", ["a\x01", "a\x1b", "a\0", os.fsdecode(b"caf\xe9"), "a\uffff"], ids=ascii
)
def test_a_name_that_xml_cannot_hold_is_refused(stem):
    for attempt in (
        lambda: Series(f"{stem}.pvd"),
        lambda: _hook(f"{stem}.PVD"),
        lambda: _hook(f"{stem}.pvtp"),
        lambda: write_result(f"{stem}.pvtp", _result(1)),
        lambda: write_result(f"{stem}.pvti", ftle(Domain([_mesh(1)]), (2, 2, 2), 1, STEP)),
    ):
        with pytest.raises(InputError, match="control character or is not UTF-8") as raised:
            attempt()
        assert str(raised.value).isprintable()
    assert os.listdir() == []


@pytest.mark.parametrize(
    "stem", ["a & <b> \"c\" 'd'", " é流 ", "&amp;", "a\tb", "[a]*.1_2"], ids=ascii
)
def test_other_names_work_and_are_continued(stem, caplog):
    for mark in (1, 2):
        Series(f"{stem}.pvd", resume=True).add(_result(mark), mark)
    write_result(f"{stem}.pvtp", _result(3))
    assert (_shown(Path(f"{stem}.pvd")), _mark(Path(f"{stem}.pvtp"))) == ({1: 1, 2: 2}, 3)
    _said(caplog)


def test_only_the_name_must_suit_xml_and_paraview(caplog, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE")  # as on NFS, where VTK is given the folder's name
    write_result(Path(folder := os.fsdecode(b"\xe9\x01"), "~a.pvd"), _result(1))
    os.rename(folder, "plain")
    assert _shown(Path("plain/~a.pvd")) == {0: 1}
    _said(caplog, "ParaView cannot open")


def test_a_command_refuses_such_a_name_and_replaces_its_series(caplog):
    from insitu_tune.cli.main import app

    words = ["advect", "tank:8", "--particles", 1, "--steps", 1, "--step-size", 0.1, "--out"]
    assert_one_line_error(done := cli(*words, os.fsdecode(b"\xe9.pvd")), "not UTF-8")
    assert done.stdout == ""
    _write_series([1, 2]).close()
    app(list(map(str, [*words, PVD])), standalone_mode=False)
    _said(caplog)
    assert [*listed(PVD).values()] == [*Path("a").iterdir()] == [Path("a/a_000000.vtp")]

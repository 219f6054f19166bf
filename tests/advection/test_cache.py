"""numba's cache, shared by ranks that start together, whatever state it is in."""

import errno
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numba
import pytest

from insitu_tune.advection import advect
from insitu_tune.advection.backend import jit
from tests.support.flows import sampled, scattered, share, swirl
from tests.support.jobs import launcher, on_ranks, run, succeeded

# One small function stands for the kernel, which would take long to compile so often.
_PROGRAM = """
import numpy as np
from insitu_tune.advection.kernels.active_queue import _count_inactive
from insitu_tune.advection.records import MOVING
assert _count_inactive(np.zeros(3, MOVING)) == (3, 0)
"""


@pytest.fixture
def start(tmp_path):
    def start(cache=tmp_path, notes=0):
        env = {"INSITU_TUNE_CACHE": str(cache), "NUMBA_CACHE_DIR": "", "NUMBA_DEBUG_CACHE": "1"}
        done = succeeded(run([*launcher(4), sys.executable, "-c", _PROGRAM], env))
        assert done.stderr.count("\n") == done.stderr.count(f"cannot be kept in {cache}") == notes
        return done.stdout.count("data loaded")

    return start


@pytest.mark.slow  # five jobs of four ranks
def test_ranks_that_race_to_fill_it_leave_it_usable_and_damage_heals(start, tmp_path):
    start()
    assert start() == 4
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:100])
    start()
    start()
    assert start() == 4


def test_a_cache_that_cannot_be_written_is_named_and_done_without(start):
    assert start("/proc/insitu-tune", notes=1) == 0


def test_a_full_cache_is_named(tmp_path, monkeypatch):
    def build(cached):
        if cached:
            raise OSError(errno.ENOSPC, "No space left on device")
        return "built"

    monkeypatch.setattr(jit, "_cache_folder", lambda: tmp_path / "numba")
    monkeypatch.setattr(jit, "note_once", (notes := []).append)
    assert jit.through_cache(build, build) == "built"
    assert notes == [f"compiled code cannot be kept in {tmp_path}: No space left on device"]


def test_threads_that_compile_at_once_keep_to_their_own_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_cache_folder", lambda: tmp_path)
    hosts, later = numba.config.CACHE_DIR, []

    def second(_cached):
        return numba.config.CACHE_DIR

    def first(_cached):
        later.append(pool.submit(jit.through_cache, second, second))
        return wait(later, 0.2).done

    with ThreadPoolExecutor() as pool:
        assert not jit.through_cache(first, first)
    assert later[0].result().startswith(str(tmp_path / "second"))
    assert hosts == numba.config.CACHE_DIR


def _advects_twice(comm):
    for _ in range(2):
        advect(share(sampled(swirl).cut((2, 1, 1)), comm), scattered(5), 3, 0.1)


@pytest.mark.slow  # it compiles the kernel anew
def test_a_job_says_once_that_it_compiles_and_only_if_it_does(cpu_cache, tmp_path):
    for name in ("_count_inactive", "_partition"):
        for path in tmp_path.rglob(f"*.{name}-*"):
            path.unlink()
    jobs = [on_ranks(2, _advects_twice, env=cpu_cache) for _ in range(2)]
    assert [(job.compile_notes, job.stderr) for job in jobs] == [(1, ""), (0, "")]

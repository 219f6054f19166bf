"""numba's cache, shared by ranks that start together, whatever state it is in."""

import sys

import pytest

from tests.support.jobs import launcher, run, succeeded

# One small function stands for the kernel, which would take long to compile so often.
_PROGRAM = """
import numpy as np
from insitu_tune.advection.kernels.pages import _count_leavers
from insitu_tune.advection.records import MOVING
assert _count_leavers(np.zeros(3, MOVING)) == (3, 0)
"""


@pytest.fixture
def start(tmp_path):
    def start(cache=tmp_path):
        env = {"INSITU_TUNE_CACHE": str(cache), "NUMBA_CACHE_DIR": "", "NUMBA_DEBUG_CACHE": "1"}
        done = succeeded(run([*launcher(4), sys.executable, "-c", _PROGRAM], env))
        assert done.stderr == ""
        return done.stdout.count("data loaded")

    return start


def test_ranks_that_race_to_fill_it_leave_it_usable_and_damage_heals(start, tmp_path):
    start()
    assert start() == 4
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:100])
    start()
    start()
    assert start() == 4


def test_a_cache_that_cannot_be_written_is_done_without(start):
    assert start("/proc/insitu-tune") == 0

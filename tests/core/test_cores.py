"""A rank's fair share of the cores, on imitated nodes and on this one."""

import os
import random
import threading
from unittest import mock

import pytest
from mpi4py import MPI

from insitu_tune.core import cores, launcher_env
from insitu_tune.core.cores import Allowance, fair_share, share_of
from insitu_tune.core.launcher_env import ranks_on_node
from tests.support.jobs import on_ranks


def _shares(masks, quotas=None, **outside):
    quotas = quotas or [{}] * len(masks)
    node = [Allowance(frozenset(mask), own) for mask, own in zip(masks, quotas, strict=True)]
    return [share_of(rank, node, **outside) for rank in range(len(node))]


def _write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def _clear_variables(patch):
    ours = ("OMP_", "GOMP_", "KMP_", "SLURM_", "FLUX_", *launcher_env._NODE_SIZES)
    for name in [name for name in os.environ if name.startswith(ours)]:
        patch.delenv(name)


def _counted_afresh(comm=MPI.COMM_SELF):
    copy = comm.Dup()
    share = fair_share(copy)
    copy.Free()
    return share


@pytest.fixture
def masks(tmp_path, monkeypatch):
    """The masks by process or thread on a node of 16 CPUs, whose files are under `tmp_path`."""
    _clear_variables(monkeypatch)
    for name in ("_PROC", "_GROUPS", "_CPUS"):
        monkeypatch.setattr(cores, name, tmp_path / name[1:].lower())
    masks = {0: range(16), os.getppid(): range(16)}
    monkeypatch.setattr(os, "sched_getaffinity", lambda thread: set(masks[thread]))
    return masks


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ([range(7), range(7, 14), range(14, 16)], [7, 7, 2]),
        ([range(56)] * 8, [7] * 8),
        ([range(7)] * 2, [3, 3]),
        ([range(2)] * 5, [1] * 5),
        ([range(8), range(8), range(8, 16)], [4, 4, 8]),
        ([range(6), range(2, 8)], [4, 4]),
        ([range(8), range(2)], [6, 2]),
        ([range(4), [0], [1], [2]], [1, 1, 1, 1]),
    ],
)
def test_cores_are_divided_among_the_ranks_that_may_use_them(node, expected):
    assert _shares(node) == expected


def test_no_group_of_ranks_gets_more_than_its_cores():
    chance = random.Random(0)
    for _ in range(300):
        node = [
            chance.sample(range(24), chance.randint(1, 24)) for _ in range(chance.randint(1, 6))
        ]
        threaded = [(m, share) for m, share in zip(node, _shares(node), strict=True) if share > 1]
        group = chance.sample(threaded, chance.randint(0, len(threaded)))
        assert sum(share for _, share in group) <= len({core for m, _ in group for core in m})


def test_a_quota_is_divided_among_the_ranks_of_its_group():
    job, task = {(0, 1): 9.0}, {(0, 2): 2.5}
    assert _shares([range(64)] * 3, [job, job | task, {}]) == [4, 2, 21]
    assert _shares([range(64)], [job], unseen=2, job_cores=64) == [3]
    assert _shares([range(64)], [{(0, 1): 0.5}]) == [1]


@pytest.mark.parametrize("siblings", ["{half},{upper}\n", "{even}-{odd}\n"])
def test_hardware_threads_count_once(masks, tmp_path, siblings):
    assert _counted_afresh() == 16
    for cpu in range(16):
        text = siblings.format(half=cpu % 8, upper=cpu % 8 + 8, even=cpu & ~1, odd=cpu | 1)
        _write(tmp_path / "cpus", {f"cpu{cpu}/topology/thread_siblings_list": text})
    assert _counted_afresh() == 8


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        ("0::/job/task", {"job/cpu.max": "350000 100000\n", "job/task/cpu.max": "max 100000"}, 3),
        ("0::/outside/the/container", {"cpu.max": "100000 50000\n"}, 2),
        ("3:cpu,cpuacct:/a", {"cpu,cpuacct/a/cpu.cfs_quota_us": "500000\n"}, 5),
        ("3:cpu,cpuacct:/a", {"cpu,cpuacct/a/cpu.cfs_quota_us": "-1\n"}, 16),
        ("0::/", {"cpu.max": "1 0"}, 16),
        ("nonsense", {"cpu.max": ""}, 16),
    ],
)
def test_control_groups(masks, tmp_path, line, files, expected):
    _write(tmp_path / "proc", {"self/cgroup": f"4:cpuset:/\n{line}\n"})
    _write(tmp_path / "groups", files | {"cpu,cpuacct/a/cpu.cfs_period_us": "100000\n"})
    assert _counted_afresh() == expected


@pytest.mark.parametrize(
    ("text", "expected"), [("3", 3), (" 4,2", 4), ("99", 16), ("0", 16), ("", 16), ("2x", 16)]
)
def test_omp_num_threads_only_lowers_the_share(masks, monkeypatch, text, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert _counted_afresh() == expected


@pytest.mark.parametrize(
    ("own", "launchers", "expected"),
    [(range(16), range(16), 4), (range(3), range(16), 3), (range(8), range(8), 2)],
)
def test_ranks_outside_the_communicator_keep_theirs(masks, monkeypatch, own, launchers, expected):
    masks |= {0: own, os.getppid(): launchers}
    monkeypatch.setenv("MPI_LOCALNRANKS", "4")
    assert _counted_afresh() == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "6", "SLURM_STEP_TASKS_PER_NODE": "1(x4)"}, 6),
        ({"SLURM_STEP_TASKS_PER_NODE": "8(x2),3", "SLURM_NODEID": "1"}, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "8(x2),3", "SLURM_NODEID": "2"}, 3),
        ({"FLUX_JOB_SIZE": "9", "FLUX_JOB_NNODES": "2"}, 5),
        ({"PALS_LOCAL_SIZE": "many", "SLURM_STEP_TASKS_PER_NODE": "?"}, None),
    ],
)
def test_launchers_tell_the_nodes_count(masks, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert ranks_on_node() == expected


def test_a_rank_that_openmp_pins_has_the_cores_of_all_its_threads(masks, tmp_path, monkeypatch):
    masks |= {0: [8]} | {-thread: [8 + thread] for thread in range(1, 7)}
    _write(tmp_path / "proc/self/task", {str(-thread): "" for thread in range(1, 7)})
    monkeypatch.setenv("OMP_PROC_BIND", "false")
    assert _counted_afresh() == 1
    monkeypatch.setenv("OMP_PROC_BIND", "spread")
    assert _counted_afresh() == 7


def test_a_new_thread_leaves_the_cpu_that_openmp_pinned_its_creator_to(monkeypatch):
    monkeypatch.setenv("OMP_PLACES", "cores")
    every, found = os.sched_getaffinity(0), []

    def pinned():
        os.sched_setaffinity(0, {min(every)})
        cores.unpin_thread()
        found.append(os.sched_getaffinity(0))

    (thread := threading.Thread(target=pinned)).start()
    thread.join()
    assert found[0] >= every


def _share_a_node_of_twelve(comm):
    os.environ.pop("OMP_NUM_THREADS", None)
    mock.patch.multiple(cores, _core=int, _quotas=tuple).start()
    with mock.patch("os.sched_getaffinity", return_value=set(range(12))):
        assert _counted_afresh(comm) == _counted_afresh(comm.Split(comm.rank % 2)) == 4
        with pytest.MonkeyPatch.context() as patch:
            _clear_variables(patch)
            assert _counted_afresh() == 4
    with mock.patch("os.sched_getaffinity", return_value=set(range(8) if comm.rank else [8, 9])):
        assert fair_share(comm) == (4 if comm.rank else 2)
    if comm.rank == 1:
        assert fair_share(comm) == 4  # no longer collective


@pytest.mark.mpi
def test_the_ranks_of_a_job_share_their_node():
    on_ranks(3, _share_a_node_of_twelve)

import resource

import numpy as np
import pytest

from insitu_tune import InputError
from insitu_tune.advection import Domain, Seeds, advect
from insitu_tune.core import memory
from tests.support.flows import along_x, sampled, share
from tests.support.jobs import on_ranks


def _too_much(comm):
    domain = Domain(share(sampled(along_x).cut((2, 1, 1)), comm), comm=comm)
    with pytest.raises(InputError, match=r"000,000 particles would need about 142 TB of memory"):
        Seeds.whole(domain, 10**12)
    seeds = Seeds.local(np.zeros((2_000_000 * comm.rank, 3)))
    if comm.rank == 1:
        with open("/proc/self/statm") as status:
            used = int(status.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 150_000_000, -1))
    with pytest.raises(InputError, match=r"rank 1: 2,000,000 particles would need about 220 MB"):
        advect(domain, seeds, 1, 0.1)
    assert advect(domain, [[1, 1, 1]], 1, 0.1).counters.steps == 1


@pytest.mark.mpi
def test_what_cannot_fit_is_refused_on_every_rank_with_the_estimate():
    on_ranks(2, _too_much)


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/job/step", "job", ("max", "current", "")),
        ("5:memory:/job/step", "memory/job", ("limit_in_bytes", "usage_in_bytes", "total_")),
    ],
)
def test_a_batch_jobs_limit_counts_and_its_cached_files_do_not(
    tmp_path, monkeypatch, line, folder, files
):
    limit, used, prefix = files
    for name, text in {
        "meminfo": "MemAvailable: 900000000 kB\n",
        "self/cgroup": f"3:cpu:/elsewhere\n{line}\n",
        f"{folder}/step/memory.{limit}": "max\n",
        f"{folder}/memory.{limit}": f"{10**10}\n",
        f"{folder}/memory.{used}": f"{9 * 10**9}\n",
        f"{folder}/memory.stat": f"{prefix}inactive_file {2 * 10**9}\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    memory.check_fits(10**9, "this", sharers=3)
    with pytest.raises(InputError, match="about 4 GB of memory on a node, and 3 GB is free"):
        memory.check_fits(10**9, "this", sharers=4)

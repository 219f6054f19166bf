"""How many cores a rank may use.

A CPU is what the system numbers: a hardware thread. A core is named by the lowest of its CPUs.
"""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from insitu_tune.core.collective import Intracomm, or_world
from insitu_tune.core.communicators import attached, private_comms
from insitu_tune.core.launcher_env import ranks_on_node

_PROC, _GROUPS, _CPUS = Path("/proc"), Path("/sys/fs/cgroup"), Path("/sys/devices/system/cpu")
_OPENMP_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


class Allowance(NamedTuple):
    """What the system allows one rank.

    Attributes:
        cores: The cores that the rank may run on.
        quotas: The processor time, in cores, of each of its control groups that has a limit.
    """

    cores: frozenset[int]
    quotas: dict[tuple[int, int], float]


def fair_share(comm: Intracomm) -> int:
    """Return this rank's share of the cores that it may run on. Collective on its first call."""
    return attached(comm, _fair_share)


def share_of(rank: int, node: Sequence[Allowance], unseen: int = 0, job_cores: int = 0) -> int:
    """Return the threads for one of a node's ranks: at least one.

    Args:
        unseen: How many more ranks the node has, whose allowances are not known.
        job_cores: How many cores all of those ranks have together.
    """
    limits = [_dealt([each.cores for each in node])[node[rank].cores]]
    if unseen:
        limits.append(job_cores // (len(node) + unseen))
    for group, quota in node[rank].quotas.items():
        limits.append(int(quota / (sum(group in each.quotas for each in node) + unseen)))
    return max(min(limits), 1)


def unpin_thread() -> None:
    """Let a new thread use all of the rank's CPUs, if OpenMP has pinned its creator to a few."""
    if _is_bound_by_openmp():
        with suppress(AttributeError, OSError):
            os.sched_setaffinity(0, _own_cpus())


def _fair_share(comm: Intracomm) -> int:
    node, own = private_comms(comm).node, Allowance(_cores(_own_cpus()), dict(_quotas()))
    allowances: list[Allowance] = node.allgather(own)
    # If no launcher says, every rank outside `comm` may be on this node.
    on_node = ranks_on_node() or node.size + or_world(None).size - comm.size
    unseen, job_cores = max(on_node - node.size, 0), 0
    if unseen:  # a launcher divides its own cores among the ranks
        job_cores = len(_cores(_cpus_of(os.getppid())).union(*(a.cores for a in allowances)))
    share = share_of(node.rank, allowances, unseen, job_cores)
    asked = re.match(r"\s*([1-9]\d{0,8})\s*(,|$)", os.environ.get("OMP_NUM_THREADS", ""))
    return min(share, int(asked[1])) if asked else share


def _dealt(masks: Sequence[frozenset[int]]) -> dict[frozenset[int], int]:
    """Deal each core to one rank. Return how many a rank with each mask gets.

    The ranks take turns, the narrowest mask first, and take the free core that the fewest others
    could use. Ranks with the same mask get the same number.
    """
    sharers, claims = Counter(masks), Counter(core for mask in masks for core in mask)
    choices = {mask: iter(sorted(mask, key=lambda core: (claims[core], core))) for mask in sharers}
    free, counts = set(claims), dict.fromkeys(sharers, 0)
    turns = sorted(masks, key=len)
    for mask in turns:
        if (core := next((each for each in choices[mask] if each in free), None)) is not None:
            free.remove(core)
            counts[mask] += 1
            turns.append(mask)
    return {mask: count // sharers[mask] for mask, count in counts.items()}


def _own_cpus() -> set[int]:
    """Return the rank's CPUs. If OpenMP pins the host's threads, join all their masks."""
    cpus = _cpus_of(0) or set(range(os.cpu_count() or 1))
    if _is_bound_by_openmp():
        with suppress(OSError):
            cpus.update(*(_cpus_of(int(thread)) for thread in os.listdir(_PROC / "self/task")))
    return cpus


def _is_bound_by_openmp() -> bool:
    values = (os.environ.get(name, "").strip().lower() for name in _OPENMP_BINDING)
    return any(value not in ("", "false", "none", "disabled") for value in values)


def _cpus_of(thread: int) -> set[int]:
    with suppress(AttributeError, OSError):  # only Linux has masks, and a thread may have ended
        return os.sched_getaffinity(thread)
    return set()


def _cores(cpus: Iterable[int]) -> frozenset[int]:
    return frozenset(map(_core, cpus))


def _core(cpu: int) -> int:
    with suppress(OSError, ValueError):
        siblings = (_CPUS / f"cpu{cpu}/topology/thread_siblings_list").read_text()
        return int(re.split("[-,]", siblings)[0])
    return cpu


def _quotas() -> Iterator[tuple[tuple[int, int], float]]:
    """Yield each control group's quota, by its inode: ranks in containers may see other paths."""
    with suppress(OSError, ValueError):
        for line in (_PROC / "self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))
                for level in (group, *group.parents):
                    folder = _GROUPS / controllers / level
                    if (quota := _quota(folder, bool(controllers))) < math.inf:
                        status = folder.stat()
                        yield (status.st_dev, status.st_ino), quota


def _quota(folder: Path, version_1: bool) -> float:
    names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if version_1 else ("cpu.max",)
    with suppress(OSError, ValueError):  # no limit is no file, "max" or -1
        quota, period = (int(word) for n in names for word in (folder / n).read_text().split())
        if quota > 0 and period > 0:
            return quota / period
    return math.inf

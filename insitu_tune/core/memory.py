"""Refuse what cannot fit in memory, before the system kills the job for it."""

import math
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from insitu_tune.core.collective import Intracomm, together, total
from insitu_tune.core.communicators import private_comms
from insitu_tune.core.errors import TooLargeError

_NEGLIGIBLE = 1 << 24  # bytes; asking the system would cost a small call more than its work
_PROC, _GROUPS = Path("/proc"), Path("/sys/fs/cgroup")


def check_fits(needed_bytes: int, what: str, sharers: int = 1) -> None:
    """Raise unless each of `sharers` processes on this node can have `needed_bytes` more."""
    if needed_bytes * sharers < _NEGLIGIBLE:
        return
    for needed, free, where in (
        (needed_bytes * sharers, min(_node_rooms(), default=math.inf), "on a node"),
        (needed_bytes, _process_room(), "in a process"),
    ):
        if needed > free:
            raise TooLargeError(
                f"{what} would need about {_size(needed)} of memory {where}, "
                f"and {_size(max(free, 0))} is free"
            )


def check_all_fit(comm: Intracomm, own_bytes: int, what: str) -> None:
    """Refuse what a node's ranks cannot have together, before any allocates. Collective."""
    private = private_comms(comm)
    node_bytes, sharers = total(private.node, own_bytes), private.node.size
    with together(private.comm):
        check_fits(node_bytes // sharers, what, sharers)


def affordable(wanted_bytes: float, sharers: int) -> float:
    """Return the lesser of `wanted_bytes` and this process's share of half the free memory."""
    if wanted_bytes * sharers < _NEGLIGIBLE:
        return wanted_bytes
    free = min(min(_node_rooms(), default=math.inf) / sharers, _process_room())
    return min(wanted_bytes, max(free / 2, 0))


def _size(count: float) -> str:
    power = min(int(math.log10(max(count, 1)) // 3), 6)
    return f"{count / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB', 'EB')[power]}"


def _node_rooms() -> Iterator[int]:
    """What Linux can give, and what each control group above this process still allows."""
    with suppress(OSError):
        text = (_PROC / "meminfo").read_text()
        if available := _entry(text, "MemAvailable:"):
            yield 1024 * (available + _entry(text, "SwapFree:"))
    with suppress(OSError):
        for line in (_PROC / "self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers in ("", "memory"):
                group = Path(name.lstrip("/"))
                for level in (group, *group.parents):
                    with suppress(OSError, ValueError):  # no limit is no file, or "max"
                        yield _group_room(_GROUPS / controllers / level, bool(controllers))


def _group_room(folder: Path, version_1: bool) -> int:
    limit, used = ("limit_in_bytes", "usage_in_bytes") if version_1 else ("max", "current")
    room = int((folder / f"memory.{limit}").read_text())
    room -= int((folder / f"memory.{used}").read_text())
    details, prefix = (folder / "memory.stat").read_text(), "total_" * version_1
    # Cached files count as used, but give way.
    return room + sum(_entry(details, f"{prefix}{age}_file") for age in ("active", "inactive"))


def _process_room() -> float:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit != resource.RLIM_INFINITY:
        with suppress(OSError):
            return limit - 1024 * _entry((_PROC / "self/status").read_text(), "VmSize:")
    return math.inf


def _entry(text: str, name: str) -> int:
    found = re.search(rf"(?m)^{name}\s+(\d+)", text)
    return int(found[1]) if found else 0

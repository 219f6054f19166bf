"""Where a domain stands in a refined mesh (AMR): its level, and what finer levels cover of it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box
from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.conduit_tree import Tree, fetch, on_host


def blueprint_level(domain: Tree) -> int | None:
    """Return None if the domain does not state its level, and a nest set says it has a parent."""
    if isinstance(state := domain.get("state"), dict):
        for name in ("level", "level_id"):
            if name in state:
                level = np.asarray(on_host(state[name], f"state/{name}")).item()
                return as_count(level, f"state/{name}")
    return None if "nestsets" in domain and any(_windows(domain, "parent")) else 0


def child_windows(domain: Tree) -> tuple[Box, ...]:
    """Return the boxes of cells that finer domains cover."""
    boxes = []
    for window, association in _windows(domain, "child"):
        low = [int(fetch(window, f"origin/{n}", 0)) for n in "ijk"]
        on_points = association == "vertex"
        counts = [max(int(fetch(window, f"dims/{n}", 1)) - on_points, 1) for n in "ijk"]
        if "origin" not in window or "dims" not in window or min(low) < 0:
            raise InputError("a child window of its nest set needs an origin, from 0, and dims")
        boxes.append(Box(tuple(low), tuple(map(sum, zip(low, counts, strict=True)))))
    return tuple(boxes)


def covered_cells(domain: Tree, shape: Sequence[int]) -> NDArray[np.bool_]:
    covered = np.zeros(shape, bool)
    for box in child_windows(domain):
        covered[box.window] = True
    return covered


def _windows(domain: Tree, domain_type: str) -> Iterator[tuple[Tree, Any]]:
    for nestset in domain.get("nestsets", {}).values():
        for window in fetch(nestset, "windows", {}).values():
            if fetch(window, "domain_type", None) == domain_type:
                yield window, nestset.get("association")

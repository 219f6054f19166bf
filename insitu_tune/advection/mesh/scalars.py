"""Scalar fields. Each is kept as a velocity with three equal components, so every mesh has them."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from insitu_tune.advection.mesh.block import Block
from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.advection.mesh.cells.pieces import Piece, has_points
from insitu_tune.core.errors import InputError

SPEED = "speed"  # the size of the velocity, unless the field has a scalar of this name


def checked_names(names: Any) -> tuple[str, ...]:
    """Return the names to sample, each once."""
    if names is None:
        return ()
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) and name for name in listed):
        raise InputError(f"sample must be a list of the names of scalars, not {names!r:.60}")
    return tuple(dict.fromkeys(sorted(listed) if isinstance(names, Set) else listed))


def check_known(names: Iterable[str], known: Iterable[str]) -> None:
    known = sorted({*known, SPEED})
    for name in (name for name in names if name not in known):
        raise InputError(f"there is no scalar {name!r}; the scalars are: {', '.join(known)}")


def scalar_names(blocks: Iterable[Any]) -> set[str]:
    names: set[str] = set()
    for block in blocks:
        if (scalars := getattr(block, "scalars", None)) is not None:
            if not isinstance(scalars, Mapping) or not all(isinstance(n, str) for n in scalars):
                raise InputError("a block's scalars must be a dict from names to arrays")
            names |= scalars.keys()
    return names


def scalar_blocks(blocks: Sequence[AnyBlock], name: str) -> list[AnyBlock]:
    """Return checked blocks with one of their scalars in place of the velocity."""
    return [_with_scalar(b, name) for b in blocks if isinstance(b, Block) or has_points(b)]


def _with_scalar(block: AnyBlock, name: str) -> AnyBlock:
    """Make the scalar the block's velocity. On listed cells, its size says where it lies."""
    if name not in (scalars := block.scalars or {}):
        check_known([name], scalars)
    values, velocity = scalars[name], block.velocity
    values = values if hasattr(values, "shape") else np.asarray(values)
    changes: dict[str, Any] = {"velocity": (values,) * 3, "scalars": None}
    if not isinstance(block, Block):
        if math.prod(values.shape) != Piece.of(block).given_size:
            changes["on"] = "cells" if block.on == "points" else "points"
        return replace(block, **changes)
    shape = np.shape(velocity[0]) if isinstance(velocity, tuple | list) else np.shape(velocity)[:-1]
    if tuple(values.shape) != tuple(shape):
        raise InputError(f"it has the shape {values.shape}, but the velocity's points have {shape}")
    return replace(block, **changes)

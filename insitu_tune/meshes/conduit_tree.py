"""A Conduit node, or what stands for one, as nested dicts. Arrays are not copied."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import byte_at, check_readable, is_readable, not_on_host

Tree = Mapping[str, Any]
_ON_HOST = ("dims", "origin", "spacing")  # Conduit's own mesh functions read these on the CPU
_LEAVES = frozenset({str, int, float, list, tuple, np.ndarray, np.float64, np.int64, np.int32})


def is_node(value: object) -> bool:
    """Catalyst has its own copy of Conduit's class, so there is no one type to test for."""
    return hasattr(value, "number_of_children") and hasattr(value, "child")


def as_tree(value: Any, is_on_host: bool = False) -> Any:
    """Convert a node, or a dict whose keys may be paths. `is_on_host`: no leaf is on a GPU."""
    if is_node(value):
        children = [value.child(n) for n in range(value.number_of_children())]
        if not children:
            return _leaf(value, is_on_host)
        names = value.child_names() or map(str, range(len(children)))  # a list has none
        return {
            name: as_tree(child, name in _ON_HOST or (is_on_host and name != "values"))
            for name, child in zip(names, children, strict=True)
        }
    if not isinstance(value, Mapping):
        return value
    tree: dict[str, Any] = {}
    for path, child in value.items():
        *parents, name = str(path).strip("/").split("/")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        child = as_tree(child)
        merging = isinstance(child, dict) and isinstance(branch.get(name), dict)
        branch[name] = branch[name] | child if merging else child
    return tree


def is_tree(value: dict[Any, Any]) -> bool:
    """Whether `as_tree` would surely return a mere copy. This is far quicker than making one."""
    for name, child in value.items():
        if type(name) is not str or "/" in name:
            return False
        if not (is_tree(child) if type(child) is dict else type(child) in _LEAVES):
            return False
    return True


def _leaf(node: Any, is_on_host: bool) -> Any:
    # Conduit would read a lone number, such as one particle's mass, wherever that lies.
    if (
        not is_on_host
        and hasattr(node, "info")
        and (layout := node.dtype()).number_of_elements() == 1
    ):
        info = node.info()
        for address in info["mem_spaces"].child_names() if info.has_child("mem_spaces") else ():
            if not is_readable(view := byte_at(int(address, 16) + layout.offset())):
                return view
    leaf = node.value()
    if isinstance(leaf, np.ndarray):
        # Conduit flags a strided array as contiguous, and reshape would believe it.
        return np.lib.stride_tricks.as_strided(leaf, leaf.shape, leaf.strides)
    return {} if leaf is None or is_node(leaf) else leaf


def on_host(tree: Any, path: str) -> Any:
    """Return `tree` with every array readable. A GPU array that can copy itself is copied."""
    if isinstance(tree, dict):
        return {name: on_host(child, f"{path}/{name}") for name, child in tree.items()}
    if isinstance(tree, tuple):
        return tuple(on_host(part, path) for part in tree)
    if hasattr(tree, "__cuda_array_interface__"):
        try:
            tree = tree.__array__()
        except Exception as error:
            raise not_on_host(f"{path} is on a GPU") from error
    check_readable(tree, path)
    return tree


def fetch(tree: Any, path: str, default: Any = ...) -> Any:
    """Return what is at `path`, or else `default`. With no default, it must be there."""
    for name in path.split("/"):
        if not isinstance(tree, dict) or name not in tree:
            if default is ...:
                raise InputError(f"the Blueprint mesh lacks {path}")
            return default
        tree = tree[name]
    return tree

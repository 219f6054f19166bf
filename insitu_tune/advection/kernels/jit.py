"""Compile with numba: one variant of each function, through a cache that cannot hurt."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable
from numpy.typing import DTypeLike

from insitu_tune.advection.mesh.rectilinear import Later, Tables
from insitu_tune.core.cache import cache_root, fingerprint
from insitu_tune.core.notices import note_once

Built = TypeVar("Built")
Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing compiled here allocates, so numba need not count references.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def array_of(dtype: DTypeLike, dimensions: int = 1, readonly: bool = False) -> Any:
    """Return numba's type for a C-contiguous array."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=readonly)


TABLES = numba.types.NamedTuple(
    [
        array_of(np.float64, 2),
        array_of(np.int64, 2),
        array_of(np.float64, 2),
        array_of(np.int64, 2),
        array_of(np.int64),
        array_of(np.int32),
        array_of(np.int64, 3),
        numba.int64,
    ],
    Tables,
)
LATER = numba.types.NamedTuple([array_of(np.int64, 3), numba.float64, numba.float64], Later)


def inlined(function: Function) -> Function:
    """Let compiled code call `function`, which is always inlined."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS, **_NO_WRAPPERS)(function))


def called(function: Function) -> Function:
    """Let compiled code call `function`, which is too large or too rare to inline."""
    # Left unsaid, the option would be inherited from an `inlined` caller.
    return cast(Function, register_jitable(forceinline=False, **_OPTIONS, **_NO_WRAPPERS)(function))


class _EntryPoint:
    """A function that Python calls, compiled on first use for exactly one signature."""

    def __init__(self, function: Callable[..., Any], signature: tuple[Any, ...]) -> None:
        self._function, self._signature = function, signature
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self.compile())(*arguments)

    def compile(self, announce: bool = False) -> Callable[..., Any]:
        if self._compiled is None:
            with announced(event, "numba:compile") if announce else nullcontext():
                self._compiled = through_cache(self._build, self._function)
        return self._compiled

    def _build(self, cached: bool) -> Callable[..., Any]:
        options = {"cache": cached, "nogil": True, "no_cfunc_wrapper": True, **_OPTIONS}
        dispatcher = numba.njit(self._signature, **options)(self._function)
        # Its one overload, called directly, is spared numba's matching of types.
        return cast(Callable[..., Any], dispatcher.get_overload(self._signature))


_ENTRY_POINTS: dict[str, list[_EntryPoint]] = defaultdict(list)


def compiled(*argument_types: Any, group: str = "") -> Callable[[Function], Function]:
    """Compile a function for Python to call, with arguments of exactly these types.

    One that only some calls need has a `group`, which `compile_all` must be asked for.
    """
    scalars = {int: numba.int64, float: numba.float64}
    signature = tuple(scalars.get(kind, kind) for kind in argument_types)

    def decorate(function: Function) -> Function:
        _ENTRY_POINTS[group].append(_EntryPoint(function, signature))
        return cast(Function, _ENTRY_POINTS[group][-1])

    return decorate


def compile_all(group: str = "", announce: bool = False) -> None:
    """Compile now what would otherwise be compiled inside a timed cycle.

    With `announce`, say so if any of it is not in the cache.
    """
    import insitu_tune.advection.kernels.cpu  # noqa: F401  (every kernel relies on it)

    for entry_point in _ENTRY_POINTS[group]:
        entry_point.compile(announce)


def through_cache(build: Callable[[bool], Built], function: Callable[..., Any], *gpu: Any) -> Built:
    """Return `build(True)`, which caches `function` in our folder, or else `build(False)`.

    With one signature, and a folder for each version of the source and each kind of processor
    and `gpu`, all processes that race to fill the cache write the same thing.
    """
    theirs = numba.config.CACHE_DIR
    try:
        folder = _cache_folder(*gpu)
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):  # numba would fall back on a folder of its choice
            raise PermissionError(folder)
        numba.config.CACHE_DIR = str(folder)
        return build(True)
    except Exception:  # a read-only, full or damaged cache must not end the job
        with suppress(OSError, RuntimeError):
            for path in _cache_folder(*gpu).glob(f"*/*.{function.__name__}-*.nb[ic]"):
                path.unlink()
        return build(False)
    finally:
        numba.config.CACHE_DIR = theirs


def announced(events: ModuleType, kind: str) -> AbstractContextManager[Any]:
    """Say once that this process compiles, if the compiler whose `events` these are starts."""

    class Announcer(events.Listener):  # type: ignore[name-defined,misc]
        def on_start(self, _event: Any) -> None:
            note_once("compiling the kernel, which is not in the cache; this takes some seconds")

        def on_end(self, _event: Any) -> None:
            pass

    return cast(AbstractContextManager[Any], events.install_listener(kind, Announcer()))


@cache
def _cache_folder(*gpu: Any) -> Path:
    # numba would notice a change to a function's own file, but not to those that it calls.
    sources = Path(__file__).parents[1].rglob("*.py")
    target = [numba.config.CPU_NAME, numba.config.CPU_FEATURES, llvm.get_host_cpu_name()]
    with suppress(RuntimeError):
        target.append(llvm.get_host_cpu_features().flatten())
    version = fingerprint(sources, numba.__version__, sys.version, target, *gpu)
    return Path(numba.config.CACHE_DIR or cache_root(), f"numba-{version}")

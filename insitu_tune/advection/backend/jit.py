"""Compile for the CPU with numba, through a cache whose failure cannot end a job.

Python calls a `compiled` function. Compiled code calls one that is `inlined`, `called` or
`dispatched`. Those three also run as plain Python, which is how numba's CUDA simulator runs them.
"""

import errno
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, singledispatch
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast, get_origin, get_type_hints

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import event
from numba.extending import overload, register_jitable
from numpy.typing import DTypeLike

from insitu_tune.core.errors import describe
from insitu_tune.core.folders import cache_root, fingerprint
from insitu_tune.core.launcher_env import launched
from insitu_tune.core.notices import note_once

if TYPE_CHECKING:
    from functools import _SingleDispatchCallable

Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing compiled here allocates, so numba need not count references.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
INLINE = {"forceinline": True, **_INNER}
_PLAIN_TYPES = {None: numba.none, bool: numba.boolean, int: numba.int64, float: numba.float64}
_cache_setting = threading.RLock()  # numba has one `CACHE_DIR` for all threads


def array_of(dtype: DTypeLike, dimensions: int = 1, readonly: bool = False) -> Any:
    """Return numba's type for a C-contiguous array."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=readonly)


def numba_type(kind: Any) -> Any:
    """Return numba's type for None, `int`, `float`, `Annotated[..., its type]` or a tuple."""
    if get_origin(kind) is Annotated:
        return kind.__metadata__[0]
    if get_origin(kind) is tuple:
        return numba.types.Tuple([*map(numba_type, kind.__args__)])
    if hasattr(kind, "_fields"):
        members = get_type_hints(kind, include_extras=True).values()
        return numba.types.BaseTuple.from_types([*map(numba_type, members)], kind)
    return _PLAIN_TYPES.get(kind, kind)


def inlined(function: Function) -> Function:
    """Let compiled code call `function`, which is always inlined."""
    return cast(Function, register_jitable(**INLINE)(function))


def called(function: Function) -> Function:
    """Let compiled code call `function`, which is too large or too rare to inline."""
    # Left unsaid, the option would be inherited from an `inlined` caller.
    return cast(Function, register_jitable(forceinline=False, **_INNER)(function))


def dispatched(function: Callable[..., Value]) -> "_SingleDispatchCallable[Value]":
    """`functools.singledispatch` for compiled code, on the class of a named tuple.

    numba chooses the implementation as it compiles, and inlines it, so the choice costs nothing.
    """
    generic = singledispatch(function)

    def choose(first: Any, *_: Any) -> Any:
        chosen = generic.dispatch(first.instance_class)
        return None if chosen is function else chosen

    overload(generic, strict=False, jit_options=INLINE)(choose)
    return generic


class EntryPoint:
    """A function that Python calls, compiled on first use for exactly one signature."""

    def __init__(self, function: Callable[..., Any], *argument_types: Any) -> None:
        self._function, self._signature = function, tuple(map(numba_type, argument_types))
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self.compile())(*arguments)

    def compile(self, announce: bool = False) -> Callable[..., Any]:
        """With `announce`, say so if the function is not in the cache."""
        if self._compiled is None:
            with announced(event, "numba:compile") if announce else nullcontext():
                self._compiled = through_cache(self._build, self._function, self._signature)
        return self._compiled

    def _build(self, cached: bool) -> Callable[..., Any]:
        dispatcher = self._dispatcher(self._signature, cached)
        # Calling the one overload directly skips numba's matching of types.
        return cast(Callable[..., Any], dispatcher.get_overload(self._signature))

    def _dispatcher(self, signature: Any, cached: bool) -> Any:
        options = {"cache": cached, "nogil": True, "no_cfunc_wrapper": True, **_OPTIONS}
        return numba.njit(signature, **options)(self._function)


def variants(make: Function) -> Function:
    """Decorate a function from classes to their entry point, so that each is made once."""
    return cast(Function, cache(make))


ALWAYS_NEEDED: list[EntryPoint] = []


def compiled(
    *argument_types: Any, among: list[EntryPoint] = ALWAYS_NEEDED
) -> Callable[[Function], Function]:
    """Make an `EntryPoint` that `compile_all` compiles."""

    def decorate(function: Function) -> Function:
        among.append(EntryPoint(function, *argument_types))
        return cast(Function, among[-1])

    return decorate


def compile_all(announce: bool = False, among: Iterable[EntryPoint] = ALWAYS_NEEDED) -> None:
    """Compile now what a plain call would otherwise compile inside a timed cycle."""
    for entry_point in among:
        entry_point.compile(announce)


def through_cache(
    build: Callable[[bool], Value], function: Callable[..., Any], *variant: Any
) -> Value:
    """Return `build(True)`, which caches `function` in our folder, or else `build(False)`.

    Each variant (a signature, and a kind of GPU) has a folder to itself. So all the processes that
    race to fill the cache write the same thing.
    """
    with _cache_setting:
        hosts, name = numba.config.CACHE_DIR, f"{function.__name__}-{fingerprint((), *variant)}"
        try:
            folder = _cache_folder() / name
            folder.mkdir(parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK):  # numba would fall back on a folder of its choice
                raise PermissionError(errno.EACCES, "it is read-only")
            numba.config.CACHE_DIR = str(folder)
            return build(True)
        except Exception as error:  # a read-only, full or damaged cache must not end the job
            with suppress(OSError, RuntimeError):
                for path in (_cache_folder() / name).glob("*/*.nb[ic]"):
                    path.unlink()
            process = launched()
            if isinstance(error, OSError) and (not process or process.rank == 0):
                where = _cache_folder().parent
                note_once(f"compiled code cannot be kept in {where}: {describe(error)}")
            return build(False)
        finally:
            numba.config.CACHE_DIR = hosts


def announced(events: ModuleType, kind: str) -> AbstractContextManager[Any]:
    """Say once that this process compiles, if the compiler whose `events` these are starts."""

    class Announcer(events.Listener):  # type: ignore[name-defined,misc]
        def on_start(self, _event: Any) -> None:
            note_once("compiling the kernel, which is not in the cache; this takes some seconds")

        def on_end(self, _event: Any) -> None:
            pass

    return cast(AbstractContextManager[Any], events.install_listener(kind, Announcer()))


@cache
def _cache_folder() -> Path:
    """The folder for this source and this processor.

    Compiled code outside `advection` may call only what is in its own file, or in `advection`.
    """
    # numba would notice a change to a function's own file, but not to those that it calls.
    sources = Path(__file__).parents[1].rglob("*.py")
    target = [numba.config.CPU_NAME, numba.config.CPU_FEATURES, llvm.get_host_cpu_name()]
    with suppress(RuntimeError):
        target.append(llvm.get_host_cpu_features().flatten())
    version = fingerprint(sources, numba.__version__, sys.implementation.cache_tag, target)
    return Path(numba.config.CACHE_DIR or cache_root(), f"numba-{version}")

"""What the C library's hook calls on every rank; adaptors/c/hook.c is the other side."""

import ctypes
import os
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from insitu_tune.core.c_reply import check_version, packed
from insitu_tune.core.collective import Intracomm, on_root, together
from insitu_tune.core.errors import InputError, InsituTuneError
from insitu_tune.core.host_memory import array_at
from insitu_tune.files.output.parts import AnyResult
from insitu_tune.hooks.c_result import CResult
from insitu_tune.hooks.hook import AdvectionHook
from insitu_tune.hooks.hosted import fortran_comm
from insitu_tune.hooks.options import parse_toml
from insitu_tune.meshes.c_blocks import CMesh

_VERSION = 1


def _replying(method: Callable[..., str | None]) -> Callable[..., bytes]:
    """Make a method return a packed reply: its error or its text, and the hook's state."""

    @wraps(method)
    def reply(self: "Hook", *arguments: Any) -> bytes:
        try:
            text = method(self, *arguments)
        except Exception as error:
            return packed(error=error)
        return packed(self.state(), text=text or "")

    return reply


class Hook:
    """The Python side of an `insitu_tune_hook`.

    The constructor is not collective. C calls `open` once it has succeeded on every rank.

    Args:
        mpi_init: The address of `PMPI_Init` in the program's MPI.
    """

    def __init__(self, version: int, mpi_init: int) -> None:
        check_version(version, _VERSION)
        _import_mpi(mpi_init)
        self._comm: Intracomm | None = None
        self._hook: AdvectionHook
        self._result: AnyResult | None = None
        self._in_c: CResult | None = None

    def state(self) -> tuple[int, int]:
        next_due = min(self._hook.next_due or 0, 2**63 - 1) if self._comm else 0
        return next_due, 0 if self._in_c is None else ctypes.addressof(self._in_c)

    @_replying
    def open(self, handle: int, config: bytes | None, options: bytes | None) -> None:
        self._comm = comm = fortran_comm(handle).Dup()

        def given() -> dict[str, Any]:
            if not config and options is None:
                raise InputError("the path of the hook's TOML file is null or empty")
            return parse_toml((options or b"").decode(), "the options")

        path = os.fsdecode(config) if config else None
        self._hook = AdvectionHook(path, comm=comm, **on_root(comm, given) | {"set_seeds": True})

    @_replying
    def set_seeds(self, positions: int, ids: int, count: int) -> None:
        assert self._comm is not None
        with together(self._comm):
            if count < 0:
                in_fortran = "in Fortran, positions(3, n) and ids(n)"
                raise InputError(f"the seeds need a count of 0 or more; {in_fortran}")
            points = array_at(positions, (count, 3), np.float64, "the seeds' positions")
            numbers = array_at(ids, (count,), np.int64, "the seeds' ids") if ids else None
        self._hook.set_seeds(points, numbers)

    @_replying
    def set_steps(self, steps: int, step_size: float) -> None:
        self._hook.set_steps(steps, step_size)

    @_replying
    def execute(self, blocks: int, count: int, cycle: int, time: float, passed: int) -> None:
        """Call the hook. `passed` is the last cycle that C did not pass to Python, or -1."""
        self._result = self._in_c = None
        if passed >= 0:
            self._hook(None, passed)
        self._result = self._hook(CMesh(blocks, count), cycle, time)
        self._in_c = None if self._result is None else CResult.local(self._result)

    @_replying
    def checkpoint(self) -> None:
        self._hook.checkpoint()

    @_replying
    def gather(self) -> None:
        assert self._result is not None
        self._in_c = CResult.gathered(self._result)

    @_replying
    def summary(self) -> str:
        return str(self._hook.tuner.summary() or "")

    @_replying
    def close(self) -> None:
        self._result = self._in_c = None
        self._hook.close()

    @_replying
    def free(self) -> None:
        comm, self._comm = self._comm, None
        if comm is not None:
            comm.Free()


def _import_mpi(mpi_init: int) -> None:
    """Import `mpi4py.MPI`, unless it is linked with another MPI than the program's.

    The import itself would crash then, so the module is first opened as a plain library.
    """
    spec = find_spec("mpi4py.MPI")
    if spec is None or spec.origin is None:
        raise InsituTuneError("mpi4py has no module for the program's MPI; build it from source")
    advice = "build it with the program's mpicc, and unset MPI4PY_MPIABI"
    refusal = f"mpi4py is linked with another MPI than the program; {advice} ({spec.origin})"
    try:
        theirs = ctypes.cast(ctypes.CDLL(spec.origin).PMPI_Init, ctypes.c_void_p).value
    except OSError as error:
        raise InsituTuneError(f"{refusal}: {error}") from error
    if theirs != mpi_init:
        raise InsituTuneError(refusal)
    import_module("mpi4py.MPI")

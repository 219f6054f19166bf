"""VTK's readers of meshes crash, loop or take all memory on damaged files. Run them in a child.

The child is a fork, so it starts in milliseconds and needs no imports. It never calls MPI. Whatever
it reads and does not return is freed when it ends.
"""

import faulthandler
import os
import pickle
import re
import resource
import select
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar, cast

from insitu_tune.core.errors import InputError, InsituTuneError, describe
from insitu_tune.files.guards.vtk import complaints_raised, use_one_thread
from insitu_tune.files.messages import DAMAGED, parsing

_Value = TypeVar("_Value")

# What a reader may use: so much at once, and so much more for each byte that it has read.
_SECONDS, _SECONDS_PER_BYTE = 20.0, 2e-6
_MEMORY, _MEMORY_PER_BYTE = 2e9, 1000
_POLL_SECONDS = 0.1


def in_child(action: Callable[[], _Value], more_seconds: float = 0) -> _Value:
    """Return the result of `action`, which is pickled. Any failure raises `InsituTuneError`."""
    ours, theirs = os.pipe()
    with open(ours, "rb") as answers:
        with open(theirs, "wb") as pipe:
            with warnings.catch_warnings(action="ignore"):  # of threads, which the child never uses
                child = os.fork()
            if not child:
                answers.close()
                _answer(action, pipe)
        answer = None
        try:
            _watch(child, answers, _SECONDS + more_seconds)
            with suppress(EOFError, pickle.UnpicklingError):
                answer = pickle.load(answers)
        finally:
            ending = _end(child)
    if answer is None and ending == -signal.SIGKILL:
        raise InputError("its reader was killed, most likely for want of memory")
    if answer is None:
        raise InputError(f"{DAMAGED}, or of a kind that VTK cannot read: its reader crashed")
    if isinstance(answer, BaseException):
        raise answer
    return cast(_Value, answer[0])


def _answer(action: Callable[[], Any], pipe: IO[bytes]) -> NoReturn:
    try:
        _detach()
        answer: Any
        try:
            with parsing("the reader"), complaints_raised(harmless_pass=True):
                answer = (action(),)
        except Exception as error:
            answer = error if isinstance(error, InsituTuneError) else InputError(describe(error))
        pickle.dump(answer, pipe, pickle.HIGHEST_PROTOCOL)
        pipe.flush()
    finally:
        os._exit(0)


def _detach() -> None:
    """Leave no trace of a crash: no message, no core file, and no call of MPI's handlers."""
    faulthandler.disable()
    for name in ("SEGV", "BUS", "ABRT", "FPE", "ILL", "TERM", "INT"):
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    for stream in (1, 2):
        os.dup2(sys.stderr.fileno(), stream)
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    use_one_thread()


def _watch(child: int, answers: IO[bytes], allowed: float) -> None:
    """Wait until the child answers or ends. Its time is processor time: a slow disk is no fault."""
    waiting, (_, inherited, _) = select.poll(), _usage(os.getpid())
    waiting.register(answers, select.POLLIN)
    while not waiting.poll(1000 * _POLL_SECONDS):
        seconds, memory, read = _usage(child)
        if seconds > allowed + _SECONDS_PER_BYTE * read:
            raise InputError(f"{DAMAGED}: VTK's reader does not come to an end")
        if memory - inherited > _MEMORY + _MEMORY_PER_BYTE * read:
            raise InputError(f"{DAMAGED}: VTK's reader takes far more memory than it can hold")


def _usage(process: int) -> tuple[float, int, int]:
    """Return a process's seconds, its private memory and the bytes it has read, if Linux tells."""
    with suppress(OSError):
        status = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
        _, resident, shared, *_ = map(int, Path(f"/proc/{process}/statm").read_text().split())
        if read := re.search(r"rchar: (\d+)", Path(f"/proc/{process}/io").read_text()):
            seconds = (int(status[11]) + int(status[12])) / os.sysconf("SC_CLK_TCK")
            return seconds, (resident - shared) * resource.getpagesize(), int(read[1])
    return 0.0, 0, 0


def _end(child: int) -> int:
    """Return the child's exit code. One that has already died keeps its own."""
    with suppress(ChildProcessError, ProcessLookupError):  # a host may collect all children
        os.kill(child, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return 0

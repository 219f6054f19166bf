"""VTK's readers raise nothing on a damaged file: they print an error, and return what they have."""

from collections.abc import Iterator
from contextlib import contextmanager

from insitu_tune.core.errors import InputError
from insitu_tune.core.extras import needs_extra
from insitu_tune.files.guards import DAMAGED

with needs_extra("files", "reading a VTK file"):
    from vtkmodules import vtkCommonCore


@contextmanager
def complaints_raised() -> Iterator[None]:
    """Collect what VTK would print in the block, and raise it afterwards."""
    window, logger = vtkCommonCore.vtkOutputWindow, vtkCommonCore.vtkLogger
    usual, verbosity = window.GetInstance(), logger.GetCurrentVerbosityCutoff()
    collector = vtkCommonCore.vtkStringOutputWindow()
    window.SetInstance(collector)
    logger.SetStderrVerbosity(logger.VERBOSITY_OFF)
    try:
        yield
    finally:
        window.SetInstance(usual)
        logger.SetStderrVerbosity(verbosity)
    text = collector.GetOutput()  # bytes, if it quotes something that is not UTF-8
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    if said := [line for line in text.splitlines() if line.strip()]:
        detail = said[min(1, len(said) - 1)].split("): ")[-1]
        raise InputError(f"{DAMAGED} (VTK says: {detail})")

"""The package's errors. Each message is one line, written for the user."""


class InsituTuneError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(InsituTuneError, ValueError):
    """An argument, a mesh or a file cannot be used."""


class CorpusError(InputError):
    """A corpus cannot be read, extended or trained on."""


class TooLargeError(InputError):
    """A request cannot fit in memory. The message has the estimate."""


class ModelError(InsituTuneError):
    """A model cannot be loaded, scored or exported."""


class LogError(InsituTuneError):
    """The cycle log cannot be read or written."""


class MissingExtraError(InsituTuneError, ImportError):
    """An optional dependency is absent. The message says what to install."""


class AdvectionError(InsituTuneError):
    """A rank failed in mid-advection."""


class OutOfMemoryError(AdvectionError):
    """A rank could not allocate memory."""


class TimeLimitError(AdvectionError):
    """An advection ran past the time limit that its caller set."""


class ProgramError(InsituTuneError):
    """The user's own program failed while it was being timed."""


def describe(error: BaseException) -> str:
    """Put any exception on one line."""
    text = " ".join(str(error).splitlines())
    if isinstance(error, InsituTuneError):
        return text
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"{type(error).__name__}: {text}" if text else type(error).__name__

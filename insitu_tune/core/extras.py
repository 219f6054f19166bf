"""Turn a missing optional dependency into one line that says what to install."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from insitu_tune.core.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports that `purpose` needs from the extra called `extra`."""
    try:
        yield
    except MissingExtraError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs insitu-tune[{extra}] ({error}); "
            f"run: pip install {shlex.join(_requirements(extra))}"
        ) from error


def _requirements(extra: str) -> list[str]:
    """List an extra's packages. Our own name is never one: on an index it may be another's."""
    from importlib import metadata  # slow to import

    try:
        lines = metadata.requires("insitu-tune") or []
    except metadata.PackageNotFoundError:  # a checkout on the module path
        return [f"{Path(__file__).parents[2]}[{extra}]"]
    # A condition on the platform stays, for pip to evaluate.
    clause = re.compile(f'(;| and) extra == "{extra}"$')
    edited = (clause.subn("", line.replace("'", '"')) for line in lines)
    return [requirement for requirement, is_of_extra in edited if is_of_extra]

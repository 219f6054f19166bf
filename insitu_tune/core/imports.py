"""Imports that are put off until they are needed, and those that need an optional extra."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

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


def lazy_imports(
    package: dict[str, Any], modules: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`, given its globals and each name's module."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        module = import_module(modules[name], package["__name__"])
        if name not in package:  # a subpackage has put itself there
            package[name] = getattr(module, name)
        return package[name]

    return find, lambda: sorted({*package, *modules})

"""Let a package export names whose modules are loaded only when they are first used."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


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

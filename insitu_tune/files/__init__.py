"""Fields and seeds in, results out. Each name loads its libraries when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from insitu_tune.files.loading import load_field
    from insitu_tune.files.pictures import draw_result
    from insitu_tune.files.results import Series, write_result
    from insitu_tune.files.seed_file import read_seeds

__all__ = ["Series", "draw_result", "load_field", "read_seeds", "write_result"]

_MODULES = {
    "Series": "results",
    "draw_result": "pictures",
    "load_field": "loading",
    "read_seeds": "seed_file",
    "write_result": "results",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

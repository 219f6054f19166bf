"""Fields and seeds in, results out. Each name loads its libraries when it is first used."""

from typing import TYPE_CHECKING

from insitu_tune.core.imports import lazy_imports

if TYPE_CHECKING:
    from insitu_tune.files.loading import load_field
    from insitu_tune.files.output.pictures import draw_result
    from insitu_tune.files.output.results import write_result
    from insitu_tune.files.output.series import Series
    from insitu_tune.files.seeds.reading import read_seeds
else:
    __getattr__, __dir__ = lazy_imports(
        globals(),
        {"load_field": ".loading", "read_seeds": ".seeds.reading", "Series": ".output.series"}
        | {"draw_result": ".output.pictures", "write_result": ".output.results"},
    )

__all__ = ["Series", "draw_result", "load_field", "read_seeds", "write_result"]

"""Turn a missing optional dependency into one line that names its extra."""

from collections.abc import Iterator
from contextlib import contextmanager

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
            f"in the checkout, run: pip install '.[{extra}]'"
        ) from error

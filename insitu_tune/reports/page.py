"""One self-contained HTML file. Every text in it is escaped."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import Any, NamedTuple

from insitu_tune.core.imports import needs_extra
from insitu_tune.reports.diagnosis import Finding
from insitu_tune.reports.tables import Table

with needs_extra("report", "a report"):
    import jinja2
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#A0A0A0"
_WIDE, _NARROW = 9.0, 4.2  # inches
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}


class Picture(NamedTuple):
    """A figure. Without a narrow version, it scrolls sideways on a phone."""

    caption: str
    png_base64: str
    narrow_png_base64: str = ""


class Section(NamedTuple):
    title: str
    parts: Sequence[str | Table | Picture | list[Finding]]


@contextmanager
def drawing(
    parts: list[Any],
    caption: str,
    rows: int = 1,
    columns: int = 1,
    height: float = 3.2,
    fit: Callable[[list[Any], bool], object] | None = None,
    **sharing: Any,
) -> Iterator[list[Any]]:
    """Yield a figure's axes, row by row; then add the figure to `parts`.

    With `fit` there is a narrow version too. `fit` is called before each version is saved, with
    the axes and whether it is the narrow one.
    """
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script
        figure = Figure(figsize=(_WIDE, height), layout="constrained")
        panels = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
        yield panels
        versions = []
        for width in (_WIDE, _NARROW) if fit else (_WIDE,):
            figure.set_figwidth(width)
            if fit:
                fit(panels, width == _NARROW)
            image = io.BytesIO()
            figure.savefig(image, format="png", dpi=160, metadata={"Software": None})
            versions.append(base64.b64encode(image.getvalue()).decode())
    parts.append(Picture(caption, *versions))


def log_scale(axes: Any, which: str) -> None:
    """Make axes "x", "y" or "xy" logarithmic, with labels that need no math parser."""
    for name in which:
        getattr(axes, f"set_{name}scale")("log")
        axis, (low, high) = getattr(axes, f"{name}axis"), getattr(axes, f"get_{name}lim")()
        subs = (1,) if high > 200 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 5, 7)
        axis.set_major_locator(LogLocator(subs=subs))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axis.set_minor_formatter(NullFormatter())


def short(name: str) -> str:
    """Fit a user's name into a figure."""
    name = " ".join(name.split()).lstrip("_")  # a legend passes over a label that starts so
    return name if len(name) <= 32 else f"{name[:15]}…{name[-16:]}"


def render(title: str, sections: Sequence[Section]) -> str:
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source).render(title=title, sections=sections)

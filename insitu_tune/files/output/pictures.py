"""`draw_result`: a quick look at a result, as a PNG. Also the checks of its arguments."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from insitu_tune.advection import (
    Crossings,
    Domain,
    FtleGrid,
    Particles,
    Paths,
    PoincareSection,
    sample_at,
)
from insitu_tune.advection.mesh.axes import Axis
from insitu_tune.core.atomic import check_writable, replacing
from insitu_tune.core.collective import differ, extremes, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.messages import listing
from insitu_tune.files.output import drawing
from insitu_tune.files.output.canvas import Canvas
from insitu_tune.files.output.parts import AnyResult, Part, advection_of, gathered, sample_names
from insitu_tune.files.output.views import AXIS_NAMES, Space
from insitu_tune.files.output.wrapping import PeriodicBox

with needs_extra("report", "a plot"):
    import matplotlib.style

_MOST_PATHS = 500
_UNIT_BOX = [Axis(np.array([0.0, 1.0]))] * 3  # for a `Result` that was made without a domain
_STYLE: Any = ["default", {"text.parse_math": False}]  # a $ in a user's name is a $
# What colours each kind of picture, other than a sample.
_OWN_COLOURS = {Particles: ["status"], Paths: ["speed"], Crossings: ["line"], FtleGrid: ["FTLE"]}


def draw_result(
    path: str | os.PathLike[str],
    result: AnyResult,
    *,
    colour_by: str | None = None,
    axis_names: Sequence[str] | None = None,
    domain: Domain | None = None,
    outlines: Iterable[ArrayLike] | None = None,
    wrap: bool = False,
) -> None:
    """Draw the FTLE or the crossings, or some of the paths, or else of the end points. Collective.

    Every rank gives a `domain`, or none does. Of the other arguments only rank 0's are used.

    Args:
        colour_by: A sample, or "status" for end points, "speed" for paths, and "line" or "q" for
            a section. Default: the first sample, or else the first of those.
        axis_names: Three labels. Default: those of the result's coordinates.
        domain: The field. The background is grey where it has no values.
        outlines: Lines to draw too, each `(n, 3)` in the domain's coordinates.
        wrap: Move positions on periodic axes into the domain's box. A section always is.
    """
    comm, canvas, probes = result.channel, None, np.empty((0, 3))
    if differ(*extremes(comm, domain is not None)):
        raise InputError("give draw_result a domain on every rank, or on none")
    data = gathered(result, _MOST_PATHS)
    with matplotlib.style.context(_STYLE):
        with together(comm):
            if domain is not None and not (isinstance(domain, Domain) and domain.channel == comm):
                raise InputError("domain must be a Domain on the same ranks as the result")
            if data is not None:
                check_picture_path(Path(path))
                moved = advection_of(result)
                names = checked_axis_names(axis_names, moved.coordinates)
                space = Space(moved.coordinates, (domain or moved).axes or _UNIT_BOX, names)
                canvas = Canvas(space, _checked_outlines(outlines), domain is not None)
                _draw(canvas, result, data, colour_by, wrap)
                probes = probes if domain is None else canvas.probes()
        speed = None if domain is None else sample_at(domain, probes, ["speed"])["speed"]
        with together(comm):
            if canvas:
                if speed is not None:
                    canvas.paint_grey(np.isfinite(speed))
                with replacing(Path(path)) as scratch:
                    canvas.save(scratch)


def _draw(canvas: Canvas, result: AnyResult, data: Part, colour_by: str | None, wrap: bool) -> None:
    coordinates = canvas.space.coordinates
    colour_by = chosen_colours(colour_by, type(data), sample_names(result), coordinates)
    box = PeriodicBox.of(result, wrap or isinstance(data, Crossings))
    if isinstance(data, FtleGrid):
        drawing.draw_grid(canvas, data)
    elif isinstance(data, Paths):
        drawing.draw_paths(canvas, data, colour_by, box, advection_of(result).frozen)
    elif isinstance(data, Particles):
        drawing.draw_particles(canvas, data, colour_by, box)
    elif isinstance(result, PoincareSection):
        drawing.draw_section(canvas, data, colour_by, box, result.section)


def check_picture_path(path: Path) -> None:
    """Refuse, before the work is done, a path that `draw_result` would refuse."""
    if path.suffix.lower() != ".png":
        raise InputError(f"cannot write {path}: a plot's name must end in .png")
    check_writable(path)


def chosen_colours(
    colour_by: str | None, kind: type[Part], samples: Sequence[str], coordinates: str | None
) -> str:
    """Return the name of what colours the picture. `coordinates` are None while unknown."""
    has_q = kind is Crossings and coordinates in (None, "cylindrical")
    choices = [*(() if kind is FtleGrid else samples), *_OWN_COLOURS[kind], *["q"] * has_q]
    if colour_by is None:
        return choices[0]
    if colour_by not in choices:
        known = listing([repr(name) for name in dict.fromkeys(choices)], " or ")
        raise InputError(
            f"this plot cannot be coloured by {colour_by!r}, only by {known}; "
            "a scalar must be sampled first"
        )
    return colour_by


def checked_axis_names(names: Sequence[str] | None, coordinates: str | None) -> Sequence[str]:
    if names is None:
        return AXIS_NAMES[coordinates or "cartesian"]
    labels = list(names) if np.iterable(names) and not isinstance(names, str) else []
    if len(labels) != 3 or not all(isinstance(label, str) for label in labels):
        raise InputError(f"axis_names must be three labels, not {names!r}")
    return labels


def _checked_outlines(outlines: Iterable[ArrayLike] | None) -> list[NDArray[np.float64]]:
    problem = "outlines must be a list of lines, each an (n, 3) array of positions"
    try:
        lines = [np.array(line, np.float64) for line in (() if outlines is None else outlines)]
    except (TypeError, ValueError) as error:
        raise InputError(problem) from error
    if shapes := [line.shape for line in lines if line.shape[1:] != (3,)]:
        raise InputError(f"{problem}; one has the shape {shapes[0]}")
    return lines

"""Draw each kind of result on a canvas: end points, paths, crossings and FTLE."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Crossings, FtleGrid, Particles, Paths, Plane
from insitu_tune.core.imports import needs_extra
from insitu_tune.core.runs import runs
from insitu_tune.files.output.canvas import GREY, NO_SAMPLE, Canvas, Panel, finite, is_finite
from insitu_tune.files.output.wrapping import PeriodicBox

with needs_extra("report", "a plot"):
    import matplotlib
    from matplotlib.collections import LineCollection
    from mpl_toolkits.mplot3d.art3d import Line3DCollection

_Floats = NDArray[np.float64]

_MOST_SEGMENTS, _MOST_PARTICLES = 100_000, 50_000
_TOWARDS_EYE = (0.433, -0.75, 0.5)  # in matplotlib's usual view
_WIDEST_ARC = 0.15  # radians that one straight line may stand for
_LINE_COLOURS = [f"C{n}" for n in range(10) if n != 7]  # C7 is grey
_SHADES = 128
_NO_EXPONENT = "lightsteelblue"


def draw_particles(canvas: Canvas, particles: Particles, colour_by: str, box: PeriodicBox) -> None:
    rows = np.arange(0, len(particles), len(particles) // _MOST_PARTICLES + 1)
    sample = box.wrapped(particles.take(rows))
    positions = finite(sample.positions)
    canvas.frame(canvas.space.views_of(positions), positions, box.wraps)
    canvas.title(f"{len(sample):,} end points")
    sample = sample.take(is_finite(sample.positions))
    groups: list[tuple[Particles, dict[str, Any]]] = []
    if colour_by in sample.samples:
        mapping = canvas.colour_bar(values := sample.samples[colour_by], colour_by)
        groups.append((sample, {"color": mapping.to_rgba(np.ma.masked_invalid(values))}))
    else:
        for code in np.unique(sample.status_codes):
            alike = sample.take(sample.status_codes == code)
            groups.append((alike, {"color": f"C{code}", "label": alike.status[0]}))
    for panel in canvas.panels:
        for group, style in groups:
            places = panel.view.project(group.positions).T
            panel.axes.scatter(*places, s=3, linewidths=0, clip_on=False, **style)
    if groups and colour_by not in sample.samples:
        canvas.panels[-1].axes.legend(loc="upper left", bbox_to_anchor=(1.05, 1), markerscale=4)


def draw_paths(
    canvas: Canvas, paths: Paths, colour_by: str, box: PeriodicBox, frozen: bool
) -> None:
    owner = np.repeat(np.arange(len(paths)), paths.sizes)
    kept = np.arange(len(owner)) % (len(owner) // _MOST_SEGMENTS + 1) == 0
    kept[paths.offsets[:-1]] = kept[paths.offsets[1:] - 1] = True
    rows = np.flatnonzero(kept & is_finite(paths.positions))
    pairs = np.stack([rows[:-1], rows[1:]], axis=1)[np.diff(owner[rows]) == 0]
    segments = paths.positions[pairs]
    if colour_by in paths.samples:
        values = paths.samples[colour_by][pairs]
        values = np.where(np.isnan(values), values[:, ::-1], values).mean(axis=1)
    else:
        values = canvas.space.lengths(segments) / np.abs(np.diff(paths.times[pairs])[:, 0])
    pieces, sources = box.cut_at_faces(segments)
    positions = finite(box.wrapped(paths).positions)
    # Between its points a line may reach a face, or bulge as an arc.
    drawn = _arcs(pieces)[0] if canvas.space.coordinates == "cylindrical" else pieces
    positions = np.concatenate([positions, drawn.reshape(-1, 3)])
    canvas.frame(canvas.space.views_of(positions), positions, box.wraps)
    canvas.title(f"{len(paths):,} {'streamlines' if frozen else 'pathlines'}")
    if len(pieces):
        mapping = canvas.colour_bar(values, colour_by)
        for panel in canvas.panels:
            _add_lines(panel, pieces, mapping.to_rgba(np.ma.masked_invalid(values[sources])))


def _add_lines(panel: Panel, segments: _Floats, colours: NDArray[Any]) -> None:
    kind, order = LineCollection, np.arange(len(segments))
    if panel.view.is_polar:
        segments, order = _arcs(segments)
    elif len(panel.view.labels) == 3:  # matplotlib paints them in order, so the far ones go first
        kind, order = Line3DCollection, np.argsort(segments[:, 0] @ _TOWARDS_EYE)
        segments = segments[order]
    places: Any = panel.view.project(segments)
    panel.axes.add_collection(kind(places, colors=colours[order], linewidths=0.7, capstyle="round"))


def _arcs(segments: _Floats) -> tuple[_Floats, NDArray[np.intp]]:
    """Split segments that turn far in φ, or they would cut across the disc.

    Return an even sample of the pieces if there are too many, and the segment that each is from.
    """
    steps = segments[:, 1] - segments[:, 0]
    counts = np.ceil(np.abs(steps[:, 1]) / _WIDEST_ARC).clip(1, _MOST_SEGMENTS).astype(np.int64)
    chosen = np.arange(0, len(counts), counts.sum() // _MOST_SEGMENTS + 1)
    sources = np.repeat(chosen, counts[chosen])
    numbers = runs(np.zeros_like(chosen), counts[chosen])
    shares = (numbers[:, None] + (0, 1)) / counts[sources, None]
    return segments[sources, :1] + shares[..., None] * steps[sources, None], sources


def draw_section(
    canvas: Canvas, crossings: Crossings, colour_by: str, box: PeriodicBox, plane: Plane
) -> None:
    """Draw every crossing. A `plot` for each colour is far quicker than one `scatter`."""
    positions, space = box.wrapped(crossings).positions, canvas.space
    point, normal = np.array(plane.point, float), np.array(plane.normal, float)
    view = space.view_of_plane(point, normal)
    canvas.frame([view], positions, box.wraps)
    lines, groups = np.unique(crossings.ids, return_inverse=True)
    normal /= normal[np.abs(normal).argmax()]
    where = f"{space.name_of(normal)} = {normal @ point + 0.0:.4g}"
    by = f"{len(lines):,} line{'s' * (len(lines) != 1)}"
    canvas.title(f"{len(positions):,} crossings of {where}, by {by}")
    values = crossings.samples.get(colour_by, crossings.q if colour_by == "q" else None)
    colours: list[Any] = _LINE_COLOURS
    if values is None:
        groups %= len(colours)
    else:
        mapping = canvas.colour_bar(values, colour_by)
        shades = np.clip(np.asarray(mapping.norm(values)) * _SHADES, 0, _SHADES - 1)
        groups = np.where(np.isfinite(values), shades, _SHADES).astype(np.int64)
        colours = [*mapping.cmap((np.arange(_SHADES) + 0.5) / _SHADES), NO_SAMPLE]
    canvas.dpi = 200
    size = min(150 / np.sqrt(len(positions) + 1), 3)  # points; they cover about as much in all
    dot = {"marker": "o" if size > 0.6 else ",", "markersize": size, "markeredgewidth": 0}
    places = view.project(positions)
    for group in np.unique(groups):
        canvas.panels[0].axes.plot(*places[groups == group].T, ls="", color=colours[group], **dot)


def draw_grid(canvas: Canvas, grid: FtleGrid) -> None:
    """A 3-D grid is shown by its three middle planes."""
    values, shape = np.ma.masked_invalid(grid.exponent), np.array(grid.exponent.shape)
    origin, spacing, space = np.array(grid.origin), np.array(grid.spacing), canvas.space
    middle = origin + spacing * (shape // 2)
    # A pixel reaches half a spacing past the first and the last point.
    extent = np.stack([origin - spacing / 2, origin + spacing * (shape - 0.5)], axis=1)
    normals = [int(np.flatnonzero(shape == 1)[-1])] if 1 in shape else [2, 1, 0]
    views = [space.view_along(normal, middle, unroll=True) for normal in normals]
    low, high = np.percentile(values.compressed(), (1, 99.9)) if values.count() else (0, 1)
    unknown = _NO_EXPONENT if canvas.shows_field else GREY
    for axes, view, normal in zip(canvas.add_axes(views), views, normals, strict=True):
        plane, limits = values.take(shape[normal] // 2, normal).T, np.delete(extent, normal, 0)
        frame = {"origin": "lower", "extent": limits.ravel().tolist()}
        image = axes.imshow(plane, matplotlib.colormaps["magma"], vmin=low, vmax=high, **frame)
        scales, (width, height) = space.scales(view, limits.mean(axis=1)), np.ptp(limits, axis=1)
        aspect = 0 if scales is None else scales[1] / scales[0]
        axes.set_aspect(aspect if 0.1 < abs(aspect * height / width) < 10 else "auto")
        if np.ma.is_masked(plane):
            axes.set_facecolor(unknown)
            canvas.explain(unknown, "no FTLE: particles from here did not last the whole time")
        if len(normals) > 1 or middle[normal]:
            axes.set_title(f"{space.names[normal]} = {middle[normal]:.4g}", loc="right", fontsize=9)
        points = limits + np.delete(spacing, normal)[:, None] * (0.5, -0.5)
        limits = canvas.within_box(view, limits, points, is_wrapped=False)
        canvas.add_panel(Panel(axes, view, limits), middle[None])
    canvas.figure.colorbar(image, ax=[panel.axes for panel in canvas.panels], label="FTLE")
    canvas.title(grid.description, loc="left")

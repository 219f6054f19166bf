"""A quick look at a result, as a PNG."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Ftle, FtleGrid, Particles, Paths, Result
from insitu_tune.advection.mesh.axes import AXES
from insitu_tune.core.atomic import check_writable, replacing
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.output.data_files import gathered

with needs_extra("report", "a plot"):
    import matplotlib.style
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure
    from mpl_toolkits.mplot3d.art3d import Line3DCollection

_MOST_PATHS, _MOST_SEGMENTS, _MOST_PARTICLES = 500, 100_000, 50_000
_SIDES = ((0, -0.5), (-1, 0.5))  # a pixel reaches half a spacing past the first and last point
_TOWARDS_EYE = (0.433, -0.75, 0.5)  # in matplotlib's usual view
_WIDTH = 8.0  # inches


def check_picture_path(path: Path) -> None:
    """Refuse, before the work is done, a path that `draw_result` would refuse."""
    if path.suffix.lower() != ".png":
        raise InputError(f"cannot write {path}: a plot's name must end in .png")
    check_writable(path)


def draw_result(path: str | os.PathLike[str], result: Result | Ftle) -> None:
    """Draw the FTLE, or a sample of the paths, or else of the end points. Collective."""
    data = gathered(result, _MOST_PATHS)
    with together(result.channel), matplotlib.style.context("default"):
        if data is not None:
            check_picture_path(Path(path))
            figure = Figure((_WIDTH, 6), layout="compressed")
            if isinstance(data, FtleGrid):
                _draw_grid(figure, data)
            elif isinstance(data, Paths):
                _draw_paths(figure, data, getattr(result, "frozen", True))
            else:
                _draw_particles(figure, data)
            with replacing(Path(path)) as scratch:
                figure.savefig(scratch, format="png", dpi=130, bbox_inches="tight", pad_inches=0.2)


def _draw_grid(figure: Figure, grid: FtleGrid) -> None:
    """A 3-D grid is shown by its three middle planes."""
    values, shape = np.ma.masked_invalid(grid.exponent), grid.exponent.shape
    lines = [o + d * np.arange(n) for o, d, n in zip(grid.origin, grid.spacing, shape, strict=True)]
    normals = [max(a for a in range(3) if shape[a] == 1)] if 1 in shape else [2, 1, 0]
    low, high = np.percentile(values.compressed(), (1, 99.9)) if values.count() else (0, 1)
    colours = matplotlib.colormaps["magma"].with_extremes(bad="0.8")
    figure.set_figwidth(_WIDTH if len(normals) == 1 else 1.6 * _WIDTH)
    panels = figure.subplots(1, len(normals), squeeze=False)[0]
    for axes, normal in zip(panels, normals, strict=True):
        a, b = (axis for axis in range(3) if axis != normal)
        plane = values.take(middle := shape[normal] // 2, normal).T
        box = [lines[n][end] + side * grid.spacing[n] for n in (a, b) for end, side in _SIDES]
        image = axes.imshow(plane, colours, vmin=low, vmax=high, origin="lower", extent=box)
        axes.set(xlabel=AXES[a], ylabel=AXES[b])
        axes.set_aspect("equal" if 0.1 < (box[1] - box[0]) / (box[3] - box[2]) < 10 else "auto")
        if len(normals) > 1 or lines[normal][middle]:
            axes.set_title(f"{AXES[normal]} = {lines[normal][middle]:.4g}", loc="right", fontsize=9)
    figure.colorbar(image, ax=panels, label="FTLE")
    (figure.suptitle if len(normals) > 1 else partial(axes.set_title, loc="left"))(grid.description)


def _draw_paths(figure: Figure, paths: Paths, frozen: bool) -> None:
    axes, shown = _axes_for(figure, paths.positions)
    owner = np.repeat(np.arange(len(paths)), paths.sizes)
    kept = np.arange(len(owner)) % (len(owner) // _MOST_SEGMENTS + 1) == 0
    kept[paths.offsets[:-1]] = kept[paths.offsets[1:] - 1] = True
    rows = np.flatnonzero(kept)
    pairs = np.stack([rows[:-1], rows[1:]], axis=1)[np.diff(owner[rows]) == 0]
    axes.set_title(f"{len(paths):,} {'streamlines' if frozen else 'pathlines'}")
    if len(pairs):
        ends, times = paths.positions[pairs], paths.times[pairs]
        speed = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1) / np.abs(times[:, 1] - times[:, 0])
        if len(shown) == 3:  # matplotlib paints them in order, so the far ones go first
            order = np.argsort(ends[:, 0] @ _TOWARDS_EYE)
            ends, speed = ends[order], speed[order]
        kind = LineCollection if len(shown) == 2 else Line3DCollection
        lines = kind(ends[..., shown], array=speed, linewidths=0.7, capstyle="round")
        axes.add_collection(lines)
        figure.colorbar(lines, ax=axes, label="speed", shrink=0.7, pad=0.03 * (len(shown) - 1))


def _draw_particles(figure: Figure, particles: Particles) -> None:
    sample = particles.take(np.arange(0, len(particles), len(particles) // _MOST_PARTICLES + 1))
    axes, shown = _axes_for(figure, sample.positions)
    axes.set_title(f"{len(sample):,} end points")
    for code in np.unique(sample.status_codes):
        alike = sample.take(sample.status_codes == code)
        dots = {"s": 3, "linewidths": 0, "color": f"C{code}", "label": alike.status[0]}
        axes.scatter(*alike.positions[:, shown].T, **dots)
    if len(sample):
        axes.legend(loc="upper left", bbox_to_anchor=(1.05, 1), markerscale=4)


def _axes_for(figure: Figure, positions: NDArray[np.float64]) -> tuple[Any, list[int]]:
    """Return axes that hold the points, flat if they lie in a plane, and which of x, y, z."""
    finite = positions[(np.abs(positions) < 1e300).all(axis=1)]
    low, high = (finite.min(axis=0), finite.max(axis=0)) if len(finite) else np.zeros((2, 3))
    flat = max((a for a in range(3) if low[a] == high[a]), default=None)
    shown = [axis for axis in range(3) if axis != flat]
    axes: Any = figure.add_subplot(projection="3d" if flat is None else None)
    widths = np.maximum(high - low, (high - low).max() / 8 or 1.0)[shown]
    for name, axis, width in zip("xyz", shown, widths, strict=False):
        middle, reach = (low[axis] + high[axis]) / 2, 0.52 * width
        axes.set(**{f"{name}label": AXES[axis], f"{name}lim": (middle - reach, middle + reach)})
    axes.set_box_aspect(widths if flat is None else widths[1] / widths[0])
    return axes, shown

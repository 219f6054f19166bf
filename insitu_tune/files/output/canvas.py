"""A picture's panels, with their limits, legend and colour bar, and grey where no field is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.imports import needs_extra
from insitu_tune.files.output.views import Space, View

with needs_extra("report", "a plot"):
    import matplotlib
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch
    from matplotlib.transforms import ScaledTranslation

_Floats = NDArray[np.float64]

GREY, NO_SAMPLE = "0.8", "tab:red"
_WIDTH, _HEIGHT = 8.0, 6.0  # inches
_PIXELS_OF_PLANE, _PIXELS_OF_PROJECTION = 300, 120  # along each side of a raster
_DEPTHS = 5  # across the domain, and as many again across what is drawn


@dataclass(frozen=True, eq=False)
class Panel:
    """matplotlib's `axes`, what they show, and from where to where along each direction."""

    axes: Any
    view: View
    limits: _Floats


@dataclass(frozen=True, eq=False)
class _Raster:
    """Where to look for the field behind a panel, or behind one wall of a 3-D one.

    Attributes:
        places: `(rows, columns, 2)`, in the plane that is painted.
        positions: `(rows, columns, depths, 3)`, in the domain.
    """

    panel: Panel
    view: View
    places: _Floats
    positions: _Floats


class Canvas:
    """A figure on rank 0.

    Args:
        outlines: Lines to draw in every panel.
        shows_field: Whether to prepare the grey background: see `probes` and `paint_grey`.
    """

    def __init__(self, space: Space, outlines: Sequence[_Floats], shows_field: bool) -> None:
        self.space, self.shows_field, self._outlines = space, shows_field, outlines
        self.figure = Figure((_WIDTH, _HEIGHT), layout="compressed")
        self.panels: list[Panel] = []
        self.dpi = 130
        self._rasters: list[_Raster] = []
        self._legend: dict[str, str] = {}  # what each colour means

    def frame(self, views: Sequence[View], positions: _Floats, is_wrapped: bool = False) -> None:
        """Add a panel for each view, large enough for the finite `positions` and the outlines."""
        for axes, view in zip(self.add_axes(views), views, strict=True):
            places = view.project(np.concatenate([positions, *map(finite, self._outlines)]))
            if not len(places):
                places = view.project(np.transpose([axis.bounds for axis in self.space.axes]))
            low, high = places.min(axis=0), places.max(axis=0)
            scales = self.space.scales(view, middle := (low + high) / 2)
            widths = np.where(high > low, high - low, 1.0)
            if scales is not None:
                lengths = (high - low) * scales
                widths = np.maximum(lengths, lengths.max() / 8 or 1.0) / scales
            reach = widths * (0.6 if self.shows_field else 0.52)  # lines end short of a coast
            limits = np.stack([middle - reach, middle + reach], axis=1)
            limits = self.within_box(view, limits, np.stack([low, high], axis=1), is_wrapped)
            sides = np.array([1, 0.7]) if scales is None else np.ptp(limits, axis=1) * scales
            axes.set_box_aspect(sides if len(sides) == 3 else sides[1] / sides[0])
            self.add_panel(Panel(axes, view, limits), positions)

    def within_box(self, view: View, limits: _Floats, kept: _Floats, is_wrapped: bool) -> _Floats:
        """Cut off margins that would be grey or past a wrap, but none of the ranges `kept`."""
        limits = limits.copy()
        for n, axis in enumerate(view.axes):
            if axis is None or (along := self.space.axes[axis]).flat:
                continue
            (first, last), (low, high) = along.bounds, kept[n]
            if (is_wrapped if along.period else self.shows_field) and first <= high and low <= last:
                limits[n] = limits[n].clip(min(first, low), max(last, high))
        return limits

    def add_axes(self, views: Sequence[View]) -> list[Any]:
        self.figure.set_figwidth(_WIDTH if len(views) == 1 else 1.6 * _WIDTH)
        kind = {"projection": "3d", "computed_zorder": not self.shows_field}
        options = kind if len(views[0].labels) == 3 else {}
        return list(self.figure.subplots(1, len(views), squeeze=False, subplot_kw=options)[0])

    def add_panel(self, panel: Panel, positions: _Floats) -> None:
        """Label the panel, and draw the outlines. `positions` are those that it will show."""
        self.panels.append(panel)
        view = panel.view
        for name, label, limits in zip("xyz", view.labels, panel.limits, strict=False):
            panel.axes.set(**{f"{name}label": label, f"{name}lim": tuple(limits)})
        for outline in self._outlines:
            if not view.is_polar or len(np.unique(finite(outline)[:, 1])) > 1:  # or it is edge-on
                panel.axes.plot(*view.project(outline).T, color="black", linewidth=0.9, zorder=3)
        if self.shows_field:
            is_flat = len(view.labels) == 2
            for wall in [view] if is_flat else map(self.space.view_along, range(3)):
                limits = panel.limits if is_flat else np.delete(panel.limits, wall.depth_axis, 0)
                self._rasters.append(self._raster(panel, wall, limits, positions))

    def colour_bar(self, values: _Floats, label: str) -> ScalarMappable:
        """Add a bar that spans the values, and return the mapping from them to colours."""
        known = values[np.isfinite(values)]
        if len(known) < len(values):
            self.explain(NO_SAMPLE, f"no value of {label}")
        colours = matplotlib.colormaps["viridis"].with_extremes(bad=NO_SAMPLE)
        low, high = (known.min(), known.max()) if len(known) else (0, 1)
        if high - low <= 1e-9 * abs(high):  # a constant, whose rounding is not to be shown
            low, high = np.array([-0.1, 0.1]) * (abs(high) or 1) + high
        mapping = ScalarMappable(Normalize(low, high), colours)
        if len(known):
            pad = 0.03 * (len(self.panels[0].view.labels) - 1)
            axes = [panel.axes for panel in self.panels]
            bar = self.figure.colorbar(mapping, ax=axes, shrink=0.7, pad=pad)
            upright: Any = {"rotation": 0, "labelpad": 12}  # a turned q looks like a b
            bar.set_label(label, **(upright if len(label) == 1 else {}))
        return mapping

    def explain(self, colour: str, meaning: str) -> None:
        self._legend[colour] = max(meaning, self._legend.get(colour, ""), key=len)

    def title(self, text: str, loc: str = "center") -> None:
        if len(self.panels) > 1:
            self.figure.suptitle(text)
        else:
            self.panels[0].axes.set_title(text, loc=loc)

    def probes(self) -> _Floats:
        """Return the positions at which `paint_grey` must know the field."""
        return np.concatenate([raster.positions.reshape(-1, 3) for raster in self._rasters])

    def paint_grey(self, has_value: NDArray[np.bool_]) -> None:
        for raster in self._rasters:
            shape = raster.positions.shape[:3]
            own, has_value = np.split(has_value, [np.prod(shape)])
            if (is_empty := np.asarray(~own.reshape(shape).any(axis=2))).any():
                _paint(raster, is_empty)
                depths = " along the line of sight" if shape[2] > 1 else ""
                self.explain(GREY, f"the field has no values{depths}")

    def save(self, path: Any) -> None:
        if self._legend:
            below = ScaledTranslation(0, -0.5, self.figure.dpi_scale_trans)
            self.figure.legend(
                [Patch(facecolor=each, edgecolor="0.4", linewidth=0.5) for each in self._legend],
                self._legend.values(),
                loc="upper left",
                bbox_to_anchor=(0, 0),
                bbox_transform=self.panels[0].axes.transAxes + below,
                frameon=False,
                borderaxespad=0,
            )
        self.figure.savefig(path, format="png", dpi=self.dpi, bbox_inches="tight", pad_inches=0.2)

    def _raster(self, panel: Panel, view: View, limits: _Floats, shown: _Floats) -> _Raster:
        axis = self.space.axes[view.depth_axis]
        is_plane = view.through is not None or axis.flat
        count = _PIXELS_OF_PLANE if is_plane else _PIXELS_OF_PROJECTION
        centres = [low + (np.arange(count) + 0.5) * (high - low) / count for low, high in limits]
        places = np.stack(np.meshgrid(*centres), axis=-1)
        positions = view.positions_at(places, self.space.axes[1].bounds[0])[:, :, None]
        if view.through is None:
            depths = np.linspace(*axis.bounds, 1 if axis.flat else _DEPTHS)
            if len(shown) and not axis.flat:  # a thin pipe may lie between the others
                shares = (np.arange(_DEPTHS) + 0.5) / _DEPTHS
                depths = np.append(depths, np.quantile(shown[:, view.depth_axis], shares))
            positions = positions + depths[:, None] * np.eye(3)[view.depth_axis]
        return _Raster(panel, view, places, positions)


def finite(positions: _Floats) -> _Floats:
    return positions[is_finite(positions)]


def is_finite(positions: _Floats) -> NDArray[np.bool_]:
    """Whether each position is one that can be drawn."""
    return np.asarray((np.abs(positions) < 1e300).all(axis=-1))


def _paint(raster: _Raster, is_empty: NDArray[np.bool_]) -> None:
    axes, limits = raster.panel.axes, raster.panel.limits
    if len(limits) == 2:
        axes.imshow(
            np.ma.masked_equal(is_empty, False),
            ListedColormap([GREY]),
            aspect=axes.get_aspect(),
            interpolation="nearest",
            origin="lower",
            extent=limits.ravel().tolist(),
            zorder=-1,
        )
        return
    normal = raster.view.depth_axis
    grids = list(np.moveaxis(raster.places, 2, 0))
    grids.insert(normal, is_empty.astype(float))
    far_wall = limits[normal][int(normal == 1)]  # in matplotlib's usual view
    axes.contourf(
        *grids, levels=[0.5, 2], colors=GREY, zdir="xyz"[normal], offset=far_wall, zorder=-1
    )

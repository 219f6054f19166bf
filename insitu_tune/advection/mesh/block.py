"""One rank's piece of a vector field, as the caller describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from insitu_tune.advection.backend.device_array import DeviceArray, unbroadcast
from insitu_tune.advection.mesh.axes import AXES, Span
from insitu_tune.core.checks import as_count, as_floats
from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import check_readable
from insitu_tune.core.memory import check_fits


@dataclass(frozen=True, eq=False)
class Block:
    """Velocities at the points of a uniform or rectilinear grid, read in place.

    A block is checked by `Domain` or `advect`, not when it is made: there, one
    rank's mistake can be raised on every rank.

    Attributes:
        velocity: Values indexed `[i, j, k, component]`, with `i` along x, or a tuple of
            one array a component. 2-D fields leave out `k`. Any but plain float32 and
            float64 are converted in each call, and masked values count as NaN.
            For the cuda kernel they may be on the GPU (`__cuda_array_interface__`).
        origin: The first point of a uniform block, ghosts included. Default 0.
        spacing: The distance between points of a uniform block. Default 1.
        coords: In place of those two, the points' coordinates along each axis.
        ghosts: Layers that are never read: one number, or a number or a
            (low, high) pair an axis.
        level: In a refined mesh (AMR), the finest level that holds a point counts.
        scalars: Arrays indexed `[i, j, k]`, by name, to `sample` or to `stop` on.
    """

    velocity: Any
    origin: ArrayLike | None = None
    spacing: ArrayLike | None = None
    _: KW_ONLY
    coords: Sequence[ArrayLike] | None = None
    ghosts: int | Sequence[int | Sequence[int]] = 0
    level: int = 0
    scalars: Mapping[str, Any] | None = None


def _is_plain_float(array: NDArray[Any]) -> bool:
    """Whether the kernels can read the values where they are, whatever any mask says."""
    return array.dtype in (np.float32, np.float64) and array.flags.aligned


class ConvertedArray:
    """A caller's array, as aligned floats in this machine's byte order with NaN where masked.

    Attributes:
        values: The source if it can be read in place, or else a copy that `refresh` updates.
    """

    def __init__(self, source: NDArray[Any]) -> None:
        if source.dtype.kind not in "fiu":
            raise InputError(f"velocity must be real numbers, not {source.dtype}")
        self._source, self.values = source, np.asarray(source)
        self._copy: NDArray[Any] | None = None
        if not _is_plain_float(source) or np.ma.is_masked(source):
            dtype = np.dtype("f4" if source.dtype.kind == "f" and source.itemsize <= 4 else "f8")
            # An axis that is broadcast stays so, unless a mask could vary along it.
            self._given = self.values if np.ma.isMaskedArray(source) else unbroadcast(self.values)
            check_fits(self._given.size * dtype.itemsize, f"a copy of the {source.dtype} velocity")
            self._copy = np.empty_like(self._given, dtype)
            self.values = np.broadcast_to(self._copy, source.shape)
            self.refresh()

    def refresh(self) -> None:
        is_masked = np.ma.is_masked(self._source)
        if self._copy is not None:
            with np.errstate(all="ignore"):  # ghosts and masked points may hold anything
                self._copy[...] = self._given
            if is_masked:
                np.copyto(self._copy, np.nan, where=np.ma.getmask(self._source))
        elif is_masked:
            raise InputError(
                "a velocity that had no masked values when its Domain was made has some now; "
                "make a new Domain"
            )


class Interior(NamedTuple):
    """A block without its ghosts: 3-D views, all axes ascending.

    The views are of the caller's memory, or of `conversions`, which their user must refresh.
    """

    components: list[NDArray[Any]]
    spans: list[Span]
    conversions: list[ConvertedArray]
    level: int


def interior(block: Block) -> Interior:
    """Check a block and bring it to one form, copying only values that need converting."""
    if not isinstance(block, Block):
        raise InputError(
            f"expected a Block, CurvilinearBlock or UnstructuredBlock, not {type(block).__name__}"
        )
    level = as_count(block.level, "level")
    for name, values in vars(block).items():
        check_readable(values, f"its {name}")
    conversions: list[ConvertedArray] = []
    components = _components(block.velocity, conversions)
    shape = components[0].shape
    ghosts = checked_ghosts(block.ghosts, shape)
    spans, window = [], []
    for axis, whole in enumerate(_spans(block, shape)):
        low, high = ghosts[axis]
        if low + high >= shape[axis]:
            raise InputError(
                f"the ghosts leave none of the {shape[axis]} points along {AXES[axis]}"
            )
        span = whole.part(low, shape[axis] - high)
        if span.descends():
            spans.append(span.reversed())
            window.append(slice(shape[axis] - high - 1, low - 1 if low else None, -1))
        else:
            spans.append(span)
            window.append(slice(low, shape[axis] - high))
    views = [component[tuple(window)] for component in components]
    return Interior(views, spans, conversions, level)


def _components(velocity: Any, conversions: list[ConvertedArray]) -> list[NDArray[Any]]:
    if isinstance(velocity, tuple | list):
        components = [_array(component, conversions) for component in velocity]
        found = f"components of shapes {[component.shape for component in components]}"
    else:
        array = _array(velocity, conversions)
        found = f"shape {array.shape}"
        count = array.shape[-1] if array.ndim in (3, 4) and array.shape[-1] <= 3 else 0
        components = [array[..., index] for index in range(count)]
    shapes = {component.shape for component in components}
    if len(components) not in (2, 3) or len(shapes) > 1 or components[0].ndim not in (2, 3):
        raise InputError(
            "velocity must be indexed [i, j, k, component] with 2 or 3 components, "
            f"or be a tuple of one array a component, all of one shape; got {found}"
        )
    if len({isinstance(component, DeviceArray) for component in components}) > 1:
        raise InputError("velocity has components both on a GPU and in host memory")
    if 0 in components[0].shape:
        raise InputError(f"velocity holds no points ({found}); pass no block instead")
    return [c if c.ndim == 3 else c[:, :, None] for c in components]


def _array(values: Any, conversions: list[ConvertedArray]) -> Any:
    if on_gpu := DeviceArray.of(values):
        if on_gpu.dtype not in (np.float32, np.float64):
            raise InputError(
                "velocity on a GPU must be float32 or float64 in native byte order, "
                f"not {on_gpu.dtype}"
            )
        return on_gpu
    if not np.ma.isMaskedArray(values) and _is_plain_float(values := np.asarray(values)):
        return values
    conversions.append(ConvertedArray(values))
    return conversions[-1].values


def _spans(block: Block, shape: tuple[int, ...]) -> list[Span]:
    if block.coords is None:
        origin = _triple(block.origin, "origin", 0.0, shape)
        spacing = _triple(block.spacing, "spacing", 1.0, shape)
        if any(step == 0 and points > 1 for step, points in zip(spacing, shape, strict=True)):
            raise InputError(f"spacing must not be zero: {block.spacing}")
        return [Span.even(*axis) for axis in zip(origin, spacing, shape, strict=True)]
    if block.origin is not None or block.spacing is not None:
        raise InputError("give a block either coords, or origin and spacing, not both")
    lines = [_numbers(line, "coords") for line in block.coords] if np.iterable(block.coords) else []
    if len(given := [line.shape for line in lines]) == 2:
        lines.append(np.zeros(1))
    if [line.shape for line in lines] != [(points,) for points in shape]:
        counts = shape[:2] if len(given) == 2 and shape[2] == 1 else shape
        is_reversed = given[::-1] == [(points,) for points in counts]
        advice = "; transpose it, so that its first index runs along x" if is_reversed else ""
        raise InputError(
            f"coords have shapes {given}, but the velocity has {counts} points{advice}"
        )
    for name, line in zip(AXES, lines, strict=True):
        widths = np.diff(line)
        if not ((widths > 0).all() or (widths < 0).all()):
            raise InputError(f"the {name} coordinates must all ascend or all descend")
    return [Span.listed(line) for line in lines]


def _numbers(values: Any, name: str) -> NDArray[np.float64]:
    try:
        numbers = as_floats(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from error
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} must be finite, without NaN, infinity or masked values")
    return numbers


def _triple(values: Any, name: str, default: float, shape: tuple[int, ...]) -> list[float]:
    numbers = _numbers(default if values is None else values, name)
    if numbers.ndim == 0:
        return [float(numbers)] * 3
    if numbers.shape == (2,) and shape[2] == 1:
        return [*numbers.tolist(), default]
    if numbers.shape != (3,):
        raise InputError(f"{name} must have one number an axis, not {values}")
    return list(numbers.tolist())


def checked_ghosts(ghosts: Any, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    if not np.iterable(ghosts):
        layers = as_count(ghosts, "ghosts")
        return [(layers, layers) if points > 1 else (0, 0) for points in shape]
    pairs = [tuple(entry) if np.iterable(entry) else (entry, entry) for entry in ghosts]
    if len(pairs) == 2 and shape[2] == 1:
        pairs.append((0, 0))
    if [len(pair) for pair in pairs] != [2, 2, 2]:
        raise InputError(f"ghosts must be a number, or a (low, high) pair an axis, not {ghosts}")
    return [(as_count(low, "ghosts"), as_count(high, "ghosts")) for low, high in pairs]

"""The largest stretch of a flow map, from its Cauchy-Green tensor by finite differences."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_POINTS_AT_ONCE = 1 << 16  # bounds the temporary arrays

_Floats = NDArray[np.float64]


def log_stretch(flow_map: _Floats, spacing: Sequence[float], halo: Sequence[int]) -> _Floats:
    """Return the logarithm of the gradient's largest singular value, inside the halo.

    Args:
        flow_map: End points, indexed `[i, j, k, axis]`; NaN where there is none.
        halo: 1 along the axes to differentiate, and 0 along those that have one point.
    """
    shape = [points - 2 * width for points, width in zip(flow_map.shape, halo, strict=False)]
    found = np.empty(shape)
    layers = max(_POINTS_AT_ONCE // (shape[1] * shape[2]), 1)
    for first in range(0, shape[0], layers):
        slab = flow_map[first : first + layers + 2 * halo[0]]
        columns = [_derivative(slab, axis, halo) / spacing[axis] for axis in range(3) if halo[axis]]
        gradient = np.stack(columns, axis=-1)
        known = np.isfinite(gradient).all(axis=(-2, -1))
        gradient[~known] = 0.0
        cauchy_green = np.einsum("...ai,...aj->...ij", gradient, gradient)
        with np.errstate(divide="ignore"):  # neighbours that met: minus infinity
            logarithm = np.log(np.linalg.eigvalsh(cauchy_green)[..., -1]) / 2
        found[first : first + layers] = np.where(known, logarithm, np.nan)
    return found


def _derivative(slab: _Floats, axis: int, halo: Sequence[int]) -> _Floats:
    """Central where both neighbours have an end point, and else one-sided."""

    def shifted(by: int) -> _Floats:
        starts = [width + by * (n == axis) for n, width in enumerate(halo)]
        return slab[
            tuple(
                slice(s, s + n - 2 * w) for s, n, w in zip(starts, slab.shape, halo, strict=False)
            )
        ]

    ahead, behind = shifted(1) - shifted(0), shifted(0) - shifted(-1)
    return np.where(
        np.isnan(ahead), behind, np.where(np.isnan(behind), ahead, (ahead + behind) / 2)
    )

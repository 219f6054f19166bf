"""A tokamak's equilibrium in a G-EQDSK file, as the axisymmetric field B in R, phi and Z.

With the poloidal flux psi for each radian and F = R B_phi, the field is
(dpsi/dZ, F, -dpsi/dR) / R if psi grows outward for a positive current. Files differ in that sign
and in a factor of 2 pi (their COCOS), so both are taken from the file's own current.
"""

import io
import math
import re
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Window
from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.digests import sampled_digest
from insitu_tune.files.field import Field, GridScalar, Landmarks, ReadOptions
from insitu_tune.files.messages import DAMAGED, parsing
from insitu_tune.files.text_table import read_text
from insitu_tune.meshes.velocity_arrays import missing_scalar

with needs_extra("files", "reading a G-EQDSK file"):
    from freeqdsk import geqdsk
    from scipy.interpolate import CubicSpline, RectBivariateSpline

_Values = NDArray[np.float64]
_LEAST_CELLS = 1024  # along R and along Z, between which the engine interpolates linearly
_NUMBER = re.compile(r"[-+]?\d*\.\d+[eE][-+]\d\d(?:\d(?!\.))?")  # the next may follow with no gap
_RAYS, _RAY_POINTS = 360, 1000
_SEEDS = np.linspace(0.05, 0.97, 20)  # of the way from the axis to the boundary
_MU_0 = 4e-7 * math.pi
_AGREEMENT = 1.25  # the ratio within which the flux must give the stated current or safety factor


def open_geqdsk(path: Path, options: ReadOptions) -> Field:
    options.refuse_grid_flags()
    options.time_step()
    if options.array not in (None, "B"):
        raise InputError(f"there is no array {options.array!r}; an equilibrium has only B")
    plasma = _Equilibrium(_parsed(path))
    scale, caveats = plasma.flux_scale()
    r, z = (_refined(line) for line in plasma.grid)
    coords = [r, np.zeros(1), z]

    def read(window: Window) -> NDArray[Any]:
        return plasma.field(r[window[0]], z[window[2]], scale)[:, None].astype(np.float32)

    def read_flux(normalised: bool, window: Window) -> NDArray[Any]:
        flux = plasma.flux(r[window[0]], z[window[2]])[:, None]
        return np.asarray(plasma.normalised(flux) if normalised else flux)

    def scalar(name: str) -> GridScalar:
        if name not in (names := ("psi", "psi_n")):
            raise missing_scalar(name, names)
        return GridScalar(coords, partial(read_flux, name == "psi_n"))

    return Field(
        path.stem if path.suffix.lower().endswith("eqdsk") else path.name,
        coords,
        read,
        caveats=caveats,
        digest=sampled_digest(coords),
        scalar=scalar,
        coordinates="cylindrical",
        axis_names=("R (m)", "\u03c6 (rad)", "Z (m)"),
        landmarks=plasma.landmarks(),
    )


def _parsed(path: Path) -> Any:
    text = "\n".join(_in_columns(line) for line in read_text(path).splitlines() if line.strip())
    with parsing("FreeQDSK"), warnings.catch_warnings(action="ignore"):
        file = geqdsk.read(io.StringIO(text + "\n"))
        numbers = [file.rdim, file.zdim, file.rleft, file.zmid, file.simagx, file.sibdry]
        is_finite = all(np.isfinite(each).all() for each in (numbers, file.psi, file.fpol))
    if not is_finite or min(file.psi.shape) < 4 or min(file.rdim, file.zdim) <= 0 or file.rleft < 0:
        raise InputError(f"{DAMAGED}: it has no grid of finite fluxes, at least 4 by 4")
    if file.simagx == file.sibdry:
        raise InputError("it has no plasma: its flux is the same on the axis and on the boundary")
    return file


def _in_columns(line: str) -> str:
    """The library reads Fortran's fixed columns, but some programs put spaces between numbers."""
    if re.fullmatch(r"\s*\d+\s+\d+\s*", line):
        return "".join(count.rjust(5) for count in line.split())
    if _NUMBER.sub("", line).strip():
        return line.rstrip()
    return "".join(f"{float(number):16.8e}" for number in _NUMBER.findall(line))


def _refined(line: _Values) -> _Values:
    """B is infinite at R = 0, so that point is left out."""
    cells = len(line) - 1
    points = np.linspace(line[0], line[-1], cells * math.ceil(_LEAST_CELLS / cells) + 1)
    return points[1:] if line[0] == 0 else points


class _Equilibrium:
    """The bicubic flux, and the last closed surface, which is found along rays from the axis."""

    def __init__(self, file: Any) -> None:
        self._file = file
        r = file.rleft + np.linspace(0, file.rdim, file.psi.shape[0])
        z = file.zmid + np.linspace(-file.zdim / 2, file.zdim / 2, file.psi.shape[1])
        if not (r[0] < file.rmagx < r[-1] and z[0] < file.zmagx < z[-1]):
            raise InputError(f"{DAMAGED}: its magnetic axis is outside its grid")
        self.grid, self.flux = (r, z), RectBivariateSpline(r, z, file.psi)
        if not abs(self.normalised(self.flux.ev(file.rmagx, file.zmagx))) < 0.1:
            raise InputError(f"{DAMAGED}: its flux on the magnetic axis is not the stated one")
        self._f = CubicSpline(np.linspace(0, 1, len(file.fpol)), file.fpol)
        self._angles = np.linspace(0, 2 * math.pi, _RAYS, endpoint=False)
        self._radii = self._plasma_radii()

    def normalised(self, flux: Any) -> Any:
        """Return 0 on the axis, and 1 on the boundary."""
        return (flux - self._file.simagx) / (self._file.sibdry - self._file.simagx)

    def _along_rays(self, radii: Any) -> tuple[Any, Any]:
        file, angles = self._file, self._angles
        return file.rmagx + radii * np.cos(angles), file.zmagx + radii * np.sin(angles)

    def _plasma_radii(self) -> _Values:
        """A ray ends at the boundary's flux, or where the flux falls again, as past an X-point."""
        radii = np.linspace(0, math.hypot(self._file.rdim, self._file.zdim) / 2, _RAY_POINTS)
        flux = self.normalised(self.flux.ev(*self._along_rays(radii[:, None])))
        ends = (flux[1:] >= 1) | ((flux[1:] <= flux[:-1]) & (flux[1:] > 0.5))
        ends[-1] = True
        return np.asarray(radii[ends.argmax(axis=0) + 1])

    def field(self, r: _Values, z: _Values, scale: float) -> _Values:
        """Return B, indexed `[R, Z, component]`. Outside the plasma no current flows, so F is the
        boundary's, also where the flux has a plasma's value: under an X-point, and near coils.
        """
        out, up = r[:, None] - self._file.rmagx, z - self._file.zmagx
        edge = np.interp(np.arctan2(up, out), self._angles, self._radii, period=2 * math.pi)
        flux = np.where(np.hypot(out, up) <= edge, self.normalised(self.flux(r, z)), 1)
        parts = self.flux(r, z, dy=1), self._f(flux.clip(0, 1)), self.flux(r, z, dx=1)
        return np.asarray(np.stack(parts, axis=-1) * [scale, 1, -scale] / r[:, None, None])

    def flux_scale(self) -> tuple[float, list[str]]:
        """Return the factor that gives the flux its sign and makes it per radian, and caveats."""
        file, caveats = self._file, []
        ratios = {"current": self._current() / abs(file.cpasma)} if file.cpasma else {}
        if q := self._safety_factor_on_axis():
            ratios["safety factor"] = abs(file.qpsi[0]) / q
        ratios = {name: ratio for name, ratio in ratios.items() if 0 < ratio < math.inf}
        first = next(iter(ratios.values()), 1.0)
        turn = 2 * math.pi if first > math.sqrt(2 * math.pi) else 1.0
        if not 1 / _AGREEMENT < first / turn < _AGREEMENT or not ratios:
            caveats.append(
                f"its flux is taken as per {'radian' if turn == 1 else 'turn'}, though "
                f"its {next(iter(ratios), 'current')} does not bear that out"
            )
        if not file.cpasma:
            caveats.append("it states no plasma current, which is taken to flow along phi")
        sign = math.copysign(1, file.sibdry - file.simagx) * (-1 if file.cpasma < 0 else 1)
        return sign / turn, caveats

    def _current(self) -> float:
        """By Ampere's law round the boundary, for a flux per radian."""
        r, z = self._along_rays(self._radii)
        dr, dz = ((np.roll(each, -1) - np.roll(each, 1)) / 2 for each in (r, z))
        circulation = ((self.flux.ev(r, z, dy=1) * dr - self.flux.ev(r, z, dx=1) * dz) / r).sum()
        return float(abs(circulation) / _MU_0)

    def _safety_factor_on_axis(self) -> float:
        """From the curvature of a flux per radian. It is 0 if that has no extremum there."""
        file = self._file
        rr, rz, zz = (self.flux.ev(file.rmagx, file.zmagx, dx=2 - n, dy=n) for n in range(3))
        curvature = float(rr * zz - rz * rz)
        return abs(file.fpol[0]) / (file.rmagx * math.sqrt(curvature)) if curvature > 0 else 0.0

    def landmarks(self) -> Landmarks:
        file = self._file
        listed = (file.rbdry, file.zbdry), (file.rlim, file.zlim)
        boundary, limiter = (each if np.size(each[0]) > 2 else None for each in listed)
        lines = filter(None, [boundary or self._along_rays(self._radii), limiter])
        outlines = [_in_plane(np.append(r, r[0]), np.append(z, z[0])) for r, z in lines]
        seeds = _in_plane(file.rmagx + _SEEDS * self._radii[0], file.zmagx)
        return Landmarks(outlines, seeds, _in_plane([file.rmagx], file.zmagx)[0])


def _in_plane(r: Sequence[float] | _Values, z: Any) -> _Values:
    return np.stack(np.broadcast_arrays(r, 0.0, z), axis=-1, dtype=np.float64)

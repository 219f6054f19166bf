"""What the lanes do for a `StepControl`. Compiled code; with None in its place, none is made.

They take only the steps that `parts.py` would take whole, outside the polar caps. Any step that
might meet a stop condition is left to the scalar fallback, which decides.
"""

import math
from typing import Any

from insitu_tune.advection.backend import simd
from insitu_tune.advection.backend.jit import inlined
from insitu_tune.advection.integrate import stops
from insitu_tune.advection.integrate.parts import StepControl
from insitu_tune.advection.mesh import coordinates
from insitu_tune.advection.mesh.coordinates import CARTESIAN, CYLINDRICAL
from insitu_tune.advection.mesh.interface import NOWHERE, locate
from insitu_tune.advection.records import WHOLE_STEP


@inlined
def takes_no_lanes(control: StepControl | None) -> bool:
    if control is None:
        return False
    return control.is_scalar


@inlined
def needs_scalar_step(control: StepControl | None, particle: Any) -> Any:
    """Whether a particle is inside a step, or is a seed that may be past a threshold already."""
    if control is None:
        return False
    is_seed = len(control.stops.thresholds) > 0 and particle["steps"] == control.stops.first_step
    return is_seed or particle["part"] != WHOLE_STEP


@inlined
def angle_scales(control: StepControl | None, x: Any, y: Any) -> Any:
    """Return `angle_scale` at a vector of stage positions."""
    if control is not None:  # noqa: SIM102  (numba prunes only such a test)
        if control.chart.system != CARTESIAN:
            radial = x if control.chart.system == CYLINDRICAL else y
            return coordinates.angle_scale(control.chart, radial)
    return x


@inlined
def scaled(control: StepControl | None, axis: int, component: Any, scales: Any) -> Any:
    """Turn a component of the velocity into the rate of its coordinate."""
    if control is not None:  # noqa: SIM102
        if axis < 2 and control.chart.system != CARTESIAN:
            if axis == (control.chart.system == CYLINDRICAL):
                return scales * component
            return coordinates.radial_scale(control.chart) * component
    return component


@inlined
def unfit_stages(control: StepControl | None, stage: int, start: Any, end: Any) -> int:
    """Return the lanes of a vector whose step starts in a cap, or whose stage may meet a plane."""
    if control is None:
        return 0
    chart, unfit = control.chart, stops.may_meet_plane(control.stops.planes, start, end)
    if stage == 0 and chart.system == CYLINDRICAL:
        unfit |= simd.outside(chart.cap, start[0], math.inf)
    elif stage == 0 and chart.system != CARTESIAN:
        unfit |= simd.outside(1e-9 - chart.cap, start[1], chart.cap)
    return unfit


@inlined
def past_thresholds(
    control: StepControl | None,
    mesh: Any,
    velocity: Any,
    lanes: Any,
    at: Any,
    rest: int,
    rounds: int,
) -> int:
    """Of the lanes in `rest`, return those whose step, ending `at`, passes a threshold."""
    if control is None:
        return 0
    past, cells = 0, lanes["cell"]
    for lane in range(at.shape[1] if len(control.stops.thresholds) else 0):
        if rest >> lane & 1:
            hint = cells[0, lane], cells[1, lane], cells[2, lane]
            found = locate(
                mesh, (at[0, lane], at[1, lane], at[2, lane]), lanes["block"][lane], hint
            )
            clock = float(lanes["pause_at"][lane] - (lanes["pause_round"][lane] - rounds))
            is_lost = found.block == NOWHERE or mesh.slots[found.block] == NOWHERE
            if is_lost or stops.passes_threshold(control.stops, mesh, velocity, found, clock):
                past |= 1 << lane
    return past

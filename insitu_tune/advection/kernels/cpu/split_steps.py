"""The cpu kernel for `courant`, stops and curved coordinates. It takes one particle at a time."""

from functools import partial
from typing import Any

from insitu_tune.advection.backend.jit import EntryPoint, array_of, variants
from insitu_tune.advection.integrate.observers import NO_RECORD, Observer, next_due
from insitu_tune.advection.integrate.parts import StepControl, integrate_in_parts
from insitu_tune.advection.integrate.rk4 import observe_if_due
from insitu_tune.advection.integrate.stops import Stops
from insitu_tune.advection.integrate.velocities import Velocity
from insitu_tune.advection.kernels.cpu.kernel import CpuKernel
from insitu_tune.advection.kernels.cpu.lanes import LANES
from insitu_tune.advection.kernels.cpu.slices import PageAdvancer
from insitu_tune.advection.kernels.path_buffer import put_point
from insitu_tune.advection.mesh.interface import Mesh
from insitu_tune.advection.records import ACTIVE, MOVING, POINT, Records


@variants
def _page_advancer(mesh: type, velocity: type[Velocity], observer: type[Observer]) -> EntryPoint:
    work = array_of(LANES), array_of(MOVING), int, array_of(POINT)
    return EntryPoint(_advance_page, mesh, velocity, observer, float, int, StepControl, *work)


def _advance_page(
    mesh: Mesh,
    velocity: Velocity,
    observer: Observer,
    step_size: float,
    last_step: int,
    control: StepControl,
    _lanes: Any,
    page: Records,
    batch: int,
    points: Records,
) -> tuple[int, int]:
    taken = recorded = 0
    for row in range(len(page)):
        particle = page[row]
        first = particle["steps"]
        pause_at, particle["status"] = first + min(batch, last_step - first), ACTIVE
        while True:  # once even with no step to take, to find a seed
            due = next_due(observer, particle["steps"])
            sampled = integrate_in_parts(
                mesh, velocity, control, particle, step_size, last_step, min(due, pause_at)
            )
            sequence = observe_if_due(observer, particle, due, sampled)
            if sequence != NO_RECORD:
                put_point(points[recorded], particle["id"], sequence, particle["position"])
                recorded += 1
            if particle["status"] != ACTIVE or particle["steps"] == pause_at:
                break
        taken += particle["steps"] - first
    return taken, recorded


class SplitStepKernel(CpuKernel):
    """See `Kernel`."""

    _entry_point = staticmethod(_page_advancer)
    _step_cost = 256  # a step may have many parts

    def _bind(self, compiled: Any, *method: Any) -> PageAdvancer:
        domain, parameters = self._domain, self._parameters
        stops = Stops.of(parameters.stops, domain, parameters.first_step)
        control = StepControl(parameters.courant, domain.chart, stops)
        return partial(super()._bind(compiled, *method), control)

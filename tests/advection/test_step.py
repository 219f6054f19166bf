"""A step is composed: the integrator takes a new mesh."""

import math
from typing import NamedTuple

import numba
import numpy as np
import pytest

from insitu_tune import AdvectionError
from insitu_tune.advection import advect
from insitu_tune.advection.integrate.observers import NO_RECORD, PathObserver
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.integrate.rk4 import advance
from insitu_tune.advection.integrate.velocities import SteadyVelocity
from insitu_tune.advection.mesh import interface
from insitu_tune.advection.mesh.interface import NOWHERE, Location
from insitu_tune.advection.records import ACTIVE, DEPARTED, LEFT_DOMAIN, MOVING
from tests.support.flows import along_x, sampled


class Rings(NamedTuple):
    """Block n is the ring from radius n to n + 1, and the flow is outward: x' = x."""

    rings: int
    first_block: int
    block_count: int


@interface.find_cell.register(Rings)
def _find_cell(mesh, point, block, hint):
    ring = int(math.hypot(point[0], point[1]))
    return Location(block if ring == block else NOWHERE, (ring, 0, 0), point, False)


@interface.find_block.register(Rings)
def _find_block(mesh, missed):
    ring = missed.cell[0]
    return Location(ring if ring < mesh.rings else NOWHERE, missed.cell, missed.point, False)


@interface.steps_here.register(Rings)
def _steps_here(mesh, location, particle_id):
    return 0 <= location.block - mesh.first_block < mesh.block_count


interface.interpolate.register(Rings, lambda mesh, storage, location: location.point)


def _advance_first(mesh, velocity, observer, page):
    return advance(mesh, velocity, observer, page[0], 0.1, 100, 100)


def test_another_mesh_in_python_and_compiled():
    growth = sum(0.1**n / math.factorial(n) for n in range(5))  # RK4's, for x' = x
    velocity = SteadyVelocity(np.zeros((0, 0, 0), np.int64))
    for step in (_advance_first, numba.njit(_advance_first)):
        page, seen = np.zeros(1, MOVING), []
        page["position"], page["block"] = (0.5, 0, 0), NOWHERE
        for mesh in [Rings(3, 0, 2)] * 3 + [Rings(3, 2, 1)] * 2:  # one rank, and then another
            sequence = step(mesh, velocity, PathObserver(5), page)
            seen.append((sequence, page["steps"][0], page["status"][0]))
            assert page["position"][0, 0] == pytest.approx(0.5 * growth ** seen[-1][1], rel=1e-14)
        assert seen == [
            (1, 5, ACTIVE),
            (2, 10, ACTIVE),
            (NO_RECORD, 13, DEPARTED),  # in mid-step, for radius 2
            (3, 15, ACTIVE),
            (NO_RECORD, 17, LEFT_DOMAIN),
        ]


def test_an_observer_that_leaves_out_points_is_found_out(monkeypatch):
    monkeypatch.setattr(IntegrationParameters, "observer", PathObserver(100))
    with pytest.raises(AdvectionError, match="did not record every point"):
        advect(sampled(along_x).cut((1, 1, 1)), [[0.1, 0.5, 0.5]], 5, 0.05, record_every=2)

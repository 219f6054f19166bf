"""Small domains whose results are written and drawn: a periodic box, an ocean and a tokamak."""

import numpy as np

from insitu_tune.advection import Block, Domain


def _block(lines, flow, scalars):
    points = np.meshgrid(*lines, indexing="ij")
    velocity = np.stack([part + 0 * points[0] for part in flow(*points)], axis=-1)
    return Block(velocity, coords=lines, scalars={n: f(*points) for n, f in scalars.items()})


def _domain(block, comm, **options):
    return Domain([] if comm and comm.rank != comm.size - 1 else [block], comm=comm, **options)


def box(names=("T",), comm=None):
    """x wraps from 1 to 3, and y from 0 to 1. The velocity is (1, 0.25, 0); each scalar is 7 z."""
    lines = np.linspace(1, 3, 5), np.linspace(0, 1, 5), np.linspace(0, 1, 3)
    scalars = dict.fromkeys(names, lambda x, y, z: 7 * z)
    return _domain(_block(lines, lambda *_: (1, 0.25, 0), scalars), comm, period=(2, 1, None))


def ocean(comm=None):
    """An eastward 0.5 m/s. There is an island at 10°E 60°N, and a interfaceount at 16°E 60°N."""

    def flow(longitude, latitude, z):
        island = np.hypot(longitude - 10, 2 * (latitude - 60)) < 2
        interfaceount = (np.hypot(longitude - 16, 2 * (latitude - 60)) < 2) & (z < -150)
        return np.where(island | interfaceount, np.nan, 0.5), 0, -1e-5

    lines = np.linspace(0, 20, 81), np.linspace(55, 65, 81), np.linspace(-400, 0, 5)
    block = _block(lines, flow, {"T": lambda longitude, latitude, z: 70 - latitude})
    return _domain(block, comm, coordinates="geographic")


def tokamak(comm=None):
    """Lines wind round R = 3, Z = 0. There are no values over 1 from there."""

    def flow(radius, _, height):
        return -height, np.where(np.hypot(radius - 3, height) > 1, np.nan, 5.0), radius - 3

    lines = np.linspace(1.8, 4.2, 49), np.zeros(1), np.linspace(-1.2, 1.2, 49)
    block = _block(lines, flow, {"T": lambda radius, _, height: 10 * radius})
    return _domain(block, comm, coordinates="cylindrical")

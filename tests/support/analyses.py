"""Flows and scalars with known answers, for samples, stops, coordinates and sections."""

import numpy as np

EARTH = 6.371e6


def grid(*lines):
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)


def turning(points):
    """One radian a unit of time, about the origin."""
    return np.stack([-points[..., 1], points[..., 0]], axis=-1)


def heat(points):
    return 300 + 10 * points[..., 0] + 7 * points[..., 1]


def rolling_sphere(points):
    """One radian a unit of time, due north along the meridian 0."""
    longitude, latitude = np.moveaxis(np.radians(points), -1, 0)
    return EARTH * np.stack([np.sin(latitude) * np.sin(longitude), np.cos(longitude)], axis=-1)


def tokamak(points):
    """Circles about R = 3 and Z = 0, on which q is 5 / sqrt(9 - r²)."""
    radius, _, height = np.moveaxis(points, -1, 0)
    return np.stack([-height, np.full_like(radius, 5.0), radius - 3], axis=-1)

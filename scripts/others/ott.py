"""Optimal transport between two clouds of points."""

from typing import Any

import jax
from ott.geometry.pointcloud import PointCloud
from ott.solvers import linear

from ._problem import Problem, normal


def sinkhorn() -> Problem:
    """Moves one cloud towards the other."""

    def loss(points: Any, targets: Any) -> jax.Array:
        clouds = PointCloud(points, targets, epsilon=1.0)
        return linear.solve(clouds, min_iterations=10, max_iterations=10).reg_ot_cost

    return Problem(loss, normal(6144, 8), normal(6144, 8))

"""Transport along lines, where sorting solves it."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array
from ott.geometry.pointcloud import PointCloud
from ott.problems.linear.linear_problem import LinearProblem
from ott.solvers.linear.univariate import quantile_solver

from tomo_jax.ops.masked import unit
from tomo_jax.ot.checks import require_count
from tomo_jax.ot.cloud import Cloud, on_support
from tomo_jax.ot.costs import Cost, centred, require_one_space, squared_distances
from tomo_jax.ot.problem import Problem, Transport, marginal_error, marginals
from tomo_jax.ot.solver import Solver, static


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sliced(Problem):
    """The mean, over random lines, of the exact squared Wasserstein distance along each.

    `plan` is the mean of the lines' plans, and `cost` its cost in the full space. It takes only
    the squared Euclidean cost, has no ε and no iterations, and its derivatives are exact wherever
    no two points change order. In d dimensions it is at most about 1/d of the full distance.
    """

    directions: int = static(64)
    """The number of lines."""
    key: Any = None
    """A `jax.random` key to draw them. Without one they are the same at every call."""

    needs_points: ClassVar[bool] = True
    iterative: ClassVar[bool] = False

    def check(self) -> None:
        require_count("directions", self.directions)

    def lines(self, dimensions: int) -> Array:
        """The [directions, d] unit vectors."""
        key = jax.random.key(0) if self.key is None else self.key
        return unit(jax.random.normal(key, (self.directions, dimensions), jnp.float32))

    def arrays(self, x: Cloud, y: Cloud, cost: Cost) -> Any:
        if cost.between_points != "sqeuclidean" or cost.reads_labels:
            raise ValueError("Sliced transport takes only the sqeuclidean cost, and no class_cost.")
        require_one_space(x, y)
        return centred(x.points, y.points)

    def solve(self, arrays: Any, a: Array, b: Array, solver: Solver) -> Transport:
        x, y = arrays
        lines = self.lines(x.shape[1]).astype(x.dtype).T
        along = PointCloud(x @ lines, y @ lines)
        found: Any = quantile_solver(LinearProblem(along, a, b), return_transport=True)
        rows, columns = found.paired_indices[:, 0], found.paired_indices[:, 1]
        masses = found.mass_paired_indices / self.directions
        plan = on_support(jnp.zeros((len(a), len(b)), a.dtype).at[rows, columns].add(masses), a, b)
        # ott's own value expands the square, which loses a small distance to rounding.
        gaps = jnp.take_along_axis(along.x.T, rows, 1) - jnp.take_along_axis(along.y.T, columns, 1)
        error = marginal_error(marginals(plan), a, b)
        return Transport(
            plan,
            (plan * squared_distances(x, y)).sum(),
            (masses * jnp.square(gaps)).sum(),
            error,
            error < solver.tolerance,
            jnp.zeros((), jnp.int32),
        )

"""What it costs to move mass from one point to another."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.ops.masked import unit
from tomo_jax.ot.checks import is_traced, require_number, require_shape
from tomo_jax.ot.cloud import Cloud, on_support, support
from tomo_jax.ot.solver import Solver


def squared_distances(x: Any, y: Any) -> Array:
    """[n, m] squared Euclidean distances between the rows of x [n, d] and y [m, d]."""
    # TPUs and GPUs round matrix products by default, and Sinkhorn magnifies that by 1/ε.
    products = jnp.matmul(x, y.T, precision="highest")
    return jnp.square(x).sum(-1)[:, None] + jnp.square(y).sum(-1)[None] - 2 * products


def cosine_distances(x: Any, y: Any) -> Array:
    """[n, m] values of 1 − cos between the rows of x [n, d] and y [m, d]; 1 for a zero vector."""
    return 1 - jnp.matmul(unit(jnp.asarray(x)), unit(jnp.asarray(y)).T, precision="highest")


def centred(x: Array, y: Array) -> tuple[Array, Array]:
    """Both, moved alike. Far from the origin, products would lose the distances to rounding."""
    origin = jax.lax.stop_gradient(x.sum(0, keepdims=True) / max(len(x), 1))
    return x - origin, y - origin


_NAMED: dict[str, Callable[[Array, Array], Array]] = {
    "sqeuclidean": jax.jit(lambda x, y: squared_distances(*centred(x, y))),
    "cosine": jax.jit(cosine_distances),
}


@dataclasses.dataclass(frozen=True)
class Cost:
    """A cost between points, plus `class_cost` between points of different classes."""

    between_points: Any
    class_cost: Any

    def __post_init__(self) -> None:
        if not callable(self.between_points) and str(self.between_points) not in _NAMED:
            raise ValueError(
                f"cost must be {', '.join(_NAMED)} or a function, not {self.between_points!r}. "
                "`solve` takes a matrix."
            )
        require_number("class_cost", self.class_cost, lambda cost: 0 <= cost < jnp.inf, "0 or more")

    @property
    def reads_labels(self) -> bool:
        return is_traced(self.class_cost) or float(self.class_cost) != 0

    def __call__(self, x: Cloud, y: Cloud) -> Array:
        function = self.between_points
        if not callable(function):
            require_one_space(x, y)
            function = _NAMED[function]
        costs = function(x.points, y.points)
        require_shape("The matrix that cost returns", costs, (len(x.points), len(y.points)))
        if self.reads_labels:
            if x.labels is None or y.labels is None:
                raise ValueError("class_cost needs labels: give Cloud(points, labels=…) twice.")
            costs = costs + self.class_cost * (x.labels[:, None] != y.labels[None])
        return jnp.asarray(costs)


def require_one_space(x: Cloud, y: Cloud) -> None:
    if x.points.shape[1] != y.points.shape[1]:
        raise ValueError(
            f"x and y must be [n, d] and [m, d], not {x.points.shape} and {y.points.shape}."
        )


def least(costs: Array, a: Array, b: Array, axis: int | None = None) -> Array:
    """The least cost between real points; zero for padding."""
    smallest = jnp.where(support(a, b), costs, jnp.inf).min(axis)
    return jnp.where(smallest == jnp.inf, 0, smallest)


def without_offsets(costs: Array, a: Array, b: Array, solver: Solver) -> tuple[Array, Array, Array]:
    """Costs with a zero in every row and column, and what was taken from the rows and columns.

    Offsets leave a balanced plan as it is, but cost float32 its digits at small ε.
    """
    rows = least(solver.held(costs), a, b, 1)
    columns = least(solver.held(costs) - rows[:, None], a, b, 0)
    return on_support(costs - rows[:, None] - columns[None], a, b), rows, columns

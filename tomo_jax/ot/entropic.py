"""Entropic optimal transport, solved by ott-jax's Sinkhorn."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, ArrayLike
from ott.geometry.geometry import Geometry
from ott.problems.linear.linear_problem import LinearProblem
from ott.solvers.linear.sinkhorn import Sinkhorn

TOLERANCE = 1e-3
_MOST_ITERATIONS = 2000


class Transport(NamedTuple):
    """The solution of min over plans P of ⟨P, C⟩ + ε·KL(P ‖ a⊗b), with marginals a and b."""

    plan: Array
    """[n, m]. Sums to one, or is zero when either side is empty."""
    cost: Array
    """⟨P, C⟩."""
    objective: Array
    """The regularised value. The one to train on: its gradient in C is P."""
    marginal_error: Array
    """L1 distance of the plan's marginals from a and b."""
    converged: Array
    """Whether the marginal error is below `TOLERANCE`."""


def squared_distances(x: Array, y: Array) -> Array:
    """[n, m] squared Euclidean distances between the rows of x [n, d] and y [m, d]."""
    # TPUs and GPUs round matrix products by default, and Sinkhorn magnifies that by 1/ε.
    products = jnp.matmul(x, y.T, precision="highest")
    return jnp.square(x).sum(-1)[:, None] + jnp.square(y).sum(-1)[None] - 2 * products


def transport(
    x: ArrayLike,
    y: ArrayLike,
    *,
    x_mask: ArrayLike | None = None,
    y_mask: ArrayLike | None = None,
    epsilon: float = 0.05,
    iterations: int | None = None,
) -> Transport:
    """Transports the cloud x [n, d] to y [m, d] at squared Euclidean cost.

    Unmasked points (mask True) have equal weight. What a masked point holds does not matter.
    See `solve` for `epsilon` and `iterations`.
    """
    x, y = jnp.asarray(x), jnp.asarray(y)
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[1]:
        raise ValueError(f"x and y must be [n, d] and [m, d], not {x.shape} and {y.shape}.")
    (x, a), (y, b) = _masked(x, x_mask, "x_mask"), _masked(y, y_mask, "y_mask")
    # Far from the origin, |x|² + |y|² − 2x·y would lose the distances to rounding.
    origin = jax.lax.stop_gradient(x.sum(0, keepdims=True) / jnp.maximum(a.sum(), 1))
    costs = squared_distances(x - origin, y - origin)
    return solve(costs, a, b, epsilon=epsilon, iterations=iterations)


def _masked(points: Array, mask: ArrayLike | None, name: str) -> tuple[Array, Array]:
    keep = jnp.ones(len(points), bool) if mask is None else jnp.asarray(mask, bool)
    if keep.shape != points.shape[:1]:
        raise ValueError(f"{name} must have shape {points.shape[:1]}, not {keep.shape}.")
    dtype = jnp.promote_types(points.dtype, jnp.float32)
    return jnp.where(keep[:, None], points, 0).astype(dtype), keep.astype(dtype)


def solve(
    costs: Array, a: Array, b: Array, *, epsilon: float = 0.05, iterations: int | None = None
) -> Transport:
    """Solves the problem with the cost matrix [n, m] and non-negative weights a [n] and b [m].

    The weights are scaled to sum to one, and are constants to `jax.grad`. `epsilon` is in the
    units of the costs. With `iterations`, exactly that many are run, so that no device waits
    for another; otherwise the solver stops at `TOLERANCE` or after 2,000.
    """
    if not isinstance(epsilon, jax.core.Tracer) and not epsilon > 0:
        raise ValueError(f"epsilon must be positive, not {epsilon}.")
    a, b = jax.lax.stop_gradient((a, b))
    solvable = (a.sum() > 0) & (b.sum() > 0)
    # An empty side would give NaN, so solve a dummy problem and weight it zero.
    a, b = (jnp.where(solvable, weights, 1).astype(costs.dtype) for weights in (a, b))
    a, b = a / a.sum(), b / b.sum()
    support = solvable & (a > 0)[:, None] & (b > 0)[None]
    costs = jnp.where(support, costs, 0)

    fixed_costs = jax.lax.stop_gradient(costs)
    plan, value = _sinkhorn(fixed_costs, support, a, b, epsilon, iterations)
    error = jnp.abs(plan.sum(1) - a).sum() + jnp.abs(plan.sum(0) - b).sum()
    plan, value, error = (jnp.where(solvable, part, 0) for part in (plan, value, error))
    # The envelope theorem: at the optimum the plan is the value's gradient in the costs.
    objective = value + (plan * (costs - fixed_costs)).sum()
    plan = _without_gradient(plan, costs)
    return Transport(plan, (plan * costs).sum(), objective, error, error < TOLERANCE)


@jax.tree_util.register_pytree_node_class
class _FixedSinkhorn(Sinkhorn):
    """Skips ott's error check, a branch that makes a GPU wait for the host in every iteration."""

    def one_iteration(self, ot_prob: Any, state: Any, iteration: Any, compute_error: Any) -> Any:
        return self.lse_step(ot_prob, state, iteration)


def _sinkhorn(
    costs: Array, support: Array, a: Array, b: Array, epsilon: float, iterations: int | None
) -> tuple[Array, Array]:
    # Row and column offsets leave the plan as it is, but cost float32 its digits at small ε.
    def least(matrix: Array, axis: int) -> Array:
        smallest = matrix.min(axis, where=support, initial=jnp.inf)
        return jnp.where(support.any(axis), smallest, 0)

    rows = least(costs, 1)
    columns = least(costs - rows[:, None], 0)
    reduced = jnp.where(support, costs - rows[:, None] - columns[None], 0)
    solver: Sinkhorn
    if iterations:
        solver = _FixedSinkhorn(
            inner_iterations=iterations, min_iterations=iterations, max_iterations=iterations
        )
    else:
        # Half the tolerance leaves room for the rounding of the plan itself.
        solver = Sinkhorn(threshold=TOLERANCE / 2, max_iterations=_MOST_ITERATIONS)
    with jax.numpy_rank_promotion("allow"):
        solution: Any = solver(LinearProblem(Geometry(cost_matrix=reduced, epsilon=epsilon), a, b))
        return solution.matrix, solution.reg_ot_cost + (a * rows).sum() + (b * columns).sum()


@jax.custom_vjp
def _without_gradient(plan: Array, costs: Array) -> Array:
    """The plan, marked so that differentiating it is an error and not a silent zero."""
    return plan


def _refuse_gradient(_: None, cotangent: Any) -> tuple[None, None]:
    if not isinstance(cotangent, SymbolicZero):
        raise TypeError("A transport's plan and cost have no gradient: train on its objective.")
    return None, None


_without_gradient.defvjp(lambda plan, _: (plan.value, None), _refuse_gradient, symbolic_zeros=True)

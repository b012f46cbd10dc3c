"""Transport through a few hubs, by ott-jax's mirror descent."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array
from ott.geometry.geometry import Geometry
from ott.problems.linear.linear_problem import LinearProblem
from ott.solvers.linear.sinkhorn_lr import LRSinkhorn

from tomo_jax.ot.checks import require_count
from tomo_jax.ot.cloud import on_support
from tomo_jax.ot.gradients import constant, optimal_value
from tomo_jax.ot.problem import Problem, Transport, marginal_error
from tomo_jax.ot.solver import Solver, static

_MOST_STEPS = 2000
_PROJECTIONS = 50
_SHARPNESS = 2.0
_GAMMA = 10.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LowRank(Problem):
    """min ⟨P, C⟩ over plans P = Q·diag(1/g)·Rᵀ with marginals a and b (Scetbon et al., 2021).

    The rank regularises, so there is no ε. The problem is not convex: this is the stationary point
    reached from a clustering of C's rows. It lies on the boundary, so the only gradient is the
    envelope's, of `objective` and not in the weights. C and P are still formed in full.
    """

    rank: int = static(4)
    """The number of hubs through which all mass moves."""

    gradients: ClassVar[tuple[str, ...]] = ("envelope",)

    def check(self) -> None:
        require_count("rank", self.rank)

    def solve(self, arrays: Any, a: Array, b: Array, solver: Solver) -> Transport:
        a, b = constant((a, b), "Low-rank transport has no gradient in the weights.")
        costs = _standardised(jax.lax.stop_gradient(arrays), a, b)
        problem = LinearProblem(Geometry(costs), a, b)
        projection: dict[str, Any] = {"tolerance": solver.tolerance / 10}
        if solver.iterations:
            projection = dict.fromkeys(("min_iter", "inner_iter", "max_iter"), _PROJECTIONS)
        descent = LRSinkhorn(self.rank, gamma=_GAMMA, gamma_rescale=False, kwargs_dys=projection)
        start = _clustered(costs, a, b, self.rank)
        blank = descent.init_state(problem, start)

        def plan_of(factors: Any) -> Array:
            q, r, g = factors
            return on_support(q / g[None] @ r.T, a, b)

        def step(factors: Any) -> tuple[Any, Array]:
            q, r, g = factors
            state = descent.lse_step(problem, blank.set(q=q, r=r, g=g), 0)
            moved = jnp.abs(state.q - q).sum() + jnp.abs(state.r - r).sum()
            return (state.q, state.r, state.g), moved

        factors, change, count = solver.iterate(step, start, solver.iterations or 0, _MOST_STEPS)
        plan = plan_of(jax.lax.stop_gradient(factors))
        cost = optimal_value(lambda plan, costs: (plan * costs).sum(), plan, arrays, "envelope")
        error = marginal_error(plan, a, b)
        converged = jnp.maximum(error, change) < solver.tolerance
        return Transport(plan, cost, cost, error, converged, count)


def _standardised(costs: Array, a: Array, b: Array) -> Array:
    """Without row and column means, and at most 1 in size, so that one step size suits all."""
    costs = costs - (costs @ b)[:, None]
    costs = on_support(costs - (a @ costs)[None], a, b)
    largest = jnp.abs(costs).max()
    return costs / jnp.where(largest > 0, largest, 1)


def _clustered(costs: Array, a: Array, b: Array, rank: int) -> tuple[Array, Array, Array]:
    """Factors round rows that lie far apart. Unlike random ones, they ignore order and padding."""

    def distances(row: Array) -> Array:
        return jnp.square(costs - row[None]) @ b

    def next_hub(nearest: Array, _: None) -> tuple[Array, Array]:
        to_hub = distances(costs[jnp.where(a != 0, nearest, -1).argmax()])
        return jnp.minimum(nearest, to_hub), to_hub

    def shares(weights: Array, preferences: Array) -> Array:
        spread = jnp.sqrt(weights @ preferences.var(1)) + 1e-6
        return weights[:, None] * jax.nn.softmax(_SHARPNESS * preferences / spread)

    from_mean = distances(jnp.zeros_like(b))
    _, to_hubs = jax.lax.scan(next_hub, 4 + from_mean, length=rank)
    q = shares(a, -to_hubs.T)
    g = q.sum(0)
    return q, shares(b, -costs.T @ q / g[None]), g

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
from tomo_jax.ot.problem import Problem, Transport, marginal_error, marginals
from tomo_jax.ot.solver import Solver, static

_MOST_STEPS = 5000
_PROJECTIONS = 20
_SHARPNESS = 2.0
_STEP_SIZE = 10.0
_LEAST_HUB = 1e-12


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

        def step(state: Any) -> tuple[Any, Array]:
            (q, r, g), prices = state
            descent = _Descent(self.rank, prices)
            new = descent.lse_step(problem, descent.init_state(problem, (q, r, g)), 0)
            moved = jnp.abs(new.q - q).sum() + jnp.abs(new.r - r).sum()
            unequal = jnp.abs(new.q.sum(0) - new.g).sum() + jnp.abs(new.r.sum(0) - new.g).sum()
            return ((new.q, new.r, new.g), descent.prices), jnp.maximum(moved, unequal)

        start = _clustered(costs, a, b, self.rank), jnp.zeros((2, self.rank), a.dtype)
        ((q, r, g), _), change, count = solver.iterate(
            step, start, solver.iterations or 0, _MOST_STEPS
        )
        plan = q / g[None] @ r.T
        cost = optimal_value(lambda plan, costs: (plan * costs).sum(), plan, arrays, "envelope")
        error = marginal_error(marginals(plan), a, b)
        converged = jnp.maximum(error, change) < solver.tolerance
        return Transport(plan, cost, cost, error, converged, count)


class _Descent(LRSinkhorn):
    """ott's step, with a projection that starts from the last step's prices of the hubs.

    ott's own starts afresh and branches on its error. Cut to a fixed length, it never converges.
    """

    def __init__(self, rank: int, prices: Array) -> None:
        super().__init__(rank, gamma=_STEP_SIZE, gamma_rescale=False)
        self.prices = prices

    def dykstra_update_lse(  # type: ignore[override]
        self, c_q: Any, c_r: Any, h: Any, gamma: Any, ot_prob: Any
    ) -> tuple[Array, Array, Array]:
        def factors(prices: Array) -> tuple[Array, Array]:
            q = ot_prob.a[:, None] * jax.nn.softmax(prices[0] - gamma * c_q)
            return q, ot_prob.b[:, None] * jax.nn.softmax(prices[1] - gamma * c_r)

        def project(_: Any, prices: Array) -> Array:
            """Moves each hub's intake, output and size to their geometric mean."""
            flows = jnp.log(jnp.stack([f.sum(0) for f in factors(prices)]) + _LEAST_HUB)
            size = jnp.maximum(gamma * h - prices.sum(0), jnp.log(_LEAST_HUB))
            return prices + (flows.sum(0) + size) / 3 - flows

        self.prices = jax.lax.fori_loop(0, _PROJECTIONS, project, self.prices)
        q, r = factors(self.prices)
        return q, r, (q.sum(0) + r.sum(0)) / 2 + _LEAST_HUB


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

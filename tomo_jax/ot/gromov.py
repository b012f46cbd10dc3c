"""Transport between graphs: Sinkhorn on one linearisation after another.

ott's own outer loop halves the quadratic term's gradient and takes edges to be symmetric, so its
fixed point does not minimise the objective here, and the envelope theorem would not hold at it.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.ot.checks import require_count, require_number
from tomo_jax.ot.cloud import Cloud, on_support
from tomo_jax.ot.costs import Cost, without_offsets
from tomo_jax.ot.gradients import optimal_value
from tomo_jax.ot.problem import Problem, Transport
from tomo_jax.ot.sinkhorn import Dual, find_potentials, plan_at, solution
from tomo_jax.ot.solver import Solver, static

_MOST_STEPS = 500


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GromovWasserstein(Problem):
    """min Σ (X_ik − Y_jl)²·P_ij·P_kl + ε·KL(P ‖ a⊗b), for edges X and Y (Peyré et al., 2016).

    Only the edges are compared, so the clouds may differ in dimension. `cost` is the sum. The
    problem is not convex: this is the stationary point reached from a⊗b.
    """

    steps: int = static(10)
    """Linearisations when `iterations` is set, each with that many Sinkhorn iterations."""

    needs_points: ClassVar[bool] = True

    def check(self) -> None:
        require_count("steps", self.steps)

    def arrays(self, x: Cloud, y: Cloud, cost: Cost) -> Any:
        if cost.reads_labels:
            raise ValueError("class_cost compares nodes, so it needs fused Gromov-Wasserstein.")
        return _edges(x, cost), _edges(y, cost)

    def solve(self, arrays: Any, a: Array, b: Array, solver: Solver) -> Transport:
        no_costs = jnp.zeros((len(a), len(b)), a.dtype)
        return FusedGromovWasserstein(1.0, self.steps).solve((no_costs, *arrays), a, b, solver)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FusedGromovWasserstein(Problem):
    """min (1 − α)·⟨P, C⟩ + α·Σ (X_ik − Y_jl)²·P_ij·P_kl + ε·KL(P ‖ a⊗b) (Vayer et al., 2019).

    It compares both the nodes and the edges X and Y. `cost` is the first two terms.
    """

    alpha: Any = 0.5
    """The share of the edges, from 0 to 1."""
    steps: int = static(10)
    """As in `GromovWasserstein`."""

    needs_points: ClassVar[bool] = True

    def check(self) -> None:
        require_number("alpha", self.alpha, lambda alpha: 0 <= alpha <= 1, "from 0 to 1")
        require_count("steps", self.steps)

    def arrays(self, x: Cloud, y: Cloud, cost: Cost) -> Any:
        return super().arrays(x, y, cost), _edges(x, cost), _edges(y, cost)

    def solve(self, arrays: Any, a: Array, b: Array, solver: Solver) -> Transport:
        costs, x_edges, y_edges = arrays
        alpha, epsilon = jnp.asarray(self.alpha, a.dtype), solver.epsilon
        reduced, rows, columns = without_offsets(costs, a, b, solver)
        # With the marginals fixed, only the product of the centred edges depends on the plan.
        x_mean, y_mean = a @ x_edges @ a, b @ y_edges @ b
        x_edges, y_edges = x_edges - x_mean, y_edges - y_mean
        spread = jnp.square(x_mean - y_mean) + a @ x_edges**2 @ a + b @ y_edges**2 @ b
        graphs = _Graphs((1 - alpha) / epsilon * reduced, alpha / epsilon * x_edges, y_edges, a, b)

        value, solved, change = _minimise(graphs, solver, self.steps)
        plan = solved.plan
        return solved._replace(
            cost=(1 - alpha) * (plan * costs).sum() + alpha * spread + epsilon * graphs.bend(plan),
            objective=epsilon * value + (1 - alpha) * (a @ rows + b @ columns) + alpha * spread,
            converged=solved.converged & (change < solver.tolerance),
        )


def _edges(cloud: Cloud, cost: Cost) -> Array:
    edges = cloud.edges
    if edges is None:
        edges = dataclasses.replace(cost, class_cost=0.0)(cloud, cloud)
    return on_support(edges, cloud.weights, cloud.weights)


class _Graphs(NamedTuple):
    """min ⟨P, costs⟩ + bend(P) + KL(P ‖ a⊗b)."""

    costs: Array
    x_edges: Array
    y_edges: Array
    a: Array
    b: Array

    def bend(self, plan: Array) -> Array:
        return -2 * (self.x_edges @ plan @ self.y_edges.T * plan).sum()

    def linearised(self, plan: Array) -> Dual:
        slopes = self.costs + jax.grad(self.bend)(plan)
        return Dual(on_support(slopes, self.a, self.b), self.a, self.b)

    def stride(self, plan: Array, better: Array) -> Array:
        """How far to go towards the linearisation's plan, by Newton's rule and at most all the way.

        Squared distances bend downwards. Other edges may not, and full steps then swing for ever.
        """
        tiny = jnp.finfo(plan.dtype).tiny ** 0.25  # Derivatives divide by its powers.
        gain = ((better - plan) * (jnp.log(better + tiny) - jnp.log(plan + tiny))).sum() + tiny
        return gain / (gain + 2 * jnp.maximum(self.bend(better - plan), 0))


def _minimise(graphs: _Graphs, solver: Solver, steps: int) -> tuple[Array, Transport, Array]:
    """The least value, the last linearisation's transport, and how far it moved the plan."""
    held = solver.held(graphs)

    def step(state: Any) -> tuple[Any, Array]:
        _, plan, (f, _), count = state
        dual = held.linearised(plan)
        potentials, iterations = find_potentials(dual, solver, f)
        better = dual.plan(potentials)
        moved = plan + held.stride(plan, better) * (better - plan)
        return (plan, moved, potentials, count + iterations), jnp.abs(better - plan).sum()

    product = jnp.outer(held.a, held.b)
    potentials = jnp.zeros_like(held.a), jnp.zeros_like(held.b)
    (guess, _, potentials, count), change, _ = solver.iterate(
        step, (product, product, potentials, jnp.zeros((), jnp.int32)), steps, _MOST_STEPS
    )

    def transport_from(plan: Array, data: Any) -> Transport:
        graphs, *solved = data
        return solution(graphs.linearised(plan), *solved)

    def value(plan: Array, data: Any) -> Array:
        # The linearisation counts the quadratic term twice.
        return transport_from(plan, data).objective - data[0].bend(plan)

    data = graphs, potentials, count, solver
    if solver.gradient == "implicit":
        guess = jax.lax.custom_root(
            lambda plan: plan - plan_at(graphs.linearised(plan), potentials, solver),
            guess,
            lambda _, found: found,
            functools.partial(_solve_linear, solver=jax.lax.stop_gradient(solver), steps=steps),
        )
    solved = transport_from(guess, data)
    return optimal_value(value, guess, data, solver.gradient), solved, change


def _solve_linear(
    matrix: Callable[[Array], Array], target: Array, solver: Solver, steps: int
) -> Array:
    """Solves (I − J)·x = target by the outer loop's own damped steps, so it converges as that does.

    Returns the best step: on a symmetric graph the plan can be a saddle, where they diverge.
    """

    def by_steps(matrix: Callable[[Array], Array], target: Array) -> Array:
        size = jnp.abs(target).sum() + jnp.finfo(target.dtype).tiny

        def step(state: Any) -> tuple[Any, Array]:
            x, residual, best, least = state
            image, square = matrix(residual), jnp.vdot(residual, residual)
            curvature = jnp.vdot(residual, image)
            stride = jnp.where(curvature > square, square / curvature, 1)
            x, residual = x + stride * residual, residual - stride * image
            error = jnp.abs(residual).sum()
            return (x, residual, jnp.where(error < least, x, best), jnp.fmin(error, least)), error

        zero = jnp.zeros_like(target)
        start = zero, target / size, zero, jnp.full_like(size, jnp.inf)
        return size * solver.iterate(step, start, 2 * steps, _MOST_STEPS)[0][2]

    return jax.lax.custom_linear_solve(matrix, target, by_steps, by_steps)

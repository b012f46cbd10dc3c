"""The problems that Sinkhorn's algorithm solves directly."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.ot.checks import require_positive
from tomo_jax.ot.cloud import Cloud, on_support, support
from tomo_jax.ot.costs import Cost, least, without_offsets
from tomo_jax.ot.problem import Problem, Transport
from tomo_jax.ot.sinkhorn import Dual, find_potentials, solution
from tomo_jax.ot.solver import Solver, static


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Entropic(Problem):
    """OT(x, y) = min ⟨P, C⟩ + ε·KL(P ‖ a⊗b), over plans with marginals a and b (Cuturi, 2013)."""

    def solve(self, arrays: Any, a: Array, b: Array, solver: Solver) -> Transport:
        reduced, rows, columns = without_offsets(arrays, a, b, solver)
        dual = Dual(reduced / solver.epsilon, a, b)
        solved = solution(dual, *find_potentials(dual, solver), solver)
        return solved._replace(
            cost=(solved.plan * arrays).sum(),
            objective=solver.epsilon * solved.objective + a @ rows + b @ columns,
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Divergence(Problem):
    """The Sinkhorn divergence, OT(x, y) − ½·OT(x, x) − ½·OT(y, y) (Feydy et al., 2019).

    It is zero between a cloud and itself, so training on it does not shrink the cloud. `plan` and
    `cost` are those of OT(x, y); the error and the iterations are the largest of the three.
    """

    needs_points: ClassVar[bool] = True

    def arrays(self, x: Cloud, y: Cloud, cost: Cost) -> Any:
        return [Entropic().arrays(*pair, cost) for pair in ((x, y), (x, x), (y, y))]

    def solve(self, arrays: Any, a: Array, b: Array, solver: Solver) -> Transport:
        parts = [
            Entropic().solve(costs, *weights, solver)
            for costs, weights in zip(arrays, ((a, b), (a, a), (b, b)), strict=True)
        ]
        across, within_x, within_y = parts
        error = jnp.stack([part.marginal_error for part in parts]).max()
        return across._replace(
            objective=across.objective - (within_x.objective + within_y.objective) / 2,
            marginal_error=error,
            converged=error < solver.tolerance,
            iterations=jnp.stack([part.iterations for part in parts]).max(),
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Unbalanced(Problem):
    """min ⟨P, C⟩ + ε·KL(P ‖ a⊗b) + ρ·KL(P1 ‖ a) + ρ·KL(Pᵀ1 ‖ b) (Chizat et al., 2018).

    A point with no good partner can keep its mass. A constant c added to the costs leaves the
    plan's shape and scales it by exp(−c / (2ρ + ε)). The marginal error is relative to its mass.
    """

    rho: Any = 1.0
    """In the units of the costs. Mass stays put where moving it costs much more than 2ρ."""
    normalise: bool = static(True)
    """False takes the weights as they are, and counts 1 for a point that was given none."""

    def check(self) -> None:
        require_positive("rho", self.rho)

    def scaled(self, weights: Array) -> Array:
        return super().scaled(weights) if self.normalise else weights

    def solve(self, arrays: Any, a: Array, b: Array, solver: Solver) -> Transport:
        epsilon, rho = solver.epsilon, jnp.asarray(self.rho, arrays.dtype)
        # The least cost and the total masses only scale the plan, so the solver sees neither.
        offset, mass_a, mass_b = least(solver.held(arrays), a, b), a.sum(), b.sum()
        reduced = on_support(arrays - offset, a, b)
        # Free padding would draw all the mass from points that are far from any real partner.
        padded = jnp.where(support(a, b), reduced, jax.lax.stop_gradient(reduced.max()))
        dual = Dual(padded / epsilon, a / mass_a, b / mass_b, epsilon / rho)
        solved = solution(dual, *find_potentials(dual, solver), solver)

        stiffness = 2 * rho + epsilon
        log_scale = ((rho + epsilon) * jnp.log(mass_a * mass_b) - offset) / stiffness
        plan = jnp.exp(log_scale) * solved.plan
        surplus = rho * (mass_a + mass_b - 2) + epsilon * (mass_a * mass_b - 1)
        objective = jnp.exp(log_scale) * epsilon * solved.objective
        objective += surplus - stiffness * jnp.expm1(log_scale)
        return solved._replace(plan=plan, cost=(plan * arrays).sum(), objective=objective)

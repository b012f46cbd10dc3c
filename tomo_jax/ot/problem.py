"""What every problem takes and gives."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.ot.cloud import Cloud, on_support
from tomo_jax.ot.costs import Cost
from tomo_jax.ot.gradients import GRADIENTS
from tomo_jax.ot.solver import Solver


class Transport(NamedTuple):
    """A solved problem. If either side is empty, it has converged and all else is zero."""

    plan: Array
    """[n, m]: the mass P that moves from each point of x to each of y."""
    cost: Array
    """⟨P, C⟩, or what the problem puts in its place."""
    objective: Array
    """The value that the problem minimises, regulariser included. The one to train on."""
    marginal_error: Array
    """The L1 distance of the plan's row and column sums from those of the optimum."""
    converged: Array
    """Whether the marginal error, and the last change of any outer loop, is below `tolerance`."""
    iterations: Array
    """How many were run."""

    @property
    def entropy(self) -> Array:
        """−Σ p·log p in nats, for the plan scaled to sum to one."""
        shares = self._shares
        return -(shares * jnp.log(jnp.where(shares > 0, shares, 1))).sum((-2, -1))

    @property
    def diagonal_mass(self) -> Array:
        """The share of the plan that moves from point i to point i."""
        return jnp.trace(self._shares, axis1=-2, axis2=-1)

    @property
    def _shares(self) -> Array:
        total = self.plan.sum((-2, -1), keepdims=True)
        return self.plan / jnp.where(total > 0, total, 1)


class Problem(abc.ABC):
    """What is minimised. Below, C is the cost matrix, and a and b are the weights."""

    gradients: ClassVar[tuple[str, ...]] = GRADIENTS
    needs_points: ClassVar[bool] = False
    iterative: ClassVar[bool] = True

    def check(self) -> None:  # noqa: B027
        """Refuses bad fields. JAX also builds problems from placeholders, so `__init__` cannot."""

    def arrays(self, x: Cloud, y: Cloud, cost: Cost) -> Any:
        """What `solve` reads of the clouds, with zeros for padding."""
        return on_support(cost(x, y), x.weights, y.weights)

    def scaled(self, weights: Array) -> Array:
        return weights / weights.sum()

    @abc.abstractmethod
    def solve(self, arrays: Any, a: Array, b: Array, solver: Solver) -> Transport:
        """Neither side is empty, and the weights are `scaled`."""


def marginals(plan: Array) -> tuple[Array, Array]:
    return plan.sum(1), plan.sum(0)


def marginal_error(sums: tuple[Array, Array], a: Array, b: Array) -> Array:
    return jnp.abs(sums[0] - a).sum() + jnp.abs(sums[1] - b).sum()

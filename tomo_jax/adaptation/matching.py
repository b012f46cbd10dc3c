"""The transport loss between source and target embeddings."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tomo_jax import ot
from tomo_jax.ops.masked import discounted_mean, unit, weighted_mean


class Cloud(NamedTuple):
    points: Float[Array, "*problems n d"]
    masses: Float[Array, "*problems n"]


@dataclasses.dataclass(frozen=True)
class Matcher:
    epsilon: float
    iterations: int

    def __call__(
        self, source: Cloud, target: Cloud, off_diagonal_cost: float = 0.0
    ) -> tuple[Array, dict[str, Array], Array]:
        """The mean Sinkhorn objective over a batch of problems, diagnostics, and the plans.

        Points are scaled to unit length and the source is held still, so the loss cannot fall by
        shrinking or collapsing both. A problem counts as much as its target's mean mass.
        """
        anchors, movers = jax.lax.stop_gradient(unit(source.points)), unit(target.points)

        def solve(x: Array, a: Array, y: Array, b: Array) -> ot.Transport:
            costs = ot.squared_distances(x, y) + off_diagonal_cost * (1 - jnp.eye(len(x), len(y)))
            return ot.solve(costs, a, b, epsilon=self.epsilon, iterations=self.iterations)

        batched = solve
        for _ in source.masses.shape[:-1]:
            batched = jax.vmap(batched)
        solved = batched(anchors, source.masses, movers, target.masses)

        confidence = weighted_mean(target.masses, target.masses > 0, axis=-1)
        weights = confidence * (source.masses > 0).any(-1)
        diagonal = jnp.trace(solved.plan, axis1=-2, axis2=-1)
        diagnostics = {
            "marginal_error": weighted_mean(solved.marginal_error, weights > 0),
            "diagonal_mass": weighted_mean(diagonal, weights > 0),
            "target_variance": _variance(movers, target.masses > 0),
            "source_variance": _variance(anchors, source.masses > 0),
        }
        return discounted_mean(solved.objective, weights), diagnostics, solved.plan


def _variance(unit_vectors: Array, present: Array) -> Array:
    """The total variance of the present vectors: near 1 when spread out, 0 when collapsed."""
    flat, weights = unit_vectors.reshape(-1, unit_vectors.shape[-1]), present.reshape(-1, 1)
    deviations = flat - weighted_mean(flat, weights, axis=0)[None]
    return weighted_mean(jnp.square(deviations), weights, axis=0).sum()

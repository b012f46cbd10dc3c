"""The transport loss between source and target embeddings."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax import ot
from tomo_jax.ops.masked import discounted_mean, unit, weighted_mean

OwnProblem = Callable[[ot.Cloud, ot.Cloud, Callable[..., ot.Transport]], ot.Transport | Array]
"""(source, target, `ot.transport` with the run's settings) → a transport, or only a loss."""


class Match(NamedTuple):
    loss: Array
    diagnostics: dict[str, Array]
    plans: Array | None
    """None if a user's function returns only a loss."""


@dataclasses.dataclass(frozen=True)
class Matcher:
    """The fields are `ot.transport`'s arguments, and the problem may be the user's function."""

    epsilon: float
    iterations: int
    problem: ot.Problem | OwnProblem = dataclasses.field(default_factory=ot.Entropic)
    cost: str | Callable[[Array, Array], Array] = "sqeuclidean"
    class_cost: float = 0.0
    gradient: str = "auto"
    tolerance: float = 1e-3

    def __call__(self, source: ot.Cloud, target: ot.Cloud, key: Array | None = None) -> Match:
        """The mean objective over clouds with weights and any leading axes, one problem each.

        Points are scaled to unit length and the source is held still, so the loss cannot fall by
        shrinking or collapsing both. A problem counts as much as its target's mean weight.
        """
        source, target = jax.lax.stop_gradient(_rescaled(source)), _rescaled(target)
        batched = functools.partial(self._solve, key=key)
        for _ in source.weights.shape[:-1]:
            batched = jax.vmap(batched)
        solved = batched(source, target._replace(weights=jax.lax.stop_gradient(target.weights)))

        confidence = weighted_mean(target.weights, target.weights > 0, axis=-1)
        weights = confidence * (source.weights > 0).any(-1)
        diagnostics = {
            "target_variance": _variance(target.points, target.weights > 0),
            "source_variance": _variance(source.points, source.weights > 0),
        }
        if not isinstance(solved, ot.Transport):
            return Match(discounted_mean(solved, weights), diagnostics, None)
        for name, values in _measures(jax.lax.stop_gradient(solved), source, target).items():
            diagnostics[name] = weighted_mean(values.astype(jnp.float32), weights > 0)
        return Match(discounted_mean(solved.objective, weights), diagnostics, solved.plan)

    def _solve(self, source: ot.Cloud, target: ot.Cloud, key: Array | None) -> Any:
        settings = dict(vars(self))
        problem = settings.pop("problem")
        transport: Any = functools.partial(ot.transport, **settings)
        if isinstance(problem, ot.Sliced):
            # The embedding would learn to agree only along lines that never change.
            problem = dataclasses.replace(problem, key=key)
        if isinstance(problem, ot.Problem):
            return transport(source, target, problem=problem)
        return _on_any_pair(functools.partial(_checked, problem, transport), source, target)


def _rescaled(cloud: ot.Cloud) -> ot.Cloud:
    """Unit vectors, and each node's strongest edge at 1, so that one ε suits graphs of any size."""
    edges = cloud.edges
    if edges is not None:
        edges = edges / jnp.maximum(jnp.abs(edges).max(-1, keepdims=True), 1e-6)
    return cloud._replace(points=unit(cloud.points), edges=edges)


def _checked(problem: OwnProblem, transport: Any, source: ot.Cloud, target: ot.Cloud) -> Any:
    result = problem(source, target, transport)
    loss = result.objective if isinstance(result, ot.Transport) else result
    if getattr(loss, "shape", None) != ():
        raise TypeError(f"A problem must return an ot.Transport or a scalar loss, not {loss!r}.")
    return result


def _on_any_pair(function: Any, source: ot.Cloud, target: ot.Cloud) -> Any:
    """Spares a function empty clouds: its weights sum to one, and a dummy's result is dropped."""
    solvable = source.weights.any() & target.weights.any()

    def given(cloud: ot.Cloud) -> ot.Cloud:
        weights = jnp.where(solvable, cloud.weights, 1)
        # Selecting, unlike a weight of zero, also keeps out a gradient that is NaN.
        cloud = jax.tree.map(lambda x: jnp.where(solvable, x, jax.lax.stop_gradient(x)), cloud)
        return cloud._replace(weights=weights / weights.sum())

    result = function(given(source), given(target))
    return jax.tree.map(lambda part: jnp.where(solvable, part, jnp.zeros_like(part)), result)


def _measures(solved: ot.Transport, source: ot.Cloud, target: ot.Cloud) -> dict[str, Array]:
    mass, diagonal = solved.plan.sum((-2, -1)), solved.diagonal_mass
    if source.labels is not None and target.labels is not None:
        alike = source.labels[..., None] == target.labels[..., None, :]
        diagonal = (solved.plan * alike).sum((-2, -1)) / jnp.where(mass > 0, mass, 1)
    return {
        "iterations": solved.iterations,
        "marginal_error": solved.marginal_error,
        "unconverged": ~solved.converged,
        "plan_entropy": solved.entropy,
        "plan_mass": mass,
        "diagonal_mass": diagonal,
    }


def _variance(unit_vectors: Array, present: Array) -> Array:
    """The total variance of the present vectors: near 1 when spread out, 0 when collapsed."""
    flat, weights = unit_vectors.reshape(-1, unit_vectors.shape[-1]), present.reshape(-1, 1)
    deviations = flat - weighted_mean(flat, weights, axis=0)[None]
    return weighted_mean(jnp.square(deviations), weights, axis=0).sum()

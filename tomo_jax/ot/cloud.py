"""Weighted points, and what makes their padding harmless."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tomo_jax.ot.checks import is_traced, require_shape


class Cloud(NamedTuple):
    """Points with weights and classes. With edges, it is a graph.

    A point of weight zero is padding: what its slot holds, NaN included, changes no value and no
    gradient, and it gets a gradient of zero.
    """

    points: Any
    """[n, d]."""
    weights: Any = None
    """[n], not negative; equal by default. They are scaled to sum to one."""
    labels: Any = None
    """[n] classes, which `class_cost` reads."""
    edges: Any = None
    """[n, n], directed or not, which Gromov-Wasserstein reads. By default, the costs between the
    cloud's own points."""


def checked_weights(name: str, weights: Any, mask: Any, count: int, dtype: Any) -> Array:
    """[count] weights, zero where masked. A negative one that only tracing hid becomes NaN."""
    weights = np.ones(count) if weights is None else weights
    mask = np.ones(count, bool) if mask is None else mask
    require_shape(name, weights, (count,))
    if not is_traced(weights, mask):
        kept = np.asarray(weights, float)[np.asarray(mask, bool)]
        if (bad := kept[~np.isfinite(kept) | (kept < 0)]).size:
            raise ValueError(f"{name} must be finite and not negative, but one is {bad[0]}.")
    return _masked(jnp.asarray(weights, dtype), jnp.asarray(mask, bool))


@jax.jit
def _masked(weights: Array, mask: Array) -> Array:
    return jnp.where(mask, jnp.where(weights < 0, jnp.nan, weights), 0)


def checked_cloud(name: str, given: Any, mask: Any) -> Cloud:
    """A cloud with weights, in at least single precision, from a cloud or its points."""
    cloud = given if isinstance(given, Cloud) else Cloud(given)
    points = jnp.asarray(cloud.points)
    if points.ndim != 2:
        raise ValueError(f"{name} must have shape [n, d], not {points.shape}. For a batch, vmap.")
    count, dtype = len(points), jnp.promote_types(points.dtype, jnp.float32)

    def optional(part: str, array: Any, *shape: int) -> Array | None:
        if array is None:
            return None
        require_shape(part, array, shape)
        return jnp.asarray(array)

    optional(f"{name}_mask", mask, count)
    return Cloud(
        points.astype(dtype),
        checked_weights(f"{name}'s weights", cloud.weights, mask, count, dtype),
        optional(f"{name}'s labels", cloud.labels, count),
        optional(f"{name}'s edges", cloud.edges, count, count),
    )


@jax.jit
def with_harmless_padding(x: Cloud, y: Cloud) -> tuple[Cloud, Cloud]:
    """Puts a real point in each padded slot, so that any cost is as smooth there as on the data."""
    solvable = x.weights.any() & y.weights.any()

    def filled(cloud: Cloud, stand_in: float) -> Cloud:
        kept = (solvable & (cloud.weights != 0))[:, None]
        first = kept & (kept.cumsum(0) == 1)
        real = jnp.where(solvable, jnp.where(first, cloud.points, 0).sum(0), stand_in)
        return cloud._replace(
            points=jnp.where(kept, cloud.points, jax.lax.stop_gradient(real)[None])
        )

    return filled(x, 1.0), filled(y, -1.0)


@jax.jit
def on_support(matrix: Array, a: Array, b: Array) -> Array:
    """The matrix with zeros in the rows and columns of padding."""
    return jnp.where(support(a, b), matrix, 0)


def support(a: Array, b: Array) -> Array:
    return (a != 0)[:, None] & (b != 0)[None]

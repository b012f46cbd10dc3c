"""Reductions that stay finite, with finite gradients, on empty sets and zero vectors."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def weighted_mean(values: Array, weights: Array, axis: int | None = None) -> Array:
    """Σ w·v / Σ w, and zero where all weights are zero. Weights broadcast to the values."""
    weights = jnp.broadcast_to(weights, values.shape).astype(values.dtype)
    total = weights.sum(axis)
    return (values * weights).sum(axis) / jnp.where(total > 0, total, 1)


def discounted_mean(values: Array, weights: Array) -> Array:
    """Σ w·v over the number of non-zero weights, so that small weights give a small result."""
    return weighted_mean(values * weights, weights > 0)


def masked_softmax(logits: Float[Array, "*n k"], mask: Bool[Array, "..."]) -> Float[Array, "*n k"]:
    """Softmax over the unmasked entries of the last axis; zeros where all are masked."""
    return jnp.where(mask, jax.nn.softmax(jnp.where(mask, logits, -1e30)), 0)


def unit(vectors: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
    """Scales vectors to length one. The zero vector stays zero."""
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-8)


def pick(rows: Float[Array, "n d"], index: Int[Array, "m"]) -> Float[Array, "m d"]:
    """`rows[index]` for a few rows, as a masked sum: a TPU gathers one row at a time."""
    chosen = index[:, None] == jnp.arange(len(rows))[None]
    return jnp.where(chosen[..., None], rows[None], 0).sum(1)

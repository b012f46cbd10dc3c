"""Boxes as offsets from reference boxes, and the loss on those offsets."""

import math

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from tomo_jax.ops.boxes import centre, sides

_LARGEST_LOG_GROWTH = math.log(1000 / 16)
_LEAST_SIDE = 1e-3  # Padding has no size, and its logarithm must stay finite.
_SMOOTH_L1_KNEE = 1 / 9

Gains = tuple[float, float]
"""The factors on the shift of the centre and on the log of the growth."""


def encode(boxes: Float[Array, "... 4"], references: Float[Array, "... 4"], gains: Gains) -> Array:
    size, reference_size = (jnp.maximum(sides(b), _LEAST_SIDE) for b in (boxes, references))
    shift = (centre(boxes) - centre(references)) / reference_size
    return jnp.concatenate([gains[0] * shift, gains[1] * jnp.log(size / reference_size)], axis=-1)


def decode(
    offsets: Float[Array, "... 4"], references: Float[Array, "... 4"], gains: Gains
) -> Array:
    middle = centre(references) + offsets[..., :2] / gains[0] * sides(references)
    growth = jnp.exp(jnp.minimum(offsets[..., 2:] / gains[1], _LARGEST_LOG_GROWTH))
    half = growth * sides(references) / 2
    return jnp.concatenate([middle - half, middle + half], axis=-1)


def offset_loss(offsets: Float[Array, "... 4"], wanted: Float[Array, "... 4"]) -> Array:
    """Smooth L1, summed over the four offsets."""
    return optax.huber_loss(offsets, wanted, delta=_SMOOTH_L1_KNEE).sum(-1) / _SMOOTH_L1_KNEE

"""Geometry of xyxy boxes. Leading axes broadcast."""

import jax.numpy as jnp
from jaxtyping import Array, Float

_MIN_AREA = 1e-7


def area(boxes: Float[Array, "*n 4"]) -> Float[Array, "*n"]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def sides(boxes: Float[Array, "*n 4"]) -> Float[Array, "*n 2"]:
    return boxes[..., 2:] - boxes[..., :2]


def centre(boxes: Float[Array, "*n 4"]) -> Float[Array, "*n 2"]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def side_distances(points: Float[Array, "... 2"], boxes: Float[Array, "... 4"]) -> Array:
    """Distances to the left, top, right and bottom sides; all positive inside the box."""
    return jnp.concatenate([points - boxes[..., :2], boxes[..., 2:] - points], axis=-1)


def _overlap_and_union(a: Array, b: Array) -> tuple[Array, Array]:
    shared = jnp.minimum(a[..., 2:], b[..., 2:]) - jnp.maximum(a[..., :2], b[..., :2])
    overlap = jnp.maximum(shared[..., 0], 0) * jnp.maximum(shared[..., 1], 0)
    return overlap, area(a) + area(b) - overlap


def iou(a: Float[Array, "... 4"], b: Float[Array, "... 4"]) -> Array:
    overlap, union = _overlap_and_union(a, b)
    return overlap / jnp.maximum(union, _MIN_AREA)


def generalised_iou(a: Float[Array, "... 4"], b: Float[Array, "... 4"]) -> Array:
    """IoU less the share of the enclosing box that neither covers (Rezatofighi et al., 2019)."""
    overlap, union = _overlap_and_union(a, b)
    corners = jnp.minimum(a[..., :2], b[..., :2]), jnp.maximum(a[..., 2:], b[..., 2:])
    hull = area(jnp.concatenate(corners, axis=-1))
    return overlap / jnp.maximum(union, _MIN_AREA) - (hull - union) / jnp.maximum(hull, _MIN_AREA)

"""FCOS's focal, GIoU and centre-ness losses."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from tomo_jax.models.cells import Cells
from tomo_jax.models.fcos.assignment import BACKGROUND, assign
from tomo_jax.models.head import Truth
from tomo_jax.ops.boxes import generalised_iou, side_distances
from tomo_jax.ops.masked import pick, weighted_mean


class Outputs(NamedTuple):
    class_logits: Float[Array, "batch cells classes"]
    boxes: Float[Array, "batch cells 4"]
    centreness_logits: Float[Array, "batch cells"]


def fcos_losses(cells: Cells, outputs: Outputs, truth: Truth, reach: float) -> dict[str, Array]:
    """The three losses, each summed and divided by the number of positive cells in the batch."""
    owners = jax.vmap(functools.partial(assign, cells, reach=reach))(truth.boxes, truth.valid)
    positive = owners != BACKGROUND
    index = jnp.maximum(owners, 0)
    boxes = jax.vmap(pick)(truth.boxes, index)
    wanted = jax.vmap(pick)(jax.nn.one_hot(truth.labels, outputs.class_logits.shape[-1]), owners)
    focal = optax.sigmoid_focal_loss(outputs.class_logits, wanted, alpha=0.25, gamma=2.0)
    focal *= positive[..., None] | truth.complete[:, None]
    centreness = optax.sigmoid_binary_cross_entropy(
        outputs.centreness_logits, _centreness(jnp.asarray(cells.centres)[None], boxes)
    )
    return {
        "class": focal.sum() / jnp.maximum(positive.sum(), 1),
        "box": weighted_mean(1 - generalised_iou(outputs.boxes, boxes), positive),
        "centreness": weighted_mean(centreness, positive),
    }


def _centreness(points: Array, boxes: Array) -> Array:
    distances = side_distances(points, boxes)
    near = jnp.minimum(distances[..., :2], distances[..., 2:])
    far = jnp.maximum(distances[..., :2], distances[..., 2:])
    inside = (near > 0).all(-1, keepdims=True)
    # A positive cell outside its box is the only one that box has, so it must score well.
    return jnp.sqrt(jnp.where(inside, near / jnp.where(inside, far, 1), 1).prod(-1))

"""The first stage: anchors, their losses, and the regions that they propose."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from tomo_jax.models.cells import Cells
from tomo_jax.models.faster_rcnn.coding import decode, encode, offset_loss
from tomo_jax.models.head import Truth
from tomo_jax.ops.boxes import iou, sides
from tomo_jax.ops.masked import pick
from tomo_jax.ops.nms import nms

_SCALES = (2**-1, 2**-0.5)
_ASPECTS = (0.5, 1.0, 2.0)
ANCHORS_A_CELL = len(_SCALES) * len(_ASPECTS)
_GAINS = (1.0, 1.0)
_POSITIVE_IOU, _NEGATIVE_IOU, _SUPPRESSED_IOU = 0.7, 0.3, 0.7
_SAMPLED_ANCHORS = 256
_CANDIDATES_A_PROPOSAL = 4


class AnchorOutputs(NamedTuple):
    logits: Float[Array, "*batch anchors"]
    offsets: Float[Array, "*batch anchors 4"]


class Regions(NamedTuple):
    boxes: Float[Array, "*batch n 4"]
    valid: Bool[Array, "*batch n"]


def anchor_boxes(cells: Cells, reach: float) -> Float[Array, "anchors 4"]:
    """Each cell's anchors in turn, with sides of about reach / 2 and reach / √2 strides."""
    shapes = np.array([[s / a**0.5, s * a**0.5] for s in _SCALES for a in _ASPECTS], np.float32)
    half = jnp.asarray(cells.strides)[:, None, None] * (reach / 2 * shapes[None])
    centres = cells.centres[:, None]
    return jnp.concatenate([centres - half, centres + half], axis=-1).reshape(-1, 4)


def anchor_losses(anchors: Array, outputs: AnchorOutputs, truth: Truth) -> dict[str, Array]:
    """Objectness and offsets, over 256 anchors an image of which at most half are positive.

    Every anchor is weighted by its chance of being drawn. That is the mean of the usual random
    sample, with no sort over the anchors.
    """

    def of_one_image(outputs: AnchorOutputs, truth: Truth) -> Array:
        overlaps = iou(truth.boxes[:, None], anchors[None]) * truth.valid[:, None]
        owners, overlap = overlaps.argmax(0), overlaps.max(0)
        # Anchors inside one box tie in exact arithmetic, so rounding must not choose among them.
        is_a_best = (overlaps >= (1 - 1e-5) * overlaps.max(1, keepdims=True)) & (overlaps > 0)
        positive = (overlap >= _POSITIVE_IOU) | is_a_best.any(0)
        negative = ~positive & (overlap < _NEGATIVE_IOU)

        positives = jnp.minimum(positive.sum(), _SAMPLED_ANCHORS // 2)
        negatives = jnp.minimum(negative.sum(), _SAMPLED_ANCHORS - positives)
        on_positive = positive * positives / jnp.maximum(positive.sum(), 1)
        on_negative = truth.complete.all() * negative * negatives / jnp.maximum(negative.sum(), 1)
        objectness = optax.sigmoid_binary_cross_entropy(outputs.logits, positive)
        misplacement = offset_loss(
            outputs.offsets, encode(pick(truth.boxes, owners), anchors, _GAINS)
        )
        sums = (objectness * (on_positive + on_negative)).sum(), (misplacement * on_positive).sum()
        return jnp.stack([*sums, positives + negatives])

    objectness, misplacement, sampled = jax.vmap(of_one_image)(outputs, truth).sum(0)
    sampled = jnp.maximum(sampled, 1)
    return {"objectness": objectness / sampled, "proposal": misplacement / sampled}


def propose(anchors: Array, outputs: AnchorOutputs, canvas: tuple[int, int], count: int) -> Regions:
    """Each image's best `count` regions after suppression, cut to the canvas, with no gradient."""

    def of_one_image(logits: Array, offsets: Array) -> Regions:
        # A sort stays on each device's own images, where top_k makes XLA gather the batch.
        best = jnp.argsort(-logits)[: _CANDIDATES_A_PROPOSAL * count]
        limits = np.array([canvas[::-1] * 2], np.float32)
        boxes = jnp.clip(decode(offsets[best], anchors[best], _GAINS), 0, limits)
        scores = jnp.where(sides(boxes).min(-1) >= 1, jax.nn.sigmoid(logits[best]), 0)
        kept, scores = nms(
            boxes, scores, jnp.zeros_like(best), iou_threshold=_SUPPRESSED_IOU, count=count
        )
        return Regions(boxes[kept], scores > 0)

    return jax.vmap(of_one_image)(*jax.lax.stop_gradient(outputs))

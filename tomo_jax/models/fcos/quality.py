"""FCOS with a box for each class at every cell, scored by its expected IoU (Li et al., 2020).

Structures that share a centre, such as a ventricle and its wall, then never compete for a cell.
"""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from tomo_jax.models.cells import Cells, cells_of
from tomo_jax.models.fcos.assignment import BACKGROUND, CENTRE_RADIUS, suits_level
from tomo_jax.models.fcos.network import DenseHead, decode
from tomo_jax.models.fpn import Pyramid
from tomo_jax.models.head import Candidates, Truth
from tomo_jax.ops.boxes import centre, generalised_iou, iou, sides
from tomo_jax.ops.masked import pick, weighted_mean

_OVERLAP_WEIGHT, _DISTANCE_WEIGHT = 2.0, 0.5


class QualityOutputs(NamedTuple):
    class_logits: Float[Array, "batch cells classes"]
    boxes: Float[Array, "batch cells classes 4"]


class QualityFCOS(DenseHead):
    @nn.compact
    def __call__(self, pyramid: Pyramid) -> QualityOutputs:
        logits, distances = self.towers(pyramid, 4 * self.classes)
        by_class = distances.reshape(*logits.shape, 4)
        each = jax.vmap(functools.partial(decode, cells_of(pyramid)), in_axes=2, out_axes=2)
        return QualityOutputs(logits, each(by_class))

    def losses(
        self, pyramid: Pyramid, outputs: QualityOutputs, truth: Truth, key: Array
    ) -> dict[str, Array]:
        """Quality focal, GIoU and L1 losses, each divided by the batch's positive pairs."""
        cells, logits = cells_of(pyramid), outputs.class_logits
        owners = self.owners(cells, truth.boxes, truth.labels, truth.valid)
        positive = owners != BACKGROUND
        index = jnp.maximum(owners, 0).reshape(len(owners), -1)
        boxes = jax.vmap(pick)(truth.boxes, index).reshape(outputs.boxes.shape)
        quality = jax.lax.stop_gradient(iou(outputs.boxes, boxes)) * positive
        focal = optax.sigmoid_binary_cross_entropy(logits, quality)
        focal *= jnp.square(quality - nn.sigmoid(logits)) * (positive | truth.complete[:, None])
        # GIoU barely pulls on a tiny box that it misses.
        distance = jnp.abs(outputs.boxes - boxes).mean(-1) / cells.strides[None, :, None]
        misplacement = _OVERLAP_WEIGHT * (1 - generalised_iou(outputs.boxes, boxes))
        return {
            "class": focal.sum() / jnp.maximum(positive.sum(), 1),
            "box": weighted_mean(misplacement + _DISTANCE_WEIGHT * distance, positive),
        }

    def candidates(self, pyramid: Pyramid, outputs: QualityOutputs) -> Candidates:
        return Candidates(outputs.boxes, nn.sigmoid(outputs.class_logits))

    @nn.nowrap
    def owners(self, cells: Cells, boxes: Array, labels: Array, valid: Array) -> Array:
        assign = functools.partial(assign_by_class, cells, classes=self.classes, reach=self.reach)
        return jax.vmap(assign)(boxes, labels, valid)


def assign_by_class(
    cells: Cells,
    boxes: Float[Array, "n 4"],
    labels: Int[Array, "n"],
    valid: Bool[Array, "n"],
    classes: int,
    reach: float,
) -> Int[Array, "cells classes"]:
    """The index of the box of each class that each cell of one image learns, or `BACKGROUND`.

    A box is learnt by the cells around its centre, inside it or not, on the level that suits half
    its longer side. Within a class the nearer centre wins.
    """
    strides = cells.strides[None]
    offset = jnp.abs(cells.centres[None] - centre(boxes)[:, None]) / strides[..., None]
    extent = sides(boxes).max(-1)[:, None] / (2 * strides)
    near = valid[:, None] & (offset.max(-1) < CENTRE_RADIUS) & suits_level(extent, strides, reach)
    in_class = labels[:, None] == jnp.arange(classes)[None]
    remoteness = jnp.where(near[..., None] & in_class[:, None], offset.sum(-1)[..., None], jnp.inf)
    return jnp.where(jnp.isfinite(remoteness.min(0)), remoteness.argmin(0), BACKGROUND)

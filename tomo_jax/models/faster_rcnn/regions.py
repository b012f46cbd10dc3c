"""The second stage: which regions are learnt, their features, and their losses."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tomo_jax.models.faster_rcnn.coding import encode, offset_loss
from tomo_jax.models.faster_rcnn.proposals import Regions
from tomo_jax.models.fpn import Pyramid
from tomo_jax.models.head import Truth
from tomo_jax.ops.boxes import area, iou
from tomo_jax.ops.masked import weighted_mean
from tomo_jax.ops.sampling import sample_grid

GAINS = (10.0, 5.0)
_BINS, _SAMPLES_A_BIN = 7, 2
_POOLED_LEVELS = 3
_POSITIVE_IOU, _POSITIVE_SHARE = 0.5, 0.25
# With a reach of 8 this is the rule of Lin et al.: a region of 224 pixels is read at stride 16.
_LEAST_SIDE_IN_REACHES = 1.75


class RegionOutputs(NamedTuple):
    logits: Float[Array, "batch n classes_and_background"]
    """The background comes first."""
    offsets: Float[Array, "batch n classes 4"]


class RegionTargets(NamedTuple):
    regions: Float[Array, "*batch n 4"]
    valid: Bool[Array, "*batch n"]
    labels: Int[Array, "*batch n"]
    """Zero for the background, else one more than the class."""
    offsets: Float[Array, "*batch n 4"]


def pool(
    pyramid: Pyramid, boxes: Float[Array, "batch n 4"], reach: float
) -> Float[Array, "batch n bins channels"]:
    """RoIAlign on the level that suits each region's size."""
    strides = sorted(pyramid)[:_POOLED_LEVELS]
    level = sum(area(boxes) >= (_LEAST_SIDE_IN_REACHES * reach * s) ** 2 for s in strides[1:])
    pooled = jnp.zeros((), pyramid[strides[0]].dtype)
    for index, stride in enumerate(strides):
        read = functools.partial(sample_grid, stride=stride, grid=_BINS, samples=_SAMPLES_A_BIN)
        here = jnp.expand_dims(level == index, (2, 3))
        pooled = jnp.where(here, jax.vmap(read)(pyramid[stride], boxes), pooled)
    return pooled


def sample_regions(proposals: Regions, truth: Truth, count: int, key: Array) -> RegionTargets:
    """Draws `count` of each image's proposals and true boxes, at most a quarter positive."""

    def of_one_image(proposals: Regions, truth: Truth) -> RegionTargets:
        boxes = jnp.concatenate([proposals.boxes, truth.boxes])
        valid = jnp.concatenate([proposals.valid, truth.valid])
        # The draw follows an image's boxes and not its place, so it survives splitting the batch.
        own = jax.lax.bitcast_convert_type(truth.boxes.astype(jnp.float32), jnp.uint32).sum(
            dtype=jnp.uint32
        )
        luck = jax.random.uniform(jax.random.fold_in(key, own), valid.shape)
        overlaps = iou(truth.boxes[:, None], boxes[None]) * truth.valid[:, None]
        owners, positive = overlaps.argmax(0), valid & (overlaps.max(0) >= _POSITIVE_IOU)

        luckier_positives = (positive[None] & (luck[None] > luck[:, None])).sum(1)
        eligible = jnp.where(positive, luckier_positives < _POSITIVE_SHARE * count, valid)
        chosen = jnp.argsort(-jnp.where(eligible, 1 + positive + luck, 0))[:count]
        boxes, owners, positive = boxes[chosen], owners[chosen], positive[chosen]
        return RegionTargets(
            regions=boxes,
            valid=eligible[chosen],
            labels=jnp.where(positive, truth.labels[owners] + 1, 0),
            offsets=encode(truth.boxes[owners], boxes, GAINS),
        )

    return jax.vmap(of_one_image)(proposals, truth)


def region_losses(
    outputs: RegionOutputs, targets: RegionTargets, complete: Bool[Array, "batch classes"]
) -> dict[str, Array]:
    """Cross-entropy and offsets, each summed and divided by the regions drawn in the batch.

    A region with no box may be background, or of any class whose boxes are not complete.
    """
    positive = targets.labels > 0
    wanted = targets.labels[..., None] == jnp.arange(outputs.logits.shape[-1])[None, None]
    allowed = wanted | (~positive[..., None] & jnp.pad(~complete, ((0, 0), (1, 0)))[:, None])
    entropy = -jax.nn.logsumexp(jax.nn.log_softmax(outputs.logits), axis=-1, where=allowed)
    own_offsets = (outputs.offsets * wanted[..., 1:, None]).sum(-2)
    misplacement = offset_loss(own_offsets, targets.offsets) * positive
    return {
        "class": weighted_mean(entropy, targets.valid),
        "box": weighted_mean(misplacement, targets.valid),
    }

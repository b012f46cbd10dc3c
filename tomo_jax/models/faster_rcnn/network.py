"""The Faster R-CNN head."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.models.cells import cells_of, over_all_cells
from tomo_jax.models.faster_rcnn.coding import decode
from tomo_jax.models.faster_rcnn.proposals import (
    ANCHORS_A_CELL,
    AnchorOutputs,
    Regions,
    anchor_boxes,
    anchor_losses,
    propose,
)
from tomo_jax.models.faster_rcnn.regions import (
    GAINS,
    RegionOutputs,
    pool,
    region_losses,
    sample_regions,
)
from tomo_jax.models.fpn import Pyramid
from tomo_jax.models.head import Candidates, Truth
from tomo_jax.models.layers import SMALL_WEIGHTS, Conv

_HIDDEN_UNITS_A_CHANNEL = 4


class ProposalNetwork(nn.Module):
    @nn.compact
    def __call__(self, pyramid: Pyramid) -> AnchorOutputs:
        channels = pyramid[min(pyramid)].shape[-1]
        hidden = Conv(channels, kernel_init=SMALL_WEIGHTS, name="hidden")
        predict = Conv(5 * ANCHORS_A_CELL, 1, kernel_init=SMALL_WEIGHTS, name="predict")
        values = over_all_cells(pyramid, lambda x: predict(nn.relu(hidden(x))))
        values = values.reshape(len(values), -1, 5)
        return AnchorOutputs(values[..., 0], values[..., 1:])


class BoxHead(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, pooled: Array) -> RegionOutputs:
        batch, regions, _, channels = pooled.shape
        x = pooled.reshape(batch, regions, -1)
        for layer in range(2):
            hidden = nn.Dense(
                _HIDDEN_UNITS_A_CHANNEL * channels,
                dtype=x.dtype,
                kernel_init=nn.initializers.lecun_uniform(),
                name=f"hidden{layer}",
            )
            x = nn.relu(hidden(x))
        logits = nn.Dense(self.classes + 1, kernel_init=SMALL_WEIGHTS, name="classify")(x)
        offsets = nn.Dense(4 * self.classes, kernel_init=SMALL_WEIGHTS, name="regress")(x)
        return RegionOutputs(logits, offsets.reshape(batch, regions, self.classes, 4))


class FasterRCNN(nn.Module):
    """A `Head` whose dense outputs are the anchors'. Its methods run the second stage."""

    classes: int
    reach: float
    regions: int
    """Regions an image in the second stage. Training draws them from twice as many proposals."""

    def setup(self) -> None:
        self.rpn = ProposalNetwork()
        self.box_head = BoxHead(self.classes)

    def __call__(self, pyramid: Pyramid) -> AnchorOutputs:
        return self.rpn(pyramid)

    def losses(
        self, pyramid: Pyramid, outputs: AnchorOutputs, truth: Truth, key: Array
    ) -> dict[str, Array]:
        proposals = self._propose(pyramid, outputs, 2 * self.regions)
        targets = sample_regions(proposals, truth, self.regions, key)
        second = self.box_head(pool(pyramid, targets.regions, self.reach))
        anchors = anchor_boxes(cells_of(pyramid), self.reach)
        return anchor_losses(anchors, outputs, truth) | region_losses(
            second, targets, truth.complete
        )

    def candidates(self, pyramid: Pyramid, outputs: AnchorOutputs) -> Candidates:
        regions, valid = self._propose(pyramid, outputs, self.regions)
        logits, offsets = self.box_head(pool(pyramid, regions, self.reach))
        scores = jnp.where(valid[..., None], nn.softmax(logits)[..., 1:], 0)
        return Candidates(decode(offsets, regions[:, :, None], GAINS), scores)

    def _propose(self, pyramid: Pyramid, outputs: AnchorOutputs, count: int) -> Regions:
        stride = min(pyramid)
        _, rows, columns, _ = pyramid[stride].shape
        anchors = anchor_boxes(cells_of(pyramid), self.reach)
        return propose(anchors, outputs, (rows * stride, columns * stride), count)

"""The FCOS head."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.models.cells import Cells, cells_of, over_all_cells
from tomo_jax.models.fcos.assignment import assign
from tomo_jax.models.fcos.losses import Outputs, fcos_losses
from tomo_jax.models.fpn import Pyramid
from tomo_jax.models.head import Candidates, Truth
from tomo_jax.models.layers import SMALL_WEIGHTS, Conv, Tower, recomputed

_PRIOR_PROBABILITY = 0.01


class DenseHead(nn.Module):
    """What a `Head` with two towers that all levels share is made of."""

    classes: int
    depth: int
    reach: float
    remat: bool = False

    @nn.nowrap
    def towers(self, pyramid: Pyramid, regressed: int) -> tuple[Array, Array]:
        """Each cell's class logits, and `regressed` further numbers. For a compact method."""
        prior = math.log(_PRIOR_PROBABILITY / (1 - _PRIOR_PROBABILITY))
        class_tower = recomputed(Tower, self.remat)(self.depth, name="class_tower")
        box_tower = recomputed(Tower, self.remat)(self.depth, name="box_tower")
        classify = Conv(self.classes, kernel_init=SMALL_WEIGHTS, bias_init=prior, name="classify")
        regress = Conv(regressed, kernel_init=SMALL_WEIGHTS, bias_init=1.0, name="regress")
        regression = over_all_cells(pyramid, lambda x: regress(box_tower(x)))
        return over_all_cells(pyramid, lambda x: classify(class_tower(x))), regression


class FCOS(DenseHead):
    @nn.compact
    def __call__(self, pyramid: Pyramid) -> Outputs:
        logits, regression = self.towers(pyramid, 5)  # Four side distances and the centre-ness.
        return Outputs(logits, decode(cells_of(pyramid), regression[..., :4]), regression[..., 4])

    def losses(
        self, pyramid: Pyramid, outputs: Outputs, truth: Truth, key: Array
    ) -> dict[str, Array]:
        return fcos_losses(cells_of(pyramid), outputs, truth, self.reach)

    def candidates(self, pyramid: Pyramid, outputs: Outputs) -> Candidates:
        """Scores are the geometric mean of class probability and centre-ness."""
        log_centreness = nn.log_sigmoid(outputs.centreness_logits)[..., None]
        scores = jnp.exp((nn.log_sigmoid(outputs.class_logits) + log_centreness) / 2)
        return Candidates(outputs.boxes[:, :, None], scores)

    @nn.nowrap
    def owners(self, cells: Cells, boxes: Array, labels: Array, valid: Array) -> Array:
        return jax.vmap(functools.partial(assign, cells, reach=self.reach))(boxes, valid)


def decode(cells: Cells, distances: Array) -> Array:
    """Boxes from left, top, right and bottom distances in strides.

    Only the size is held positive, not each distance, so a cell can place a tiny box beside itself.
    """
    before, after = distances[..., :2], distances[..., 2:]
    strides = cells.strides[None, :, None]
    centres = cells.centres[None] + strides * (after - before) / 2
    half_sizes = strides * nn.softplus(before + after) / 2
    return jnp.concatenate([centres - half_sizes, centres + half_sizes], axis=-1)

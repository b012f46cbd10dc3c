"""The FCOS head."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.models.fcos.cells import Cells, pyramid_cells
from tomo_jax.models.fcos.losses import Outputs, fcos_losses
from tomo_jax.models.fpn import Pyramid
from tomo_jax.models.head import Boxes, Candidates
from tomo_jax.models.layers import Conv

_PRIOR_PROBABILITY = 0.01
_CHANNELS_A_GROUP = 8
_SMALL_WEIGHTS = nn.initializers.normal(0.01)


class Tower(nn.Module):
    depth: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for layer in range(self.depth):
            x = Conv(x.shape[-1], kernel_init=_SMALL_WEIGHTS, name=f"conv{layer}")(x)
            norm = nn.GroupNorm(
                x.shape[-1] // _CHANNELS_A_GROUP, epsilon=1e-5, dtype=x.dtype, name=f"norm{layer}"
            )
            x = nn.relu(norm(x))
        return x


class FCOS(nn.Module):
    """A `Head` with two towers that all levels share."""

    classes: int
    depth: int
    reach: float

    @nn.compact
    def __call__(self, pyramid: Pyramid) -> Outputs:
        prior = math.log(_PRIOR_PROBABILITY / (1 - _PRIOR_PROBABILITY))
        class_tower = Tower(self.depth, name="class_tower")
        box_tower = Tower(self.depth, name="box_tower")
        classify = Conv(self.classes, kernel_init=_SMALL_WEIGHTS, bias_init=prior, name="classify")
        # Four side distances and the centre-ness.
        regress = Conv(5, kernel_init=_SMALL_WEIGHTS, bias_init=1.0, name="regress")

        def over_all_cells(tower: Tower, last: Conv) -> Array:
            maps = [last(tower(pyramid[stride])) for stride in sorted(pyramid)]
            flat = [x.reshape(len(x), -1, x.shape[-1]) for x in maps]
            return jnp.concatenate(flat, axis=1).astype(jnp.float32)

        regression = over_all_cells(box_tower, regress)
        boxes = _decode(_cells(pyramid), regression[..., :4])
        return Outputs(over_all_cells(class_tower, classify), boxes, regression[..., 4])

    def losses(
        self, pyramid: Pyramid, outputs: Outputs, truth: Boxes, key: Array
    ) -> dict[str, Array]:
        return fcos_losses(_cells(pyramid), outputs, truth, self.reach)

    def candidates(self, pyramid: Pyramid, outputs: Outputs) -> Candidates:
        """Scores are the geometric mean of class probability and centre-ness."""
        log_centreness = nn.log_sigmoid(outputs.centreness_logits)[..., None]
        scores = jnp.exp((nn.log_sigmoid(outputs.class_logits) + log_centreness) / 2)
        return Candidates(outputs.boxes[:, :, None], scores)


def _cells(pyramid: Pyramid) -> Cells:
    return pyramid_cells({stride: x.shape[1:3] for stride, x in pyramid.items()})


def _decode(cells: Cells, distances: Array) -> Array:
    """Boxes from left, top, right and bottom distances in strides.

    Only the size is held positive, not each distance, so a cell can place a tiny box beside itself.
    """
    before, after = distances[..., :2], distances[..., 2:]
    strides = cells.strides[None, :, None]
    centres = cells.centres[None] + strides * (after - before) / 2
    half_sizes = strides * nn.softplus(before + after) / 2
    return jnp.concatenate([centres - half_sizes, centres + half_sizes], axis=-1)

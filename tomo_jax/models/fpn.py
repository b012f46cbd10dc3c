"""The feature pyramid (Lin et al., 2017)."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.models.layers import Conv

_FINEST_LEVEL = 3

Pyramid = dict[int, Array]
"""Feature maps [batch, rows, columns, channels] by stride."""


def level_shapes(canvas: tuple[int, ...], levels: int) -> dict[int, tuple[int, ...]]:
    """Each stride's rows and columns."""
    strides = (2 ** (_FINEST_LEVEL + level) for level in range(levels))
    return {stride: tuple(-(-side // stride) for side in canvas) for stride in strides}


class FPN(nn.Module):
    """Maps features from stride 4 up to `levels` maps from P3 up."""

    channels: int
    levels: int
    fine: bool = False
    """Whether P3 also takes the four stride-4 cells that each of its own covers."""

    @nn.compact
    def __call__(self, stages: Sequence[Array]) -> Pyramid:
        maps: dict[int, Array] = {}
        above = None
        for level, stage in reversed(list(enumerate(stages[1:], _FINEST_LEVEL))):
            merged = Conv(self.channels, 1, name=f"lateral{level}")(stage)
            if self.fine and level == _FINEST_LEVEL:
                merged += Conv(self.channels, 1, name="fine")(_folded(stages[0]))
            if above is not None:
                merged += jnp.repeat(jnp.repeat(above, 2, axis=1), 2, axis=2)
            maps[level], above = Conv(self.channels, name=f"output{level}")(merged), merged
        top = max(maps)
        for level in range(top + 1, _FINEST_LEVEL + self.levels):
            below = maps[top] if level == top + 1 else nn.relu(maps[level - 1])
            maps[level] = Conv(self.channels, stride=2, name=f"output{level}")(below)
        return {2**level: maps[level] for level in sorted(maps)}


def _folded(x: Array) -> Array:
    """Each 2×2 block of cells as the channels of one."""
    batch, rows, columns, channels = x.shape
    blocks = x.reshape(batch, rows // 2, 2, columns // 2, 2 * channels).swapaxes(2, 3)
    return blocks.reshape(batch, rows // 2, columns // 2, 4 * channels)

"""VGG-16's convolutions (Simonyan and Zisserman, 2015)."""

import flax.linen as nn
from jaxtyping import Array

from tomo_jax.models.layers import Conv, relu

BLOCKS = {
    "stem": (64, 64),
    "stage1": (128, 128),
    "stage2": (256, 256, 256),
    "stage3": (512, 512, 512),
    "stage4": (512, 512, 512),
}
"""The widths of each block's convolutions. A 2×2 max-pool ends every block."""


class VGG16(nn.Module):
    """Maps normalised images to the stages' features, at strides 4, 8, 16 and 32."""

    stages: int = 4

    @nn.compact
    def __call__(self, images: Array) -> list[Array]:
        x, blocks = images, []
        for block, widths in list(BLOCKS.items())[: self.stages + 1]:
            for number, width in enumerate(widths):
                name = f"{block}_conv{number}"
                x = relu(Conv(width, kernel_init=nn.initializers.he_uniform(), name=name)(x))
            batch, rows, columns, channels = x.shape
            # The gradient of `nn.max_pool` is a scatter; this one is a mask.
            x = x.reshape(batch, rows // 2, 2, columns // 2, 2, channels).max((2, 4))
            blocks.append(x)
        return blocks[1:]

"""ResNet (He et al., 2016) with frozen norms, strided in its 3×3 convolutions as timm's is."""

import flax.linen as nn
from jaxtyping import Array

from tomo_jax.models.layers import ConvFrozenNorm, recomputed, relu
from tomo_jax.ops.pooling import rectified_max_pool

BLOCKS = {
    "resnet18": (2, 2, 2, 2),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool
    branch_scale: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, stride = self.width, self.stride
        if self.bottleneck:
            layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        else:
            layers = [(width, 3, stride), (width, 3, 1)]
        branch = x
        for number, layer in enumerate(layers[:-1], 1):
            branch = relu(ConvFrozenNorm(*layer, name=f"conv{number}")(branch))
        last = ConvFrozenNorm(*layers[-1], self.branch_scale, name=f"conv{len(layers)}")
        branch = last(branch)
        if branch.shape != x.shape:
            x = ConvFrozenNorm(branch.shape[-1], 1, stride, name="shortcut")(x)
        return relu(x + branch)


class ResNet(nn.Module):
    """Maps normalised images to the stages' features, at strides 4, 8, 16 and 32."""

    variant: str
    remat: bool = False
    stages: int = 4

    @nn.compact
    def __call__(self, images: Array) -> list[Array]:
        blocks = BLOCKS[self.variant]
        # Frozen norms do not tame random weights, so each branch starts small enough for the depth.
        branch_scale = sum(blocks) ** -0.5
        x = rectified_max_pool(ConvFrozenNorm(64, 7, 2, name="stem")(images))
        stages = []
        for stage, count in enumerate(blocks[: self.stages]):
            for block in range(count):
                x = recomputed(Block, self.remat)(
                    width=64 * 2**stage,
                    stride=2 if stage > 0 and block == 0 else 1,
                    bottleneck=self.variant != "resnet18",
                    branch_scale=branch_scale,
                    name=f"stage{stage + 1}_block{block}",
                )(x)
            stages.append(x)
        return stages

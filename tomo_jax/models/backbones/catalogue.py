"""The backbones by name. Each maps normalised images to features at strides 4, 8, 16 and 32."""

import flax.linen as nn

from tomo_jax.models.backbones.resnet import ResNet
from tomo_jax.models.backbones.vgg import VGG16


def build_backbone(name: str, remat: bool = False, stages: int = 4) -> nn.Module:
    """With at most `stages` stages."""
    return VGG16(stages) if name == "vgg16" else ResNet(name, remat, stages)


def stage_of(module: str) -> int:
    """The stage of one of a backbone's submodules, with the stem as stage 0."""
    return 0 if module.startswith("stem") else int(module.removeprefix("stage")[0])

"""The whole detector: backbone, pyramid and head."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from tomo_jax.models.backbones.catalogue import build_backbone
from tomo_jax.models.cells import pyramid_cells
from tomo_jax.models.faster_rcnn.network import FasterRCNN
from tomo_jax.models.fcos.assignment import BACKGROUND
from tomo_jax.models.fcos.network import FCOS
from tomo_jax.models.fcos.quality import QualityFCOS
from tomo_jax.models.fpn import FPN, Pyramid, level_shapes
from tomo_jax.models.head import Candidates, Head

_IMAGENET_MEAN = np.array([[[[0.485, 0.456, 0.406]]]], np.float32) * 255
_IMAGENET_DEVIATION = np.array([[[[0.229, 0.224, 0.225]]]], np.float32) * 255


@dataclasses.dataclass(frozen=True)
class Architecture:
    """All that the detector's shape depends on. See the `model.*` keys."""

    head: str
    backbone: str
    channels: int
    levels: int
    tower_depth: int
    reach: float
    regions: int
    fine: bool = False
    quality: bool = False


class Detector(nn.Module):
    architecture: Architecture
    classes: int
    dtype: Any = jnp.float32
    remat: bool = False

    def setup(self) -> None:
        shape = self.architecture
        self.backbone = build_backbone(shape.backbone, self.remat, stages=shape.levels + 1)
        self.fpn = FPN(shape.channels, shape.levels, shape.fine)
        self.head: Head = self._head()

    @nn.nowrap
    def _head(self) -> Any:
        shape = self.architecture
        if shape.head != "fcos":
            return FasterRCNN(self.classes, shape.reach, shape.regions, parent=None)
        dense = QualityFCOS if shape.quality else FCOS
        return dense(self.classes, shape.tower_depth, shape.reach, self.remat, parent=None)

    def stages(self, images: UInt8[Array, "batch height width 3"]) -> list[Array]:
        """The backbone's features of RGB images whose sides are multiples of 32."""
        normalised = (images.astype(jnp.float32) - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
        return self.backbone(normalised.astype(self.dtype))

    def pyramid(self, images: UInt8[Array, "batch height width 3"]) -> Pyramid:
        return self.fpn(self.stages(images))

    @nn.nowrap
    def normaliser(
        self, canvas: tuple[int, ...], boxes: Array, labels: Array, valid: Array
    ) -> Array:
        """[batch]: what each image adds to the count that divides the head's losses."""
        shape = self.architecture
        if shape.head != "fcos":  # It draws as many anchors and regions from every image.
            return jnp.ones(len(boxes))
        cells = pyramid_cells(level_shapes(canvas, shape.levels))
        owners = self._head().owners(cells, boxes, labels, valid)
        return (owners != BACKGROUND).reshape(len(boxes), -1).sum(1)

    def __call__(self, images: UInt8[Array, "batch height width 3"]) -> Candidates:
        pyramid = self.pyramid(images)
        return self.head.candidates(pyramid, self.head(pyramid))

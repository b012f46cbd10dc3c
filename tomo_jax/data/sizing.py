"""Scales images for the network, in training and prediction alike."""

import dataclasses
import math
from collections.abc import Sequence

import cv2
import numpy as np

_COARSEST_BACKBONE_STRIDE = 32


@dataclasses.dataclass(frozen=True)
class Sizing:
    """Images keep their proportions and lie at the top left of a black canvas of fixed size."""

    short_side: int
    long_side: int
    canvas_height: int
    canvas_width: int

    @classmethod
    def for_images(
        cls, short_side: int, long_side: int, domains: Sequence[Sequence[tuple[int, ...]]]
    ) -> "Sizing":
        """The smallest canvas that holds each domain's image of median proportions."""
        unbounded = cls(short_side, long_side, long_side, long_side)
        typical = [sorted(s, key=lambda size: size[1] / size[0])[len(s) // 2] for s in domains]
        sides = np.max([unbounded.scaled_size(*size) for size in typical], axis=0)
        stride = _COARSEST_BACKBONE_STRIDE
        return cls(short_side, long_side, *(math.ceil(side / stride) * stride for side in sides))

    @property
    def canvas(self) -> tuple[int, int]:
        return self.canvas_height, self.canvas_width

    def scaled_size(self, height: int, width: int) -> tuple[int, int]:
        scale = min(
            self.short_side / min(height, width),
            self.long_side / max(height, width),
            self.canvas_height / height,
            self.canvas_width / width,
        )
        return max(round(height * scale), 1), max(round(width * scale), 1)

    def scale(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scaled image, and the [4] factors that take xyxy boxes along with it."""
        height, width = self.scaled_size(*image.shape[:2])
        # Averaging over areas is six times as slow, and a slight reduction barely aliases without.
        method = cv2.INTER_AREA if 3 * width <= 2 * image.shape[1] else cv2.INTER_LINEAR
        factors = np.array([width / image.shape[1], height / image.shape[0]] * 2, np.float32)
        return np.atleast_3d(cv2.resize(image, (width, height), interpolation=method)), factors

    def on_canvas(self, image: np.ndarray) -> np.ndarray:
        """A scaled image, padded to the canvas and in RGB."""
        below, right = self.canvas_height - image.shape[0], self.canvas_width - image.shape[1]
        return to_rgb(cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_CONSTANT, value=0))


def to_rgb(image: np.ndarray) -> np.ndarray:
    return image if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)

"""One image's detections."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Detections(NamedTuple):
    """Best first."""

    boxes: np.ndarray
    """float32 [n, 4], xyxy in the pixels of the original image."""
    scores: np.ndarray
    """float32 [n]."""
    names: tuple[str, ...]
    """The class of each box."""

    def above(self, thresholds: Mapping[str, float]) -> "Detections":
        """The boxes that reach their class's threshold."""
        return self.select(self.scores >= np.array([thresholds[name] for name in self.names]))

    def select(self, keep: np.ndarray) -> "Detections":
        kept = np.flatnonzero(keep)
        return Detections(self.boxes[kept], self.scores[kept], tuple(self.names[i] for i in kept))

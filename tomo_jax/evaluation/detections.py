"""One image's detections."""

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

    def above(self, threshold: float) -> "Detections":
        count = int((self.scores >= threshold).sum())
        return Detections(self.boxes[:count], self.scores[:count], self.names[:count])

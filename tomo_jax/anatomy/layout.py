"""Where structures lie among each other, whatever the pose, mirroring and zoom of the image."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from tomo_jax.data.records import Labels

_LEAST_PAIRS = 5
_LEAST_DEVIATION = 0.1
_ODD_FROM = 3.0  # deviations


@dataclasses.dataclass(frozen=True)
class Layout:
    """For each pair of classes, the logarithms of their distance, in box sizes, and size ratio."""

    means: list[list[list[float]]]
    """[classes, classes, 2]."""
    deviations: list[list[list[float]]]
    """Zero for a pair that the source shows too rarely to judge by."""

    @classmethod
    def of(cls, images: Iterable[Labels], classes: Sequence[str]) -> "Layout":
        powers = np.zeros((3, len(classes), len(classes), 2))
        for boxes, names in images:
            ids = np.array([classes.index(name) for name in names], int)
            relations = _relations(boxes)
            for power, total in enumerate(powers):
                np.add.at(total, np.ix_(ids, ids), relations**power)
        count = np.maximum(powers[0], 1)
        means = powers[1] / count
        deviations = np.sqrt(np.maximum(powers[2] / count - means**2, _LEAST_DEVIATION**2))
        known = (powers[0] >= _LEAST_PAIRS) & ~np.eye(len(classes), dtype=bool)[..., None]
        return cls(means.round(3).tolist(), (deviations * known).round(3).tolist())

    def misplaced(self, boxes: np.ndarray, class_ids: Sequence[int]) -> np.ndarray:
        """Whether each box is at odds with more than half of the others."""
        pairs = np.ix_(np.array(class_ids, int), np.array(class_ids, int))
        means, deviations = np.array(self.means)[pairs], np.array(self.deviations)[pairs]
        known = deviations.all(-1)
        odd = (np.abs(_relations(boxes) - means) > _ODD_FROM * deviations).any(-1) & known
        return 2 * odd.sum(1) > known.sum(1)


def _relations(boxes: np.ndarray) -> np.ndarray:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    sizes = np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1) + 1e-6
    distances = np.linalg.norm(centres[:, None] - centres, axis=-1) / (sizes[:, None] + sizes)
    # Concentric structures are no distance apart.
    return np.log(np.stack([distances + 0.1, sizes[:, None] / sizes], axis=-1))

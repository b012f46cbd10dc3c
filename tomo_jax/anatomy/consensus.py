"""What several views of one image agree on, given how often each structure can occur."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tomo_jax.evaluation.detections import Detections
from tomo_jax.evaluation.matches import overlaps_between

_SAME_BOX_IOU = 0.5
SAME_STRUCTURE_IOU = 0.3
"""Two structures of one class, such as ribs, barely overlap; two boxes on one structure do."""


class Consensus(NamedTuple):
    """A slot for each structure that an image can show: class by class, the surest first."""

    boxes: np.ndarray
    """[*images, slots, 4]."""
    scores: np.ndarray
    """[*images, slots]: the mean over the views, in which one that misses the box counts zero."""
    agreement: np.ndarray
    """[*images, slots]: the mean IoU with each view's own box."""

    @property
    def trust(self) -> np.ndarray:
        return self.scores * np.square(self.agreement)


def consensus(
    views: Sequence[Detections], classes: Sequence[str], counts: Sequence[int]
) -> Consensus:
    slots = [
        slot
        for name, count in zip(classes, counts, strict=True)
        for slot in _of_one_class(views, name, count)
    ]
    return Consensus(*map(np.array, zip(*slots, strict=True)))


def _of_one_class(
    views: Sequence[Detections], name: str, count: int
) -> list[tuple[np.ndarray, float, float]]:
    boxes, scores = np.zeros((len(views), count, 4)), np.zeros((len(views), count))
    for index, view in enumerate(views):
        own = _distinct(view, name)[:count]
        boxes[index, : len(own)], scores[index, : len(own)] = view.boxes[own], view.scores[own]
    flat, each_view = boxes.reshape(-1, 4), np.arange(len(views))
    overlaps = overlaps_between(flat, flat).reshape(len(flat), *scores.shape)
    slots = []
    for _ in range(count):
        support = overlaps * scores
        anchor = support.max(-1).sum(-1).argmax()
        members = each_view, support[anchor].argmax(-1)
        votes = scores[members] * (overlaps[anchor][members] > _SAME_BOX_IOU)
        box = np.square(votes) @ boxes[members] / max(np.square(votes).sum(), 1e-12)
        agreement = overlaps_between(box[None], boxes[members]).mean()
        slots.append((box, votes.mean(), agreement))
        scores = scores * (overlaps[anchor] <= SAME_STRUCTURE_IOU)
    return sorted(slots, key=lambda slot: -slot[1])


def _distinct(view: Detections, name: str) -> np.ndarray:
    """The class's boxes that lie on no better one's structure."""
    own = np.flatnonzero([found == name for found in view.names])
    same = overlaps_between(view.boxes[own], view.boxes[own]) > SAME_STRUCTURE_IOU
    return own[~np.tril(same, -1).any(1)]

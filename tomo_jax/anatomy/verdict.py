"""How well a model works on images that have no labels."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tomo_jax.anatomy.consensus import Consensus
from tomo_jax.anatomy.layout import Layout

_UNTRAINED_BELOW = 0.1
_COLLAPSED_BELOW, _WEAKER_BELOW = 0.4, 0.8  # of the source's index
_FEW_IMAGES = 30
_MEANINGS = {
    "untrained": "The model is unsure even on the source's images. Do not use it: train for "
    "longer, or look at the source's labels with `check`.",
    "collapsed": "The model has collapsed on the target: it does not find the source's structures "
    "there. Do not use it. Do the target's images show the same anatomy, the same way up?",
    "weaker": "The model works less well on the target than on the source. Look at its boxes "
    "before you rely on it; a few labelled target images may help.",
    "steady": "The model is about as sure and steady on the target as on the source. That does "
    "not prove its boxes right.",
}


@dataclasses.dataclass(frozen=True)
class Signs:
    """Of the best boxes of each class, as many as the source's rates expect. Each from 0 to 1."""

    images: int
    score: float
    agreement: float
    """Their mean IoU under changes of zoom and tone."""
    plausible: float
    """The share that fits the source's layout."""
    index: float
    """How far their trust, with none for a misplaced box, stands above that of the other boxes."""


def signs_of(found: Consensus, rates: Sequence[Sequence[float]], layout: Layout) -> Signs:
    """`rates` are the source's, by class and slot."""
    class_ids = np.repeat(np.arange(len(rates)), [*map(len, rates)])
    slot_rates, images = np.concatenate(rates), len(found.scores)
    expected = ranks(found.trust) < np.maximum(np.round(slot_rates * images), 1)
    plausible = expected & (found.scores > 0)
    for boxes, own in zip(found.boxes, plausible, strict=True):
        own[own] = ~layout.misplaced(boxes[own], class_ids[own])

    def by_slot(values: np.ndarray, chosen: np.ndarray = expected) -> np.ndarray:
        return (values * chosen).sum(0) / np.maximum(chosen.sum(0), 1)

    # A structure that is nearly always there leaves too few other boxes to judge by.
    surplus = by_slot(found.trust, ~expected) * np.minimum(2 * (1 - slot_rates), 1)
    margin = np.maximum(by_slot(found.trust * plausible) - surplus, 0)
    parts = by_slot(found.scores), by_slot(found.agreement), by_slot(plausible), margin
    return Signs(images, *(round(float(part.mean()), 4) for part in parts))


def ranks(trust: np.ndarray) -> np.ndarray:
    """Each image's place in each slot, from zero for the most trusted."""
    return np.argsort(np.argsort(-trust, axis=0, kind="stable"), axis=0)


@dataclasses.dataclass(frozen=True)
class Verdict:
    source: Signs
    target: Signs

    @property
    def share(self) -> float:
        return self.target.index / max(self.source.index, _UNTRAINED_BELOW)

    @property
    def grade(self) -> str:
        if self.source.index < _UNTRAINED_BELOW:
            return "untrained"
        if self.share < _COLLAPSED_BELOW:
            return "collapsed"
        return "weaker" if self.share < _WEAKER_BELOW else "steady"

    @property
    def failed(self) -> bool:
        return self.grade in ("untrained", "collapsed")

    @property
    def text(self) -> str:
        text = (
            f"{_MEANINGS[self.grade]} Its index is {self.target.index:.2f} on the target and "
            f"{self.source.index:.2f} on the source."
        )
        if self.target.images < _FEW_IMAGES:
            text += f" With only {self.target.images} target images, this is a rough guess."
        return text

    @property
    def stored(self) -> dict[str, object]:
        return {"grade": self.grade, "text": self.text, **dataclasses.asdict(self)}

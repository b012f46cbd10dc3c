"""The score from which a box is shown, and what is found and missed there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tomo_jax.evaluation.matches import Matches

_LEAST_HITS = 10


class Tally(NamedTuple):
    """Counts of boxes at IoU 0.5, each [images, classes]."""

    found: np.ndarray
    missed: np.ndarray
    false: np.ndarray


def best_thresholds(matches: Matches, scores: np.ndarray) -> list[float] | None:
    """For each class, where F1 peaks. `scores` are ranked as the matches. None with no hit.

    Thin structures score lower than round ones, and one threshold for all would hide them. A class
    with too few hits to judge by takes that of all classes together.
    """
    hits, counts = matches.hits[:, 0], matches.true_counts.sum(0)
    if not hits.any():
        return None
    overall = _peak(hits, scores, counts.sum())
    members = (matches.labels == label for label in range(len(counts)))
    return [
        _peak(hits[own], scores[own], count) if hits[own].sum() >= _LEAST_HITS else overall
        for own, count in zip(members, counts, strict=True)
    ]


def _peak(hits: np.ndarray, scores: np.ndarray, true_count: int) -> float:
    f1 = 2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + true_count)
    below = np.pad(scores[1:], (0, 1))
    best = np.where(scores > below, f1, 0).argmax()  # No threshold parts equal scores.
    # With no false box below it, the weakest hit is no reason to accept far weaker ones.
    return float(scores[best] + max(below[best], 0.8 * scores[best])) / 2


def tally(matches: Matches, scores: np.ndarray, thresholds: Sequence[float]) -> Tally:
    def count(chosen: np.ndarray) -> np.ndarray:
        counts = np.zeros_like(matches.true_counts)
        np.add.at(counts, (matches.images[chosen], matches.labels[chosen]), 1)
        return counts

    shown, hits = scores >= np.array(thresholds)[matches.labels], matches.hits[:, 0]
    found = count(shown & hits)
    return Tally(found, matches.true_counts - found, count(shown & ~hits))

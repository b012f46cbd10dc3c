"""The score from which a box is shown, and what is found and missed there."""

from typing import NamedTuple

import numpy as np

from tomo_jax.evaluation.matches import Matches


class Tally(NamedTuple):
    """Counts of boxes at IoU 0.5, each [images, classes]."""

    found: np.ndarray
    missed: np.ndarray
    false: np.ndarray


def best_threshold(matches: Matches, scores: np.ndarray) -> float | None:
    """Where F1 over all classes peaks. `scores` are ranked as the matches. None with no hit."""
    hits = matches.hits[:, 0]
    if not hits.any():
        return None
    f1 = 2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + matches.true_counts.sum())
    below = np.append(scores[1:], 0)
    best = np.where(scores > below, f1, 0).argmax()  # No threshold parts equal scores.
    return float(scores[best] + below[best]) / 2


def tally(matches: Matches, scores: np.ndarray, threshold: float) -> Tally:
    def count(chosen: np.ndarray) -> np.ndarray:
        counts = np.zeros_like(matches.true_counts)
        np.add.at(counts, (matches.images[chosen], matches.labels[chosen]), 1)
        return counts

    shown, hits = scores >= threshold, matches.hits[:, 0]
    found = count(shown & hits)
    return Tally(found, matches.true_counts - found, count(shown & ~hits))

"""How much an image's detections need a human look."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tomo_jax.anatomy.layout import Layout
from tomo_jax.evaluation.detections import Detections

_CLEAR_MARGIN = 0.4  # of the threshold
_WORTH_NAMING = 0.3
_MISSING_POWER = 4
"""Of the source's rate, so that an absence counts only if the structure is rarely absent."""


class Review(NamedTuple):
    doubt: float
    """About the number of structures that may be wrong."""
    reasons: tuple[str, ...]


def review(
    found: Detections,
    thresholds: Mapping[str, float],
    missing: Sequence[str],
    rates: Mapping[str, Sequence[float]],
    layout: Layout | None,
) -> Review:
    """From all of an image's boxes, shown or not. `rates` is empty for a model that lacks them."""
    shown, classes = found.above(thresholds), list(thresholds)
    doubts = {f"{name} missing": rates.get(name, [0.8])[0] ** _MISSING_POWER for name in missing}
    for name, threshold in thresholds.items():
        scores = found.scores[[other == name for other in found.names]]
        usual = len(rates.get(name, [1]))
        nearness = 1 - np.abs(scores[:usual] / max(threshold, 1e-6) - 1) / _CLEAR_MARGIN
        doubts[f"{name} near its threshold"] = float(np.maximum(nearness, 0).sum()) / 2
        if rates.get(name):
            doubts[f"{name} too often"] = max(shown.names.count(name) - usual, 0)
    if layout:
        odd = layout.misplaced(shown.boxes, [classes.index(name) for name in shown.names])
        doubts |= {f"{name} out of place": 1 for name in shown.select(odd).names}
    worst_first = sorted(doubts, key=lambda reason: -doubts[reason])
    reasons = (reason for reason in worst_first if doubts[reason] >= _WORTH_NAMING)
    return Review(round(sum(doubts.values()), 3), tuple(reasons))

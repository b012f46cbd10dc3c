"""Average precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tomo_jax.evaluation.matches import IOU_THRESHOLDS, Matches

COCO_RECALLS = np.linspace(0, 1, 101)
_VOC07_RECALLS = np.arange(11) / 10
METRICS = ("ap50", "ap50_voc07", "ap")


def average_precision(matches: Matches, classes: Sequence[str]) -> dict[str, Any]:
    """Scores in percent, overall and by class.

    `ap50` is the area under the whole precision envelope at IoU 0.5, `ap50_voc07` its mean at 11
    recalls, and `ap` COCO's mean at 101 recalls and IoU 0.5 to 0.95. A class with no true box
    scores None and is left out of the means.
    """
    per_class = {
        name: _class_scores(matches.hits[matches.labels == k], int(matches.true_counts[:, k].sum()))
        for k, name in enumerate(classes)
    }
    scored = [entry for entry in per_class.values() if entry["boxes"]]
    means = {m: float(np.mean([entry[m] for entry in scored])) if scored else None for m in METRICS}
    return {"images": len(matches.groups), **means, "per_class": per_class}


def precision_envelope(found: np.ndarray, detections: np.ndarray) -> np.ndarray:
    """The best precision at each rank or a later one, from running counts along the first axis."""
    return np.maximum.accumulate((found / np.maximum(detections, 1))[::-1], axis=0)[::-1]


def _class_scores(hits: np.ndarray, true_count: int) -> dict[str, Any]:
    if not true_count:
        return dict.fromkeys(METRICS) | {"boxes": 0}
    found = np.cumsum(hits, axis=0)
    envelope = precision_envelope(found, np.arange(1, len(hits) + 1)[:, None])

    def mean_at(recalls: np.ndarray, threshold: int) -> float:
        reached = np.searchsorted(found[:, threshold] / true_count, recalls)
        return 100 * float(np.append(envelope[:, threshold], 0)[reached].mean())

    return {
        "ap50": 100 * float(envelope[hits[:, 0], 0].sum()) / true_count,
        "ap50_voc07": mean_at(_VOC07_RECALLS, 0),
        "ap": float(np.mean([mean_at(COCO_RECALLS, t) for t in range(len(IOU_THRESHOLDS))])),
        "boxes": true_count,
    }

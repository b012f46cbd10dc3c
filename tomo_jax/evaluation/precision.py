"""Average precision, with COCO's matching."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tomo_jax.data.records import Labels
from tomo_jax.evaluation.detections import Detections

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_COCO_RECALLS = np.linspace(0, 1, 101)
_VOC07_RECALLS = np.arange(11) / 10
METRICS = ("ap50", "ap50_voc07", "ap")


def average_precision(
    images: Iterable[tuple[Labels, Detections]], classes: Sequence[str]
) -> dict[str, Any]:
    """Scores in percent, overall and by class, from each image's truth and detections.

    `ap50` is the area under the whole precision envelope at IoU 0.5, `ap50_voc07` its mean at 11
    recalls, and `ap` COCO's mean at 101 recalls and IoU 0.5 to 0.95. A class with no true box
    scores None and is left out of the means.
    """
    true_counts: collections.Counter[str] = collections.Counter()
    names: list[str] = []
    scores, hits = [np.zeros(0)], [np.zeros((0, len(_IOU_THRESHOLDS)), bool)]
    for truth, found in images:
        true_counts.update(truth.names)
        names += found.names
        scores.append(found.scores)
        hits.append(_match(truth, found))
    order = np.argsort(-np.concatenate(scores), kind="stable")
    ranked_names, ranked_hits = np.array(names, object)[order], np.concatenate(hits)[order]

    per_class = {
        name: _class_scores(ranked_hits[ranked_names == name], true_counts[name])
        for name in classes
    }
    scored = [entry for entry in per_class.values() if entry["boxes"]]
    means = {m: float(np.mean([entry[m] for entry in scored])) if scored else None for m in METRICS}
    return {"images": len(hits) - 1, **means, "per_class": per_class}


def _match(truth: Labels, found: Detections) -> np.ndarray:
    """[detections, thresholds]: by falling score, each takes the free box that it overlaps most."""
    hits = np.zeros((len(found.names), len(_IOU_THRESHOLDS)), bool)
    same_class = np.array(found.names, object)[:, None] == np.array(truth.names, object)[None]
    overlaps = _iou(found.boxes, truth.boxes) * same_class
    order = np.argsort(-found.scores, kind="stable")
    free = np.ones((len(_IOU_THRESHOLDS), len(truth.names)), bool)
    for index in order[(overlaps[order] >= _IOU_THRESHOLDS[0]).any(1)]:
        available = overlaps[index] * free
        hits[index] = hit = available.max(1) >= _IOU_THRESHOLDS
        free[hit, available.argmax(1)[hit]] = False
    return hits


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = a.astype(np.float64)[:, None], b.astype(np.float64)[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    overlap = np.maximum(sides, 0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - overlap
    return overlap / np.maximum(union, 1e-12)


def _class_scores(hits: np.ndarray, true_count: int) -> dict[str, Any]:
    if not true_count:
        return dict.fromkeys(METRICS) | {"boxes": 0}
    found = np.cumsum(hits, axis=0)
    precision = found / np.arange(1, len(hits) + 1)[:, None]
    envelope = np.maximum.accumulate(precision[::-1], axis=0)[::-1]

    def mean_at(recalls: np.ndarray, threshold: int) -> float:
        reached = np.searchsorted(found[:, threshold] / true_count, recalls)
        return 100 * float(np.append(envelope[:, threshold], 0)[reached].mean())

    return {
        "ap50": 100 * float(envelope[hits[:, 0], 0].sum()) / true_count,
        "ap50_voc07": mean_at(_VOC07_RECALLS, 0),
        "ap": float(np.mean([mean_at(_COCO_RECALLS, t) for t in range(len(_IOU_THRESHOLDS))])),
        "boxes": true_count,
    }

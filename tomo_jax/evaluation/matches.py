"""Pairs detections with true boxes, as COCO does."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tomo_jax.data.records import Labels
from tomo_jax.evaluation.detections import Detections

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class Matches(NamedTuple):
    """All that scores depend on, with no name in it. Detections are ranked, best first."""

    true_counts: np.ndarray
    """[images, classes]."""
    groups: np.ndarray
    """[images]: a number for each patient, or for each image whose patient is unknown."""
    images: np.ndarray
    """[detections]."""
    labels: np.ndarray
    """[detections]."""
    hits: np.ndarray
    """bool [detections, thresholds]."""


def match(images: Iterable[tuple[Labels, Detections, Hashable]], classes: Sequence[str]) -> Matches:
    """From each image's truth, detections and group."""
    index = {name: number for number, name in enumerate(classes)}
    group_numbers: dict[Hashable, int] = {}
    true_counts, groups, labels, scores, hits = [], [], [], [], []
    for truth, found, group in images:
        true, guessed = (np.array([index[n] for n in x.names], np.int32) for x in (truth, found))
        overlaps = overlaps_between(found.boxes, truth.boxes) * (guessed[:, None] == true[None])
        true_counts.append(np.bincount(true, minlength=len(classes)))
        groups.append(group_numbers.setdefault(group, len(group_numbers)))
        labels.append(guessed)
        scores.append(found.scores)
        hits.append(_hits(overlaps, found.scores))
    owners = np.repeat(np.arange(len(labels), dtype=np.int32), [*map(len, labels)])
    order = np.argsort(-np.concatenate(scores), kind="stable")
    ranked = owners[order], np.concatenate(labels)[order], np.concatenate(hits)[order]
    return Matches(np.array(true_counts), np.array(groups), *ranked)


def _hits(overlaps: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[detections, thresholds]: by falling score, each takes the free box that it overlaps most."""
    hits = np.zeros((len(scores), len(IOU_THRESHOLDS)), bool)
    order = np.argsort(-scores, kind="stable")
    free = np.ones((len(IOU_THRESHOLDS), overlaps.shape[1]), bool)
    for index in order[(overlaps[order] >= IOU_THRESHOLDS[0]).any(1)]:
        available = overlaps[index] * free
        hits[index] = hit = available.max(1) >= IOU_THRESHOLDS
        free[hit, available.argmax(1)[hit]] = False
    return hits


def overlaps_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The IoU of each box of `a` with each of `b`."""
    a, b = a.astype(np.float64)[:, None], b.astype(np.float64)[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    overlap = np.maximum(sides, 0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - overlap
    return overlap / np.maximum(union, 1e-12)

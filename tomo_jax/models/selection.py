"""From one image's candidates to its detections."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.models.head import Boxes, Candidates
from tomo_jax.ops.boxes import iou
from tomo_jax.ops.masked import weighted_mean
from tomo_jax.ops.nms import nms

_CANDIDATES_FOR_NMS = 1000


def best_overall(
    candidates: Candidates,
    *,
    min_score: float,
    iou_threshold: float,
    count: int,
    voting: bool = False,
) -> Boxes:
    """The best `count` boxes above `min_score` after suppression within each class.

    With `voting`, each becomes a mean of those that it covers (Gidaris and Komodakis, 2015).
    """
    classes = candidates.scores.shape[-1]
    flat = candidates.scores.reshape(-1)
    scores, index = jax.lax.top_k(flat, min(_CANDIDATES_FOR_NMS, len(flat)))
    cells, labels = jnp.divmod(index, classes)
    boxes = _box_for_each_class(candidates)[cells, labels]
    scores = jnp.where(scores > min_score, scores, 0)
    kept, kept_scores = nms(boxes, scores, labels, iou_threshold=iou_threshold, count=count)
    if not voting:
        return Boxes(boxes[kept], labels[kept], kept_scores)
    overlaps = iou(boxes[kept, None], boxes[None])
    covered = (overlaps >= iou_threshold) & (labels[kept, None] == labels[None])
    votes = jnp.square(scores[None] * overlaps) * covered
    return Boxes(
        weighted_mean(jnp.broadcast_to(boxes, (*votes.shape, 4)), votes[..., None], axis=1),
        labels[kept],
        kept_scores,
    )


def best_of_each_class(
    candidates: Candidates, *, counts: Sequence[int], min_score: float, iou_threshold: float
) -> Boxes:
    """At most `counts[k]` boxes of class k above `min_score`, in max(counts) slots a class."""
    slots = max(counts)

    def best(boxes: Array, scores: Array) -> tuple[Array, Array]:
        one_class = jnp.zeros(len(scores), int)
        kept, scores = nms(boxes, scores, one_class, iou_threshold=iou_threshold, count=slots)
        return boxes[kept], scores

    boxes, scores = jax.vmap(best, in_axes=1)(_box_for_each_class(candidates), candidates.scores)
    wanted = (jnp.arange(slots)[None] < jnp.array(counts)[:, None]) & (scores > min_score)
    labels = jnp.repeat(jnp.arange(len(counts)), slots)
    return Boxes(boxes.reshape(-1, 4), labels, jnp.where(wanted, scores, 0).reshape(-1))


def _box_for_each_class(candidates: Candidates) -> Array:
    return jnp.broadcast_to(candidates.boxes, (*candidates.scores.shape, 4))

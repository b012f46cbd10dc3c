"""Greedy non-maximum suppression with a fixed output size."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tomo_jax.ops.boxes import iou


def nms(
    boxes: Float[Array, "n 4"],
    scores: Float[Array, "n"],
    labels: Int[Array, "n"],
    *,
    iou_threshold: float,
    count: int,
) -> tuple[Int[Array, "count"], Float[Array, "count"]]:
    """Keeps the best `count` boxes that no better box of their class overlaps.

    Returns indices and scores, best first. A score of zero marks a box as absent, in the input
    and in the output.
    """
    positions = jnp.arange(len(scores))

    def keep_best(remaining: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        best = jnp.argmax(remaining)
        covered = (iou(boxes[best][None], boxes) > iou_threshold) & (labels == labels[best])
        return jnp.where(covered | (positions == best), 0, remaining), (best, remaining[best])

    return jax.lax.scan(keep_best, scores, length=count)[1]

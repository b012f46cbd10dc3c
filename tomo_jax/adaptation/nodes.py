"""Graph nodes: features read on a grid inside each structure's box."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tomo_jax.adaptation.term import View
from tomo_jax.ops.sampling import sample_grid


class Nodes(NamedTuple):
    features: Float[Array, "batch classes slots points d"]
    weights: Float[Array, "batch classes slots"]
    """The score of each slot's box; zero where the slot is empty."""


@dataclasses.dataclass(frozen=True)
class NodeSampler:
    classes: int
    slots: int
    """The most structures of one class that an image contributes."""
    grids: tuple[int, ...]
    """The grid's side on each of the finest levels, from deep to shallow."""

    def __call__(self, view: View) -> Nodes:
        boxes, labels, scores = view.boxes
        batch, shortfall = len(boxes), max(self.slots - boxes.shape[1], 0)
        in_class = labels[:, None] == jnp.arange(self.classes)[None, :, None]
        class_scores = jnp.pad(in_class * scores[:, None], ((0, 0), (0, 0), (0, shortfall)))
        # A sort stays on each device's own images, where top_k makes XLA gather the batch.
        order = jnp.argsort(-class_scores, axis=-1)[..., : self.slots]
        weights = jnp.take_along_axis(class_scores, order, axis=-1)
        slotted = jnp.take_along_axis(boxes, order.reshape(batch, -1, 1), axis=1, mode="clip")

        strides = reversed(sorted(view.pyramid)[: len(self.grids)])
        reads = [
            jax.vmap(functools.partial(sample_grid, stride=stride, grid=grid))(
                view.pyramid[stride], slotted
            )
            for stride, grid in zip(strides, self.grids, strict=True)
        ]
        features = jnp.concatenate(reads, axis=2).astype(jnp.float32)
        return Nodes(features.reshape(*weights.shape, *features.shape[2:]), weights)

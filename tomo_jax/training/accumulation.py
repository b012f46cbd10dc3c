"""A batch's gradient, summed over parts that pass through the network one after another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.data.pipeline import Batch


class Report(NamedTuple):
    losses: dict[str, Array]
    diagnostics: dict[str, Array]
    memory: Any


Losses = Callable[[Any, Any, Batch], Report]
"""From weights, memory and a batch."""


def gradient(losses: Losses, weights: Any, memory: Any, batch: Batch) -> tuple[Any, Report]:
    def total(weights: Any) -> tuple[Array, Report]:
        report = losses(weights, memory, batch)
        return sum(report.losses.values(), jnp.zeros(())), report

    return jax.grad(total, has_aux=True)(weights)


def accumulated_gradient(
    losses: Losses, weights: Any, memory: Any, batch: Batch, counts: Array, parts: int
) -> tuple[Any, Report]:
    """`counts` is what each image adds to the detection losses' normaliser.

    A part's detection losses count by its share of that normaliser, which makes their sum the
    whole batch's. All else is averaged, and the memory passes from part to part.
    """

    def in_parts(rows: Array) -> Array:
        # Part j takes every `parts`-th image, so that no image moves to another device.
        return rows.reshape(-1, parts, *rows.shape[1:]).swapaxes(0, 1)

    shares = jnp.maximum(in_parts(counts).sum(1), 1) / jnp.maximum(counts.sum(), 1)

    def add_part(carried: tuple[Any, Any], part: tuple[Batch, Array]) -> tuple[Any, Report]:
        (so_far, memory), (images, share) = carried, part

        def weighted(*arguments: Any) -> Report:
            report = losses(*arguments)
            scaled = {
                name: loss * (share if name.startswith("detect/") else 1 / parts)
                for name, loss in report.losses.items()
            }
            return report._replace(losses=scaled)

        own, report = gradient(weighted, weights, memory, images)
        return (jax.tree.map(jnp.add, so_far, own), report.memory), report._replace(memory=None)

    start = jax.tree.map(jnp.zeros_like, weights), memory
    (total, memory), each = jax.lax.scan(add_part, start, (jax.tree.map(in_parts, batch), shares))
    summed, averaged = jax.tree.map(jnp.sum, each.losses), jax.tree.map(jnp.mean, each.diagnostics)
    return total, Report(summed, averaged, memory)

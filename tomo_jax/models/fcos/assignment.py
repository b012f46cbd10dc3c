"""Which cell learns which box."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tomo_jax.models.cells import Cells
from tomo_jax.ops.boxes import area, centre, side_distances

BACKGROUND = -1
CENTRE_RADIUS = 1.5  # strides


def assign(
    cells: Cells, boxes: Float[Array, "n 4"], valid: Bool[Array, "n"], reach: float
) -> Int[Array, "cells"]:
    """The index of the box that each cell of one image learns, or `BACKGROUND`.

    A cell may learn a box that it lies inside, near the centre, if its distance to the farthest
    side suits its level. The smallest such box wins. A box left with no cell takes the nearest.
    """
    points, strides = cells.centres[None], cells.strides[None]
    distances = side_distances(jnp.asarray(points), boxes[:, None])
    offset = jnp.abs(points - centre(boxes)[:, None]) / strides[..., None]
    extent = distances.max(-1) / strides
    eligible = (
        valid[:, None]
        & (distances.min(-1) > 0)
        & (offset.max(-1) < CENTRE_RADIUS)
        & suits_level(extent, strides, reach)
    )
    smallest = jnp.argmin(jnp.where(eligible, area(boxes)[:, None], jnp.inf), axis=0)
    owners = jnp.where(eligible.any(0), smallest, BACKGROUND)

    # In order of preference: a cell the box has won, one it has lost, one on the finest level.
    won = owners[None] == jnp.arange(len(boxes))[:, None]
    tier = jnp.select([won, eligible, strides == strides.min()], [0, 1, 2], 3)
    remoteness = offset.sum(-1)
    return _reserve_one_cell_each(owners, tier + remoteness / (1 + remoteness), valid)


def suits_level(extent: Array, strides: np.ndarray, reach: float) -> Array:
    """`extent` is in strides. The finest and the coarsest level are open-ended."""
    large_enough = (extent > reach / 2) | (strides == strides.min())
    return large_enough & ((extent <= reach) | (strides == strides.max()))


def _reserve_one_cell_each(owners: Array, costs: Array, valid: Array) -> Array:
    """Gives each valid box in turn its cheapest cell that no earlier box has reserved."""
    positions = jnp.arange(len(owners))

    def reserve(reserved: Array, box: tuple[Array, Array, Array]) -> tuple[Array, None]:
        index, cost, is_valid = box
        free = reserved == BACKGROUND
        chosen = positions == jnp.argmin(jnp.where(free, cost, jnp.inf))
        return jnp.where(chosen & free & is_valid, index, reserved), None

    boxes = jnp.arange(len(valid)), costs, valid
    reserved, _ = jax.lax.scan(reserve, jnp.full_like(owners, BACKGROUND), boxes)
    return jnp.where(reserved == BACKGROUND, owners, reserved)

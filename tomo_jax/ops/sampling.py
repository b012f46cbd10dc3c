"""Bilinear reads of a feature map inside boxes."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def _interpolation_matrix(low: Array, high: Array, grid: int, cells: int) -> Array:
    """[n, grid, cells] weights that read `grid` evenly spaced points between low and high."""
    fractions = (jnp.arange(grid)[None] + 0.5) / grid
    points = jnp.clip(low[:, None] + fractions * (high - low)[:, None] - 0.5, 0, cells - 1)
    return jnp.maximum(0, 1 - jnp.abs(points[..., None] - jnp.arange(cells)[None, None]))


def sample_grid(
    features: Float[Array, "h w d"], boxes: Float[Array, "n 4"], *, stride: int, grid: int
) -> Float[Array, "n points d"]:
    """Reads a grid × grid lattice inside each box, row by row. Boxes are in image pixels.

    Two matrix products replace a gather, whose gradient is a scatter and slow on TPUs and CPUs.
    """
    height, width, channels = features.shape
    left, top, right, bottom = (boxes / stride).T
    rows = _interpolation_matrix(top, bottom, grid, height).astype(features.dtype)
    columns = _interpolation_matrix(left, right, grid, width).astype(features.dtype)
    strips = jnp.einsum("nyh,hwd->nywd", rows, features)
    return jnp.einsum("nxw,nywd->nyxd", columns, strips).reshape(-1, grid * grid, channels)

"""Bilinear reads of a feature map inside boxes."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def _interpolation_matrix(low: Array, high: Array, grid: int, samples: int, cells: int) -> Array:
    """[n, grid, cells] weights that average `samples` even points in each bin from low to high."""
    fractions = (jnp.arange(grid * samples)[None] + 0.5) / (grid * samples)
    points = jnp.clip(low[:, None] + fractions * (high - low)[:, None] - 0.5, 0, cells - 1)
    weights = jnp.maximum(0, 1 - jnp.abs(points[..., None] - jnp.arange(cells)[None, None]))
    return weights.reshape(-1, grid, samples, cells).mean(2)


def sample_grid(
    features: Float[Array, "h w d"],
    boxes: Float[Array, "n 4"],
    *,
    stride: int,
    grid: int,
    samples: int = 1,
) -> Float[Array, "n points d"]:
    """RoIAlign: grid × grid bins in each box, row by row, each the mean of samples² reads.

    Boxes are in image pixels. Two matrix products replace a gather, whose gradient is a scatter
    and slow on TPUs and CPUs.
    """
    height, width, channels = features.shape
    left, top, right, bottom = (boxes / stride).T
    rows = _interpolation_matrix(top, bottom, grid, samples, height).astype(features.dtype)
    columns = _interpolation_matrix(left, right, grid, samples, width).astype(features.dtype)
    strips = jnp.einsum("nyh,hwd->nywd", rows, features)
    return jnp.einsum("nxw,nywd->nyxd", columns, strips).reshape(-1, grid * grid, channels)

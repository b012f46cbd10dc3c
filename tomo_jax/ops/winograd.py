"""3×3 convolutions at stride 1 with half the multiplications, for CPUs.

Down the rows this is Winograd's F(4, 3): four output rows come from six products, not twelve
(Lavin and Gray, 2016). Along the columns it is a product over patches. Transforming both axes
would save more arithmetic, but moves more data and magnifies bfloat16's rounding twice over.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tomo_jax.ops.patches import by_channel, neighbours, outer, product

_TILE, _TAPS = 4, 3
# These points, and infinity, magnify rounding less than the usual 0, ±1 and ±2.
_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])


def _evaluation(terms: int) -> np.ndarray:
    """The values of a polynomial at the points, from its coefficients."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_ON_KERNEL, _ON_OUTPUT = _evaluation(_TAPS), _evaluation(_TILE)
_ON_INPUT = np.linalg.inv(_evaluation(_TILE + _TAPS - 1)).T.round(12)


def forward(images: Array, kernel: Array) -> Array:
    weights = _combined(_ON_KERNEL, list(kernel.reshape(_TAPS, -1, kernel.shape[-1])), kernel.dtype)
    return _as_rows([*map(product, _transformed_patches(images), weights)], images)


def backward(images: Array, kernel: Array, cotangent: Array) -> tuple[Array, Array]:
    """The gradients in the images and the kernel. Both come from the cotangent's patches."""
    *_, inputs, outputs = kernel.shape
    patches = _transformed_patches(cotangent)
    flipped = kernel[::-1, ::-1].swapaxes(1, 2).reshape(_TAPS, inputs, -1)
    weights = _combined(_ON_KERNEL, list(flipped), kernel.dtype)
    on_images = _as_rows(
        [product(*pair, axis=1) for pair in zip(patches, weights, strict=True)], images
    )

    planes = by_channel(images).reshape(-1, *images.shape[1:3], 1)
    tiles = _combined(_ON_OUTPUT, _tile_rows(planes, _TILE, above=0), images.dtype)
    parts = [outer(*pair) for pair in zip(tiles, patches, strict=True)]
    on_taps = _combined(_ON_KERNEL.T, parts, kernel.dtype)
    on_flipped = jnp.stack(on_taps).reshape(_TAPS, inputs, _TAPS, outputs).swapaxes(1, 2)
    return on_images, on_flipped[::-1, ::-1]


def _transformed_patches(x: Array) -> list[Array]:
    """Six of [batch, tiles, columns, 3 · channels]."""
    rows = _combined(_ON_INPUT, _tile_rows(x, len(_ON_INPUT), above=1), x.dtype)
    return [neighbours(row, _TAPS, axis=2) for row in rows]


def _as_rows(products: list[Array], like: Array) -> Array:
    rows = jnp.stack(_combined(_ON_OUTPUT.T, products, like.dtype), axis=2)
    return rows.reshape(len(rows), -1, *rows.shape[3:])[:, : like.shape[1]]


def _tile_rows(x: Array, count: int, above: int) -> list[Array]:
    """Row i of every tile, for i below `count`. Tiles start `above` rows early."""
    tiles = -(-x.shape[1] // _TILE)
    below = _TILE * (tiles - 1) + count - above - x.shape[1]
    padded = jnp.pad(x, ((0, 0), (above, below), (0, 0), (0, 0)))
    return [padded[:, i : i + _TILE * (tiles - 1) + 1 : _TILE] for i in range(count)]


def _combined(matrix: np.ndarray, parts: Sequence[Array], dtype: np.dtype) -> list[Array]:
    """matrix @ parts, summed in float32 and rounded once."""
    wide = [part.astype(jnp.float32) for part in parts]
    terms = [[x * w for w, x in zip(row, wide, strict=True) if w] for row in matrix.tolist()]
    return [sum(row[1:], row[0]).astype(dtype) for row in terms]

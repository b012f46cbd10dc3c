"""The cells of all pyramid levels, on one axis."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tomo_jax.models.fpn import Pyramid


class Cells(NamedTuple):
    centres: np.ndarray
    """[n, 2] x and y in image pixels."""
    strides: np.ndarray
    """[n]."""


def pyramid_cells(shapes: Mapping[int, tuple[int, ...]]) -> Cells:
    """Cells row by row and finest level first, from each stride's (rows, columns)."""
    centres, strides = [], []
    for stride, (rows, columns) in sorted(shapes.items()):
        y, x = np.mgrid[:rows, :columns].reshape(2, -1)
        centres.append((np.stack([x, y], axis=-1) + 0.5) * stride)
        strides.append(np.full(rows * columns, stride))
    return Cells(*(np.concatenate(parts, dtype=np.float32) for parts in (centres, strides)))


def cells_of(pyramid: Pyramid) -> Cells:
    return pyramid_cells({stride: x.shape[1:3] for stride, x in pyramid.items()})


def over_all_cells(pyramid: Pyramid, network: Callable[[Array], Array]) -> Array:
    """Float32 [batch, cells, outputs] from a network that all levels share."""
    maps = [network(pyramid[stride]) for stride in sorted(pyramid)]
    flat = [x.reshape(len(x), -1, x.shape[-1]) for x in maps]
    return jnp.concatenate(flat, axis=1).astype(jnp.float32)

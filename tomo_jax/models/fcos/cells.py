"""The cells of all pyramid levels, on one axis."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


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

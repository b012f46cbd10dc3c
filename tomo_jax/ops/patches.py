"""Convolutions and their gradients as matrix products over patches, for CPUs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def forward(images: Array, kernel: Array, stride: int) -> Array:
    patches = _patches(images, len(kernel), stride)
    return product(patches, kernel.reshape(-1, kernel.shape[-1])).astype(images.dtype)


def backward(images: Array, kernel: Array, cotangent: Array, stride: int) -> tuple[Array, Array]:
    """The gradients in the images and the kernel."""
    on_patches = product(cotangent, kernel.reshape(-1, kernel.shape[-1]), axis=1)
    on_images = _gathered_back(on_patches, len(kernel), stride, images)
    patches = _patches(images, len(kernel), stride)
    # The patches transpose faster than the cotangent, unless that is far smaller.
    if patches.size < 4 * cotangent.size + kernel.size:
        on_kernel = outer(by_channel(patches), cotangent)
    else:
        on_kernel = outer(by_channel(cotangent), patches).T
    return on_images, on_kernel.reshape(kernel.shape).astype(kernel.dtype)


def _gathered_back(patches: Array, size: int, stride: int, like: Array) -> Array:
    """Adds up, for each pixel, its entries in the patches.

    Pixels of one phase of the stride appear at the same taps, so each phase is a sum of shifts.
    """
    batch, rows, columns, _ = patches.shape
    _, height, width, channels = like.shape

    def phase(row: int, column: int) -> Array:
        total = jnp.zeros((batch, rows, columns, channels), patches.dtype)
        for tap, (y, x) in enumerate(np.ndindex(size, size)):
            down, off_row = divmod(y - size // 2 - row, stride)
            right, off_column = divmod(x - size // 2 - column, stride)
            if not off_row and not off_column:
                shift = (0, 0, 0), (down, -down, 0), (right, -right, 0), (0, 0, 0)
                entries = patches[..., tap * channels : (tap + 1) * channels]
                total += jax.lax.pad(entries, np.float32(0), shift)
        return total.astype(like.dtype)

    lines = [jnp.stack([phase(r, c) for c in range(stride)], axis=3) for r in range(stride)]
    return jnp.stack(lines, axis=2).reshape(batch, rows * stride, -1, channels)[:, :height, :width]


def neighbours(x: Array, size: int, axis: int, stride: int = 1) -> Array:
    """Each cell's `size` neighbours along an axis, side by side in the channels."""

    def gather(x: Array) -> Array:
        padded = jnp.pad(x, [(size // 2 * (each == axis),) * 2 for each in range(x.ndim)])
        shifts = [
            jax.lax.slice_in_dim(padded, i, i + x.shape[axis], stride, axis) for i in range(size)
        ]
        return jnp.concatenate(shifts, axis=-1)

    return _moved(gather, x)


def product(cells: Array, weights: Array, axis: int = 0) -> Array:
    """Contracts the channels with one axis of a matrix, in float32.

    XLA multiplies bfloat16 at full speed only for a float32 result, and with no transpose before.
    """
    flat, axes = cells.reshape(-1, cells.shape[-1]), (((1,), (axis,)), ((), ()))
    result = jax.lax.dot_general(flat, weights, axes, preferred_element_type=jnp.float32)
    return result.reshape(*cells.shape[:-1], -1)


def by_channel(x: Array) -> Array:
    """[channels + 1, cells], for `outer`. Without the spare row, XLA folds the transpose away."""
    return _moved(lambda x: jnp.pad(x.reshape(-1, x.shape[-1]).T, ((0, 1), (0, 0))), x)


def outer(transposed: Array, b: Array) -> Array:
    """Σ over the cells of a ⊗ b, in float32, from `by_channel(a)` in any shape."""
    b = b.reshape(-1, b.shape[-1])
    return product(transposed.reshape(-1, len(b)), b)[:-1]


def _patches(images: Array, size: int, stride: int) -> Array:
    return neighbours(neighbours(images, size, 2, stride), size, 1, stride)


def _moved(rearrange: Callable[[Array], Array], x: Array) -> Array:
    """Moves bfloat16 as plain bits, where XLA would widen it first."""
    if x.dtype != jnp.bfloat16:
        return rearrange(x)
    bits = rearrange(jax.lax.bitcast_convert_type(x, jnp.uint16))
    return jax.lax.bitcast_convert_type(bits, jnp.bfloat16)

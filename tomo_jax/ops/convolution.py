"""2-D convolution with PyTorch's symmetric padding, computed the fastest way on each platform."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def convolve(
    images: Float[Array, "b h w c"], kernel: Float[Array, "k k c o"], stride: int = 1
) -> Float[Array, "b rows columns o"]:
    """Cross-correlates with an odd kernel, padding by k // 2 on every side."""
    if kernel.shape[0] == 1:
        return _by_patches(images, kernel, stride)
    return _with_fast_gradient(images, kernel, stride)


def _by_xla(images: Array, kernel: Array, stride: int) -> Array:
    padding = [(kernel.shape[0] // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        images, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _by_patches(images: Array, kernel: Array, stride: int) -> Array:
    size, outputs = kernel.shape[0], kernel.shape[-1]
    _, height, width, _ = images.shape
    margin = (size // 2,) * 2
    padded = jnp.pad(images, ((0, 0), margin, margin, (0, 0)))
    shifts = [
        padded[:, y : y + height : stride, x : x + width : stride]
        for y in range(size)
        for x in range(size)
    ]
    patches = jnp.concatenate(shifts, axis=-1)
    product = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, outputs)
    return product.reshape(*patches.shape[:3], outputs)


_with_fast_gradient = jax.custom_vjp(_by_xla, nondiff_argnums=(2,))


def _forward(images: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return _by_xla(images, kernel, stride), (images, kernel)


@functools.partial(jax.jit, static_argnums=0)  # Traced once for each shape, not for each layer.
def _backward(stride: int, inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # XLA's CPU convolution runs near the peak forwards, but its gradients do not.
    return jax.lax.platform_dependent(
        cpu=lambda: jax.vjp(functools.partial(_by_patches, stride=stride), *inputs)[1](cotangent),
        default=lambda: jax.vjp(functools.partial(_by_xla, stride=stride), *inputs)[1](cotangent),
    )


_with_fast_gradient.defvjp(_forward, _backward)

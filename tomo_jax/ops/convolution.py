"""2-D convolution with PyTorch's symmetric padding, computed the fastest way on each platform."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def convolve(
    images: Float[Array, "b h w c"], kernel: Float[Array, "k k c o"], stride: int = 1
) -> Float[Array, "b rows columns o"]:
    """Cross-correlates with an odd kernel, padding by k // 2 on every side."""
    return _convolve(images, kernel, stride)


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


def _cpu_or_xla(on_cpu: Callable[..., Array], stride: int, use: Callable[..., Any]) -> Any:
    # Elsewhere XLA's convolution is best, and its GPU compiler aborts on strided patches.
    return jax.lax.platform_dependent(
        cpu=lambda: use(functools.partial(on_cpu, stride=stride)),
        default=lambda: use(functools.partial(_by_xla, stride=stride)),
    )


# Both passes are jitted so that they are traced once for each shape, not once for each layer.
@functools.partial(jax.jit, static_argnums=2)
def _forward(images: Array, kernel: Array, stride: int) -> Array:
    on_cpu = _by_patches if kernel.shape[0] == 1 else _by_xla
    return _cpu_or_xla(on_cpu, stride, lambda convolution: convolution(images, kernel))


@functools.partial(jax.jit, static_argnums=0)
def _backward(stride: int, inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # XLA's CPU convolution runs near the peak forwards, but its gradients do not.
    return _cpu_or_xla(_by_patches, stride, lambda f: jax.vjp(f, *inputs)[1](cotangent))


_convolve = jax.custom_vjp(_forward, nondiff_argnums=(2,))
_convolve.defvjp(lambda x, kernel, stride: (_forward(x, kernel, stride), (x, kernel)), _backward)

"""2-D convolution with PyTorch's symmetric padding, computed the fastest way on each platform."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tomo_jax.ops import patches, winograd
from tomo_jax.ops.portable import IS_PORTABLE

_FEW_CHANNELS = 8
_WORTH_COMPILING = 5e7  # cells × channels²


def convolve(
    images: Float[Array, "b h w c"], kernel: Float[Array, "k k c o"], stride: int = 1
) -> Float[Array, "b rows columns o"]:
    """Cross-correlates with an odd kernel, padding by k // 2 on every side."""
    return (_by_xla if IS_PORTABLE.get() else _convolve)(images, kernel, stride)


def _by_xla(images: Array, kernel: Array, stride: int) -> Array:
    padding = [(kernel.shape[0] // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        images, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _has_many_cells(images: Array) -> bool:
    """With few cells for each channel, rearranging the kernel costs more than it saves."""
    return images.size >= 3 * images.shape[-1] ** 2


def _suits_winograd(images: Array, kernel: Array, stride: int) -> bool:
    size, _, inputs, _ = kernel.shape
    large = _has_many_cells(images) and images.size * inputs >= _WORTH_COMPILING
    return (size, stride) == (3, 1) and inputs >= _FEW_CHANNELS and large


# Both passes are jitted so that they are traced once for each shape, not once for each layer.
@functools.partial(jax.jit, static_argnums=2)
def _forward(images: Array, kernel: Array, stride: int) -> Array:
    def on_cpu() -> Array:
        if _suits_winograd(images, kernel, stride):
            return winograd.forward(images, kernel)
        # XLA's own runs near the float32 peak on large maps, but has no quick bfloat16 or 1×1 form.
        plain = images.dtype == jnp.float32 and _has_many_cells(images)
        if len(kernel) > 1 and (plain or images.shape[-1] < _FEW_CHANNELS):
            return _by_xla(images, kernel, stride)
        return patches.forward(images, kernel, stride)

    # Elsewhere XLA's convolution is best, and its GPU compiler aborts on strided patches.
    return jax.lax.platform_dependent(cpu=on_cpu, default=lambda: _by_xla(images, kernel, stride))


@functools.partial(jax.jit, static_argnums=0)
def _backward(stride: int, inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, ...]:
    def on_cpu() -> tuple[Array, ...]:
        if _suits_winograd(*inputs, stride):
            on_images, on_kernel = winograd.backward(*inputs, cotangent)
        else:
            on_images, on_kernel = patches.backward(*inputs, cotangent, stride)
        # Unless the next layer waits for it, XLA puts off each kernel's gradient and keeps its
        # patches. Its CPU compiler drops optimisation barriers, but not this zero.
        return on_images + 0 * on_kernel[0, 0, 0, 0], on_kernel

    def elsewhere() -> tuple[Array, ...]:
        return jax.vjp(functools.partial(_by_xla, stride=stride), *inputs)[1](cotangent)

    return jax.lax.platform_dependent(cpu=on_cpu, default=elsewhere)


_convolve = jax.custom_vjp(_forward, nondiff_argnums=(2,))
_convolve.defvjp(lambda x, kernel, stride: (_forward(x, kernel, stride), (x, kernel)), _backward)

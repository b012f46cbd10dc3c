"""The layers that backbones, pyramid and heads share."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.ops.convolution import convolve

CONSTANTS = "constants"
"""The variable collection of what is never trained."""
SMALL_WEIGHTS = nn.initializers.normal(0.01)
_CHANNELS_A_GROUP = 8


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Its gradient reads its output, which the next layer keeps anyway. `nn.relu` keeps both."""
    return jnp.maximum(x, 0)


relu.defjvps(lambda tangent, y, _: jnp.where(y > 0, tangent, 0))


def recomputed(module: Any, remat: bool) -> Any:
    """The module's class, or one that keeps only its input for the backward pass."""
    return nn.remat(module) if remat else module


class Conv(nn.Module):
    """A convolution with a bias. Weights are float32; it computes in its input's type."""

    features: int
    size: int = 3
    stride: int = 1
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_uniform()
    bias_init: float = 0.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
        bias = self.param("bias", nn.initializers.constant(self.bias_init), (self.features,))
        return convolve(x, kernel.astype(x.dtype), self.stride) + _per_channel(bias, x)


class ConvFrozenNorm(nn.Module):
    """A convolution, then a batch norm whose statistics and affine map never change."""

    features: int
    size: int = 3
    stride: int = 1
    initial_scale: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        # Uniform draws compile several times faster than truncated normal ones.
        kernel = self.param("kernel", nn.initializers.he_uniform(), shape)
        scale = self.variable(CONSTANTS, "scale", jnp.full, self.features, self.initial_scale, "f4")
        shift = self.variable(CONSTANTS, "shift", jnp.zeros, self.features, "f4")
        folded = (kernel * _per_channel(scale.value, kernel)).astype(x.dtype)
        return convolve(x, folded, self.stride) + _per_channel(shift.value, x)


class Tower(nn.Module):
    """Convolutions with group norms, which keep the width."""

    depth: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for layer in range(self.depth):
            x = Conv(x.shape[-1], kernel_init=SMALL_WEIGHTS, name=f"conv{layer}")(x)
            norm = nn.GroupNorm(
                x.shape[-1] // _CHANNELS_A_GROUP, epsilon=1e-5, dtype=x.dtype, name=f"norm{layer}"
            )
            x = relu(norm(x))
        return x


def _per_channel(values: Array, like: Array) -> Array:
    return values.astype(like.dtype).reshape(1, 1, 1, -1)

"""Max-pooling, computed the fastest way on each platform."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tomo_jax.ops.portable import IS_PORTABLE


def rectified_max_pool(x: Float[Array, "b h w c"]) -> Float[Array, "b rows columns c"]:
    """ReLU, then the maximum of 3×3 cells at stride 2. The sides must be even."""

    def by_xla() -> Array:
        padding = (0, 0), (1, 1), (1, 1), (0, 0)
        window, strides = (1, 3, 3, 1), (1, 2, 2, 1)
        return jax.lax.reduce_window(
            jax.nn.relu(x), -jnp.inf, jax.lax.max, window, strides, padding
        )

    def on_cpu() -> Array:
        # A CPU rounds after every operation on bfloat16, which would triple the time.
        return jax.nn.relu(_along(_along(x.astype(jnp.float32), 1), 2)).astype(x.dtype)

    if IS_PORTABLE.get():  # The ONNX converter misreads `reduce_window`.
        return on_cpu()
    return jax.lax.platform_dependent(cpu=on_cpu, default=by_xla)


def _along(x: Array, axis: int) -> Array:
    pairs = x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
    even, odd = jnp.unstack(pairs, axis=axis + 1)
    shift = [(1, -1, 0) if each == axis else (0, 0, 0) for each in range(x.ndim)]
    return jnp.maximum(jnp.maximum(even, odd), jax.lax.pad(odd, jnp.zeros((), x.dtype), shift))

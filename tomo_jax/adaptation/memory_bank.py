"""A running centroid for each class."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tomo_jax.adaptation.term import MEMORY
from tomo_jax.ops.masked import weighted_mean


class MemoryBank(nn.Module):
    """Averages each class's centroids: plainly at first, then with the given momentum."""

    momentum: float

    @nn.compact
    def __call__(
        self, centroids: Float[Array, "batch classes d"], present: Bool[Array, "batch classes"]
    ) -> tuple[Float[Array, "classes d"], Bool[Array, "classes"]]:
        """Takes in a global batch. Returns the bank and which classes it has ever seen."""
        bank = self.variable(MEMORY, "centroids", jnp.zeros, centroids.shape[1:], jnp.float32)
        updates = self.variable(MEMORY, "updates", jnp.zeros, centroids.shape[1], jnp.int32)
        if not self.is_initializing():
            mean = weighted_mean(jax.lax.stop_gradient(centroids), present[..., None], axis=0)
            seen_now = present.any(0)
            updates.value += seen_now
            rate = seen_now * jnp.maximum(1 - self.momentum, 1 / jnp.maximum(updates.value, 1))
            bank.value += rate[:, None] * (mean - bank.value)
        return bank.value, updates.value > 0

"""Domain discriminators behind a gradient reversal (Ganin and Lempitsky, 2015)."""

import flax.linen as nn
import jax.numpy as jnp
import optax
from jaxtyping import Array

from tomo_jax.adaptation.term import TermResult, View
from tomo_jax.models.layers import SMALL_WEIGHTS, Conv, Tower


class DomainAdversary(nn.Module):
    """A `Term` in which each pyramid level has a discriminator that names every cell's domain.

    The discriminators descend their cross-entropy, and the features ascend `weight` times it.
    """

    weight: float
    depth: int

    @nn.compact
    def __call__(self, source: View, target: View, step: Array, key: Array) -> TermResult:
        entropies, accuracies = [], []
        for stride in source.pyramid:
            tower = Tower(self.depth, name=f"tower{stride}")
            classify = Conv(1, kernel_init=SMALL_WEIGHTS, name=f"classify{stride}")
            for sign, view in ((-1, source), (1, target)):
                features = optax.scale_gradient(view.pyramid[stride], -self.weight)
                margins = sign * classify(tower(features)).astype(jnp.float32)
                entropies.append(nn.softplus(-margins).mean())
                accuracies.append((margins > 0).mean())
        return TermResult(
            {"domain": jnp.stack(entropies).mean()}, {"accuracy": jnp.stack(accuracies).mean()}
        )

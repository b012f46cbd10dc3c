"""The update rule and its schedules."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from tomo_jax.training.muon import scale_by_muon

_SGD_MOMENTUM = 0.9
_FINAL_RATE_SHARE = 0.01


def learning_rate_schedule(
    peak: float, steps: int, warmup: float, decay_from: float = 0.0
) -> optax.Schedule:
    """A linear rise over the share `warmup` of the run, the peak, and then a cosine decay."""
    warmup_steps = min(round(warmup * steps), steps - 1)
    held_until = min(max(round(decay_from * steps), warmup_steps), steps - 1)
    rise = optax.linear_schedule(peak / (warmup_steps + 1), peak, max(warmup_steps, 1))
    decay = optax.cosine_decay_schedule(peak, steps - held_until, _FINAL_RATE_SHARE)
    return optax.join_schedules([rise, decay], [held_until])


def build_optimizer(
    name: str, schedule: optax.Schedule, weight_decay: float, clip_norm: float
) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(clip_norm)
    if name == "adamw":
        return optax.chain(clip, optax.adamw(schedule, weight_decay=weight_decay, mask=_is_kernel))
    decay = optax.add_decayed_weights(weight_decay, _is_kernel)
    if name == "muon":
        return optax.chain(clip, scale_by_muon(), decay, optax.scale_by_learning_rate(schedule))
    return optax.chain(clip, decay, optax.sgd(schedule, _SGD_MOMENTUM))


def update_average(average: Any, weights: Any, updates_made: Array, memory: float) -> Any:
    """A running average that remembers the share `memory` of the updates so far.

    So it forgets the untrained weights at once, and is usable at any step.
    """
    return optax.incremental_update(weights, average, 1 / jnp.maximum(memory * updates_made, 1))


def _is_kernel(weights: Any) -> Any:
    return jax.tree.map(lambda array: array.ndim > 1, weights)

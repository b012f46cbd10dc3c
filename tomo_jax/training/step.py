"""The pure training step, and its compilation over a mesh."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from tomo_jax.data.pipeline import Batch
from tomo_jax.runtime.devices import Devices
from tomo_jax.runtime.memory import release_freed_memory
from tomo_jax.training.objective import Evaluation, Objective, Weights
from tomo_jax.training.optimizer import update_average
from tomo_jax.training.state import Learnt, TrainState, Variables, merge, split

Scalars = dict[str, Any]
Step = Callable[[TrainState, Batch], tuple[TrainState, Scalars]]


@dataclasses.dataclass(frozen=True, eq=False)
class Trainer:
    objective: Objective
    optimizer: optax.GradientTransformation
    schedule: optax.Schedule
    frozen_stages: int
    average_memory: float
    seed: int

    def init(self, pretrained: Variables | None) -> TrainState:
        """The state before the first step, with random variables where none are given."""
        # Threefry's draws take far longer to compile than these.
        variables, terms, memory, _ = self.objective.init(jax.random.key(self.seed, impl="rbg"))
        detector, frozen = split(merge(variables, pretrained or {}), self.frozen_stages)
        optimizer = self.optimizer.init({"detector": detector, "terms": terms})
        zero = jnp.zeros((), jnp.int32)
        learnt = Learnt(detector, terms, memory, optimizer, average=detector)
        return TrainState(zero, zero, zero, frozen, learnt)

    def step(self, state: TrainState, batch: Batch) -> tuple[TrainState, Scalars]:
        """One update. If the loss or its gradient is not finite, only the counters move."""
        old = state.learnt
        key = jax.random.fold_in(jax.random.key(self.seed), state.step)

        def total_loss(weights: Variables) -> tuple[Array, Evaluation]:
            variables = merge(weights["detector"], state.frozen)
            read = Weights(variables, weights["terms"], old.memory, state.averaged_variables)
            result = self.objective(read, batch, state.step, key)
            return sum(result.losses.values(), jnp.zeros(())), result

        weights: Any = {"detector": old.detector, "terms": old.terms}
        (loss, result), gradients = jax.value_and_grad(total_loss, has_aux=True)(weights)
        updates, optimizer = self.optimizer.update(gradients, old.optimizer, weights)
        weights = optax.apply_updates(weights, updates)
        made = state.step - state.skipped
        average = update_average(old.average, weights["detector"], made, self.average_memory)
        new = Learnt(weights["detector"], weights["terms"], result.memory, optimizer, average)

        gradient_norm = optax.tree.norm(gradients)
        finite = jnp.isfinite(loss) & jnp.isfinite(gradient_norm)
        state = state._replace(
            step=state.step + 1,
            skipped=state.skipped + ~finite,
            skipped_in_a_row=jnp.where(finite, 0, state.skipped_in_a_row + 1),
            learnt=optax.tree.where(finite, new, old),
        )
        return state, {
            "loss": loss,
            **result.losses,
            **result.diagnostics,
            "train/gradient_norm": gradient_norm,
            "train/learning_rate": self.schedule(made),
            "train/skipped_in_a_row": state.skipped_in_a_row,
        }

    def sharded_init(self, devices: Devices) -> Callable[[Variables | None], TrainState]:
        return jax.jit(self.init, out_shardings=devices.replicated)

    def sharded_step(self, devices: Devices) -> Any:
        """The step as one program over all devices. It consumes the state that it is given."""
        return jax.jit(
            self.step,
            in_shardings=(devices.replicated, devices.by_batch),
            out_shardings=devices.replicated,
            donate_argnums=0,
            compiler_options=devices.compiler_options,
        )

    def compiled_step(self, devices: Devices, state: TrainState, batch: Batch) -> Step:
        """`sharded_step` for these shapes alone, so that it can never compile again."""
        compiled = self.sharded_step(devices).lower(state, batch).compile()
        release_freed_memory()
        return compiled

    def state_shapes(self, devices: Devices) -> TrainState:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=devices.replicated),
            jax.eval_shape(self.init, None),
        )

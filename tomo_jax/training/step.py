"""The pure training step, and its compilation over a mesh."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from tomo_jax.data.pipeline import Batch
from tomo_jax.runtime.devices import Devices
from tomo_jax.runtime.memory import release_freed_memory
from tomo_jax.training.accumulation import Losses, Report, accumulated_gradient, gradient
from tomo_jax.training.objective import Objective, Weights
from tomo_jax.training.optimizer import update_average
from tomo_jax.training.state import Learnt, TrainState, Variables, merge, replace, split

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
    accumulation: int = 1
    shard_state: bool = False

    def init(self, pretrained: Variables | None) -> TrainState:
        """The state before the first step, with random variables where none are given."""
        # Threefry's draws take far longer to compile than these.
        variables, terms, memory, _ = self.objective.init(jax.random.key(self.seed, impl="rbg"))
        detector, frozen = split(replace(variables, pretrained or {}), self.frozen_stages)
        optimizer = self.optimizer.init({"detector": detector, "terms": terms})
        zero = jnp.zeros((), jnp.int32)
        learnt = Learnt(detector, terms, memory, optimizer, average=detector)
        return TrainState(zero, zero, zero, frozen, learnt)

    def step(
        self, state: TrainState, batch: Batch, whole: Callable[[Any], Any] = lambda x: x
    ) -> tuple[TrainState, Scalars]:
        """One update. If the loss or its gradient is not finite, only the counters move.

        `whole` gathers variables that are split over the devices.
        """
        old = state.learnt
        key = jax.random.fold_in(jax.random.key(self.seed), state.step)

        frozen, teacher = whole((state.frozen, state.averaged_variables))

        def losses(weights: Variables, memory: Variables, images: Batch) -> Report:
            read = Weights(merge(weights["detector"], frozen), weights["terms"], memory, teacher)
            result = self.objective(read, images, state.step, key)
            return Report(result.losses, result.diagnostics, result.memory)

        weights: Any = {"detector": old.detector, "terms": old.terms}
        gradient_on = functools.partial(self._gradient, losses, whole(weights), old.memory)
        if batch.guessed is None or self.objective.sees_target:
            gradients, result = gradient_on(batch)
        else:
            gradients, result = _skipping_idle_target(gradient_on, batch)
        loss = sum(result.losses.values(), jnp.zeros(()))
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

    def _gradient(
        self, losses: Losses, weights: Any, memory: Any, batch: Batch
    ) -> tuple[Any, Report]:
        if self.accumulation == 1:
            return gradient(losses, weights, memory, batch)
        truth = batch.boxes, batch.labels, batch.valid
        counts = self.objective.detector.normaliser(batch.images.shape[1:3], *truth)
        return accumulated_gradient(losses, weights, memory, batch, counts, self.accumulation)

    def state_shapes(self) -> TrainState:
        return jax.eval_shape(self.init, None)

    def state_layout(self, devices: Devices) -> Any:
        """The sharding of the whole state, or of each of its arrays."""
        if not self.shard_state:
            return devices.replicated
        return jax.tree.map(devices.spread, self.state_shapes())

    def sharded_init(self, devices: Devices) -> Callable[[Variables | None], TrainState]:
        return jax.jit(self.init, out_shardings=self.state_layout(devices))

    def sharded_step(self, devices: Devices) -> Any:
        """The step as one program over all devices. It consumes the state that it is given."""
        layout = self.state_layout(devices)
        # Left to itself, XLA might move the activations to the weights.
        whole = functools.partial(jax.lax.with_sharding_constraint, shardings=devices.replicated)
        return jax.jit(
            functools.partial(self.step, whole=whole) if self.shard_state else self.step,
            in_shardings=(layout, devices.by_batch),
            out_shardings=(layout, devices.replicated),
            donate_argnums=0,
            compiler_options=devices.compiler_options,
        )

    def compiled_step(self, devices: Devices, state: TrainState, rows: Batch) -> Step:
        """`sharded_step` on this host's rows, for these shapes alone: it never compiles again."""
        compiled = self.sharded_step(devices).lower(state, devices.place(rows)).compile()
        release_freed_memory()
        return lambda state, rows: compiled(state, devices.place(rows))


def _skipping_idle_target(
    gradient_on: Callable[[Batch], tuple[Any, Report]], batch: Batch
) -> tuple[Any, Report]:
    """Until it has pseudo-labels, the target adds nothing, and is kept out of the network."""

    def on_source() -> tuple[Any, Report]:
        gradients, report = gradient_on(batch._replace(guessed=None))
        idle = {n.replace("detect/", "self_training/"): 0 * x for n, x in report.losses.items()}
        return gradients, report._replace(losses=report.losses | idle)

    _, _, valid, complete = batch.guessed
    return jax.lax.cond(valid.any() | complete.any(), lambda: gradient_on(batch), on_source)

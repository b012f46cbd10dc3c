"""How a problem is solved and differentiated."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

State = TypeVar("State")


def static(default: Any = dataclasses.MISSING) -> Any:
    """A field that shapes the compiled program, and so cannot be traced."""
    return dataclasses.field(default=default, metadata={"static": True})


def placed_like(scalar: Array, values: State) -> State:
    """The same values, batched and sharded as the scalar is. XLA drops the selection.

    Under `shard_map` or explicit sharding, a loop must start with the type that it goes on with.
    """
    return jax.tree.map(lambda value: jnp.where(scalar == 0, value, value), values)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Solver:
    """The arguments of `transport` that go by these names."""

    epsilon: Any
    tolerance: Any
    iterations: int | None = static()
    gradient: str = static()

    def iterate(
        self, step: Callable[[State], tuple[State, Array]], state: State, fixed: int, most: int
    ) -> tuple[State, Array, Array]:
        """Repeats a step, which returns a state and its error. Returns the last, and the count.

        It makes `fixed` steps if `iterations` is set. Otherwise it stops after `most`, or at half
        the tolerance, which leaves room for the rounding of the plan itself.
        """
        start = state, jnp.full((), jnp.inf, self.epsilon.dtype), jnp.zeros((), jnp.int32)
        start = placed_like(self.tolerance, start)

        def advance(carry: Any) -> Any:
            return *step(carry[0]), carry[2] + 1

        if self.iterations is None:
            return jax.lax.while_loop(
                lambda carry: (carry[1] > self.tolerance / 2) & (carry[2] < most), advance, start
            )
        # Unrolling then stores each step's state, and not its matrices.
        body = jax.checkpoint(advance, prevent_cse=False) if self.gradient == "unroll" else advance
        return jax.lax.scan(lambda carry, _: (body(carry), None), start, length=fixed)[0]

    def held(self, values: State) -> State:
        """What the iterations read: constants, unless the gradient goes through them."""
        return values if self.gradient == "unroll" else jax.lax.stop_gradient(values)

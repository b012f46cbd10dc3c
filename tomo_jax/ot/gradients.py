"""Derivatives at an optimum, and the refusal of those that would be wrong."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

GRADIENTS = ("implicit", "envelope", "unroll")


def optimal_value(
    value: Callable[[Any, Any], Array], optimum: Any, data: Any, gradient: str
) -> Array:
    """value(optimum, data), for an optimum at which it is stationary.

    By the envelope theorem the first derivative holds the optimum still, so it needs no linear
    solve. The second does follow the optimum. `value` must close over no traced array.
    """
    if gradient == "unroll":
        return value(optimum, data)

    @jax.custom_jvp
    def stationary(optimum: Any, data: Any) -> Array:
        return value(optimum, data)

    @stationary.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        optimum, data = primals
        if gradient == "envelope":
            optimum, data = constant(
                primals, "The envelope theorem gives no second derivative. Use gradient='implicit'."
            )
        _, slope = jax.jvp(lambda data: value(optimum, data), (data,), (tangents[1],))
        return stationary(*primals), slope

    return stationary(optimum, data)


def constant(values: Any, reason: str) -> Any:
    """The values, marked so that differentiating them is an error and not a silent zero."""

    @jax.custom_jvp
    def marked(values: Any) -> Any:
        return values

    @marked.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        raise TypeError(reason)

    return marked(values)


def without_gradient(results: Any, inputs: Any, reason: str) -> Any:
    """Like `constant`, for results that may be returned beside a loss but not be part of it."""

    @jax.custom_vjp
    def marked(results: Any, inputs: Any) -> Any:
        return results

    def forward(results: Any, inputs: Any) -> tuple[Any, None]:
        return jax.custom_derivatives.custom_vjp_primal_tree_values(results), None

    def backward(_: None, cotangents: Any) -> tuple[None, None]:
        if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(cotangents)):
            raise TypeError(reason)
        return None, None

    marked.defvjp(forward, backward, symbolic_zeros=True)
    return marked(results, inputs)

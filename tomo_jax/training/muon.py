"""Muon (Jordan et al., 2024): momentum whose singular values are all brought near one."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_MOMENTUM = 0.9
_ADAM_MEMORY = 0.95
_UPDATE_SIZE = 0.2  # The root mean square of Adam's updates (Liu et al., 2025).
_LAST_LAYERS = ("classify", "regress", "predict")


def scale_by_muon() -> optax.GradientTransformation:
    """For the detector's hidden kernels. Last layers, biases, norms and terms take Adam."""
    hidden = optax.chain(
        optax.trace(_MOMENTUM, nesterov=True),
        optax.stateless_with_tree_map(lambda update, _: _kernel_update(update)),
    )
    return optax.partition({"muon": hidden, "adam": optax.scale_by_adam(b2=_ADAM_MEMORY)}, _rules)


@jax.jit
def orthogonalised(matrix: Array) -> Array:
    """The result of optax's Newton-Schulz iteration, for a matrix with no more columns than rows.

    It iterates on the Gram matrix, which for a 3×3 kernel takes less than half of the work.
    """
    linear, cubic, quintic = _POLYNOMIAL
    matrix /= jnp.linalg.norm(matrix) + 1e-7
    identity = jnp.eye(matrix.shape[1])

    def iterate(_: int, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        gram, so_far = pair
        factor = linear * identity + cubic * gram + quintic * gram @ gram
        return factor @ gram @ factor, so_far @ factor

    # Rounding to bfloat16 would make small eigenvalues negative, and those diverge.
    with jax.default_matmul_precision("highest"):
        return matrix @ jax.lax.fori_loop(0, _ITERATIONS, iterate, (matrix.T @ matrix, identity))[1]


def _kernel_update(momentum: Any) -> Array:
    matrix = momentum.reshape(-1, momentum.shape[-1])
    tall = matrix.shape[0] >= matrix.shape[1]
    update = orthogonalised(matrix) if tall else orthogonalised(matrix.T).T
    return (_UPDATE_SIZE * max(matrix.shape) ** 0.5 * update).reshape(momentum.shape)


def _rules(weights: Any) -> Any:
    def rule(path: tuple[Any, ...], array: Array) -> str:
        hidden = path[0].key == "detector" and array.ndim > 1 and path[-2].key not in _LAST_LAYERS
        return "muon" if hidden else "adam"

    return jax.tree.map_with_path(rule, weights)

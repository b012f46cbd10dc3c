"""Tries a term on shapes alone, so that its faults are found before a run claims its folder."""

import traceback
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from tomo_jax.adaptation.term import MEMORY, TermResult, View
from tomo_jax.errors import UserError


def rehearse(name: str, term: nn.Module, source: View, target: View) -> None:
    """Traces the term and its gradient. The views may hold only shapes."""

    def gradient(source: View, target: View) -> Any:
        step, key = jnp.array(0), jax.random.key(0)
        variables = dict(term.init(key, source, target, step, key))
        if others := variables.keys() - {"params", MEMORY}:
            raise TypeError(f"A term keeps state in {MEMORY!r}, not in {min(others)!r}.")

        def loss(weights: Any, *pyramids: Any) -> Array:
            views = [v._replace(pyramid=p) for v, p in zip((source, target), pyramids, strict=True)]
            own = variables | {"params": weights}
            return _total(term.apply(own, *views, step, key, mutable=MEMORY)[0])

        arguments = variables.get("params", {}), source.pyramid, target.pyramid
        return jax.grad(loss, (0, 1, 2))(*arguments)

    try:
        jax.eval_shape(gradient, source, target)
    except Exception as error:  # The term may be the user's program, and raise anything.
        raise UserError(f"The term {name} cannot be trained{_place(error)}: {error}") from error


def _total(result: Any) -> Array:
    if not isinstance(result, TermResult):
        raise TypeError(f"A term must return a TermResult, not {type(result).__name__}.")
    for name, value in (*result.losses.items(), *result.diagnostics.items()):
        if jnp.shape(value):
            raise TypeError(f"{name} must be a scalar, but has shape {jnp.shape(value)}.")
    return sum(result.losses.values(), jnp.zeros(()))


def _place(error: Exception) -> str:
    """The last line of a config file that the error passed through."""
    lines = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == "<run_path>"
    ]
    return lines[-1] if lines else ""
